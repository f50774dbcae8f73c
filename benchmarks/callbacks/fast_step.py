"""Compiles the forward pass and the loss, and replays them as CUDA graphs, each verified before its use."""

import math
import textwrap
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor
from torch._functorch import config as functorch_config
from torch.nn.utils import get_total_norm

from benchmarks.utils.console import log_message
from datamodules.contract import Sample
from lightning_modules.base.module import BenchmarkModule

from .cuda_graph import GraphedLoss, LossFunction
from .host_state import HostState, forbid_host_dependencies

MIN_SECONDS_TO_CAPTURE = 20
MIN_SECONDS_TO_COMPILE = 900
"""Of remaining eager training. Capturing takes about a second, and compiling takes minutes."""
COMPILE_TOLERANCES = {"loss": 0.05, "gradient norm": 0.25}
"""Relative. Compiled or batched code rounds differently, and draws other random numbers."""
GRAPH_TOLERANCES = {"loss": 0.01, "gradient norm": 0.05, "number of gradients": 0}
FP16_LOSS_SCALE = 128
"""Of a dry step. Unscaled gradients underflow."""
MAX_SHAPE_COUNT = 8
"""Further shapes are not compiled, and end the use of graphs."""
MAX_STATE_CHANGES = 3
"""Recaptures between two validations, after which a model's attributes count as changing continually."""


def choose_stages(remaining_seconds: float) -> tuple[bool, bool]:
    """Return whether to compile and whether to capture, if eager training would take `remaining_seconds`."""
    return remaining_seconds >= MIN_SECONDS_TO_COMPILE, remaining_seconds >= MIN_SECONDS_TO_CAPTURE


class FastStepCallback(Callback):
    """Sets the model's `loss_executor`, which leaves checkpoints unchanged. It must be the first callback.

    `use_compile` and `use_graphs` are decided from the remaining time if None. A stage that fails, or whose
    loss or gradient differs, is dropped with a message. `backend` and `capture` are the two implementations.
    """

    def __init__(
        self,
        use_compile: bool | None = None,
        use_graphs: bool | None = None,
        backend: Any = "inductor",
        capture: Callable[..., GraphedLoss] = GraphedLoss,
    ) -> None:
        self.use_compile = use_compile
        self.use_graphs = use_graphs
        self.backend = backend
        self.capture = capture
        self.functions: dict[Hashable, LossFunction] = {}
        """The compiled or eager loss, by the shapes of a batch."""
        self.graphs: dict[Hashable, GraphedLoss] = {}
        self.host_state: HostState | None = None
        self.state_change_count = 0
        self.batch_count = 0
        self.is_backward_pending = False

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        self.trainer = trainer
        self.model: BenchmarkModule = model
        # Lightning's DDP strategy leaves `forward` in the instance after a step, which would recompile.
        vars(model).setdefault("forward", model.forward)
        model.loss_executor = self.compute_terms

    def on_train_batch_start(self, trainer: Trainer, model: Any, batch: Sample, index: int) -> None:
        self.is_backward_pending = False
        self.batch_count += 1
        if self.batch_count == 1:  # it runs eagerly, for cuDNN's autotuning and lazy initialization
            self._verify_static_inputs(batch)
            return
        shapes = _get_shapes(batch)
        if self.use_compile is None or self.use_graphs is None:
            self._choose_stages(batch)
        if shapes not in self.functions and len(self.functions) < MAX_SHAPE_COUNT:
            self.functions[shapes] = self._compile_loss(batch) if self.use_compile else model.loss_terms
        if self.use_graphs and shapes not in self.functions:  # an eager step would need the graphs' memory
            self._disable_graphs(f"batches have more than {MAX_SHAPE_COUNT} shapes")
        if self.use_graphs and shapes not in self.graphs:
            self._capture_loss(shapes, batch)

    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        self._release_graphs()  # validation may need their memory
        self.state_change_count = 0

    def teardown(self, trainer: Trainer, model: Any, stage: str) -> None:
        self._release_graphs()
        model.loss_executor = None

    def compute_terms(self, batch: Sample) -> dict[str, Tensor]:
        """Return the loss terms of `batch` from the fastest implementation that is valid for it."""
        if self.host_state and (attribute := self.host_state.find_change()):
            self._release_graphs()
            self.state_change_count += 1
            if self.state_change_count > MAX_STATE_CHANGES:
                self._disable_graphs(f"{attribute} keeps changing")
        shapes = _get_shapes(batch)
        # A second replay in one `training_step` would overwrite the activations of the first.
        if shapes in self.graphs and not self.is_backward_pending:
            self.is_backward_pending = True
            return self.graphs[shapes](batch)
        return self.functions.get(shapes, self.model.loss_terms)(batch)

    def _verify_static_inputs(self, batch: Sample) -> None:
        """Compare the model's step with and without its static inputs, and remove them if it differs."""
        keys = batch.keys() & set(self.model.static_input_keys)
        if not keys:
            return
        try:
            plain_batch = {name: value for name, value in batch.items() if name not in keys}
            expected = self._run_dry_step(self.model.loss_terms, plain_batch)
            _check_close(self._run_dry_step(self.model.loss_terms, batch), expected, COMPILE_TOLERANCES)
        except Exception as error:
            log_message(f"Training continues without the batched step: {textwrap.shorten(str(error), 300)}")
            self.model.static_input_keys = ()
            self.use_compile = self.use_graphs = False
            for key in keys:
                del batch[key]

    def _choose_stages(self, batch: Sample) -> None:
        seconds = 0.0
        if self.model.device.type == "cuda" and self.model.fixed_shapes:
            seconds = self._estimate_remaining_seconds(batch)
        use_compile, use_graphs = choose_stages(self.trainer.strategy.broadcast(seconds))
        if self.use_compile is None:
            self.use_compile = use_compile
        if self.use_graphs is None:
            self.use_graphs = use_graphs

    def _estimate_remaining_seconds(self, batch: Sample) -> float:
        try:
            torch.cuda.synchronize()
            start_time = time.perf_counter()
            self._run_dry_step(self.model.loss_terms, batch)
        except Exception:  # `training_step` reports it, unless it prepares something that the loss needs
            return 0.0
        step_count = self.trainer.max_steps - self.trainer.global_step
        return (time.perf_counter() - start_time) * step_count * self.trainer.accumulate_grad_batches

    def _compile_loss(self, batch: Sample) -> LossFunction:
        if self.trainer.is_global_zero:
            log_message("Compiling the network and its loss, which takes minutes.")
        self._release_graphs()
        try:
            # By default, the compiled backward pass would run in autocast, even for a float32 loss.
            functorch_config.backward_pass_autocast = "off"
            expected = self._run_dry_step(self.model.loss_terms, batch)
            compiled = torch.compile(self.model.loss_terms, backend=self.backend, dynamic=False)
            _check_close(self._run_dry_step(compiled, batch), expected, COMPILE_TOLERANCES)
        except Exception as error:  # no compiler, a GPU too old for Triton, or a bug in either
            log_message(f"Training continues without compiling: {textwrap.shorten(str(error), 300)}")
            self.use_compile = False
            return self.model.loss_terms
        return compiled

    def _capture_loss(self, shapes: Hashable, batch: Sample) -> None:
        function = self.functions[shapes]

        def compute_without_host(inputs: Sample) -> dict[str, Tensor]:
            with forbid_host_dependencies(self.model):
                return self.model.loss_terms(inputs)

        def compute_in_mixed_precision(inputs: Sample) -> dict[str, Tensor]:
            with self.trainer.precision_plugin.forward_context():
                return function(inputs)

        try:
            expected = self._run_dry_step(compute_without_host, batch)
            if self.use_compile:
                expected = self._run_dry_step(function, batch)
            with _preserve_state(self.model):
                sibling = next(iter(self.graphs.values()), None)
                graph = self.capture(compute_in_mixed_precision, self.model, batch, sibling)
            _check_close(self._run_dry_step(graph, batch), expected, GRAPH_TOLERANCES)
        except Exception as error:  # the step synchronizes or depends on the host, or memory is short
            self._disable_graphs(str(error))
        else:
            self.graphs[shapes] = graph
            self.host_state = self.host_state or HostState(self.model)

    def _release_graphs(self) -> None:
        self.graphs.clear()
        self.host_state = None

    def _disable_graphs(self, cause: str) -> None:
        log_message(f"Training continues without CUDA graphs: {textwrap.shorten(cause, 300)}")
        self.use_graphs = False
        self._release_graphs()

    def _run_dry_step(self, function: LossFunction, batch: Sample) -> dict[str, float]:
        """Return the loss and the gradient norm of `batch`, without a side effect on the training."""
        with _preserve_state(self.model):
            with self.trainer.precision_plugin.forward_context():
                loss = torch.stack(list(function(batch).values())).sum()
            parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
            scale = FP16_LOSS_SCALE if self.trainer.precision == "16-mixed" else 1
            gradients = torch.autograd.grad(scale * loss, parameters, allow_unused=True)
            present = [gradient for gradient in gradients if gradient is not None]
            norm = get_total_norm(present).item() / scale
            return {"loss": loss.item(), "gradient norm": norm, "number of gradients": len(present)}


def _get_shapes(batch: Sample) -> Hashable:
    return tuple(
        (name, value.shape, value.dtype) for name, value in batch.items() if isinstance(value, Tensor)
    )


def _check_close(actual: dict[str, float], expected: dict[str, float], tolerances: dict[str, float]) -> None:
    for name, tolerance in tolerances.items():
        if not math.isclose(actual[name], expected[name], rel_tol=tolerance):
            raise ArithmeticError(f"the {name} is {actual[name]:.4g} instead of {expected[name]:.4g}")


@contextmanager
def _preserve_state(model: BenchmarkModule) -> Iterator[None]:
    """Restore the attributes and buffers of `model`, and its GPU's random generator."""
    attributes = HostState(model)
    saved = [(buffer, buffer.clone()) for buffer in model.buffers()]
    generator_state = torch.cuda.get_rng_state(model.device) if model.device.type == "cuda" else None
    try:
        yield
    finally:
        attributes.restore_attributes()
        for buffer, value in saved:
            buffer.copy_(value)
        if generator_state is not None:
            torch.cuda.set_rng_state(generator_state, model.device)
