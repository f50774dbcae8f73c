"""Parses backbone names. This module does not import torch."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_SKIP_WEIGHTS = ContextVar("skip_weights", default=False)


class BackboneError(ValueError):
    """A backbone's name or weights are invalid."""


@dataclass(frozen=True)
class BackboneSpec:
    """A parsed `NAME[:BLOCKS][@FILE]`. Weights come from the hub by default, and `@random` loads none.

    BLOCKS selects a plain transformer's blocks to concatenate, as in `vit_small_patch16_224:9+12`.
    """

    name: str
    pretrained: bool
    file: Path | None
    blocks: tuple[int, ...] = ()
    """1-based block numbers, in ascending order."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `text`. Within `skip_pretrained_weights`, its weights are treated as `@random`."""
        network, _, weights = text.partition("@")
        name, colon, block_list = network.partition(":")
        if colon and not re.fullmatch(r" *[0-9]{1,4} *(\+ *[0-9]{1,4} *)*", block_list):
            raise BackboneError(f"'{network}': the colon must be followed by blocks, as in '{name}:9+12'.")
        blocks = tuple(sorted({int(block) for block in block_list.split("+")})) if colon else ()
        if weights == "random" or _SKIP_WEIGHTS.get():
            return cls(name, False, None, blocks)
        return cls(name, True, Path(weights).expanduser() if weights else None, blocks)

    @property
    def network(self) -> str:
        """`NAME[:BLOCKS]`, without the weights."""
        return f"{self.name}:{'+'.join(map(str, self.blocks))}" if self.blocks else self.name


def select_backbone_arguments(arguments: Mapping[str, object]) -> dict[str, str]:
    """Return the model `arguments` whose key ends in `backbone` and whose value is a name."""
    return {k: v for k, v in arguments.items() if k.endswith("backbone") and isinstance(v, str) and v}


@contextmanager
def skip_pretrained_weights() -> Iterator[None]:
    """Build backbones without reading or downloading weights, for a model that will load a checkpoint."""
    token = _SKIP_WEIGHTS.set(True)
    try:
        yield
    finally:
        _SKIP_WEIGHTS.reset(token)
