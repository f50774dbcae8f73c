"""Detects Python state that a CUDA graph would freeze: attributes, the trainer, and CPU random numbers."""

import pickle
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import is_
from typing import Any, NoReturn, cast

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn

SCALAR_TYPES = (bool, int, float, str, np.generic)
GENERATOR_TYPES = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
IGNORED_ATTRIBUTES = {"_current_fx_name", "_trainer", "forward"}
"""Lightning sets these around its hooks."""


class HostState:
    """A snapshot of the attributes of `model` and its submodules, and of their lists, dicts and objects."""

    def __init__(self, model: nn.Module) -> None:
        self.containers: list[tuple[Any, Any, str]] = []
        """Each is a list or dict, its shallow copy, and a format string that names its items."""
        self.parameters = [(x, x.requires_grad, name) for name, x in model.named_parameters()]
        for prefix, module in model.named_modules(prefix="self"):
            self._record_container(vars(module), f"{prefix}.{{}}")
            for key, value in vars(module).items():
                if isinstance(value, dict | list):
                    # torch's other hook tables would be most of the containers.
                    if "hook" not in key or key in ("_forward_hooks", "_forward_pre_hooks"):
                        self._record_container(value, f"{prefix}.{key}[{{!r}}]")
                elif hasattr(value, "__dict__") and not callable(value) and key not in IGNORED_ATTRIBUTES:
                    self._record_container(vars(value), f"{prefix}.{key}.{{}}")

    def _record_container(self, container: Any, name: str) -> None:
        self.containers.append((container, container.copy(), name))

    def find_change(self) -> str | None:
        """Return the name of an attribute that differs from the snapshot, if there is one."""
        for container, saved, name in self.containers:
            if len(container) == len(saved) and all(map(is_, _get_values(container), _get_values(saved))):
                continue
            current, previous = _index_items(container), _index_items(saved)
            for key in (current.keys() | previous.keys()) - IGNORED_ATTRIBUTES:
                if not (key in current and key in previous and _is_same(current[key], previous[key])):
                    return name.format(key)
        return next((name for x, flag, name in self.parameters if x.requires_grad != flag), None)

    def find_generator(self) -> str | None:
        """Return the name of an attribute that is a random generator, if there is one."""
        for _, saved, name in self.containers:
            for key, value in _index_items(saved).items():
                if isinstance(value, GENERATOR_TYPES):
                    return name.format(key)
        return None

    def restore_attributes(self) -> None:
        """Undo every change of a recorded container."""
        for container, saved, _ in self.containers if self.find_change() else ():
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(saved)


def _get_values(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


def _index_items(container: Any) -> dict[Any, Any]:
    return container if isinstance(container, dict) else dict(enumerate(container))


def _is_same(current: Any, previous: Any) -> bool:
    are_scalars = isinstance(current, SCALAR_TYPES) and isinstance(previous, SCALAR_TYPES)
    return current == previous if are_scalars else current is previous


class _ForbiddenTrainer:
    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError(f"the forward pass or the loss uses trainer.{name}")


@contextmanager
def forbid_host_dependencies(model: LightningModule) -> Iterator[None]:
    """Raise RuntimeError if the block uses the trainer or a CPU generator, or modifies `model`."""
    state = HostState(model)
    if generator := state.find_generator():
        raise RuntimeError(f"{generator} is a random generator")
    generator_states = _serialize_generators()
    trainer = model.trainer
    model.trainer = cast(Trainer, _ForbiddenTrainer())
    try:
        yield
    finally:
        model.trainer = trainer
    if _serialize_generators() != generator_states:
        raise RuntimeError("the forward pass or the loss draws random numbers on the CPU")
    if attribute := state.find_change():
        raise RuntimeError(f"the forward pass or the loss sets {attribute}")


def _serialize_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
