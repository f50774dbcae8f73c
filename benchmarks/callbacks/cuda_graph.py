"""Replays a model's forward and backward passes as two CUDA graphs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from datamodules.contract import Sample

LossFunction = Callable[[Sample], dict[str, Tensor]]


class GraphedLoss:
    """`compute_terms` for batches with the shapes of `batch`, differentiable by the parameters of `model`.

    Gradients arrive through autograd, so accumulation, the loss scaler and DDP work as without graphs.
    A call's backward pass must precede the next call, also of a `sibling`, whose memory is shared.
    `torch.cuda.make_graphed_callables` returns gradients that the next micro-batch would overwrite.
    """

    def __init__(
        self, compute_terms: LossFunction, model: nn.Module, batch: Sample, sibling: Self | None = None
    ) -> None:
        self.inputs = {name: value.clone() for name, value in batch.items() if isinstance(value, Tensor)}
        self.stream: torch.cuda.Stream = sibling.stream if sibling else torch.cuda.Stream()
        self.pool: Any = sibling.pool if sibling else torch.cuda.graph_pool_handle()
        wrapper = _LossModule(compute_terms, model)
        parameters = {name: x for name, x in wrapper.named_parameters() if x.requires_grad}
        # The parameters' own autograd nodes belong to another stream, which a capture must not touch.
        aliases: dict[str, Tensor] = {name: nn.Parameter(x.detach()) for name, x in parameters.items()}

        def run_forward() -> Tensor:
            terms = torch.func.functional_call(wrapper, aliases, (self.inputs,))
            self.names = list(terms)
            return torch.stack(list(terms.values()))

        with _warm_up(self.stream):
            torch.autograd.grad(run_forward().sum(), list(aliases.values()), allow_unused=True)
        with self._capture_graph() as self.forward_graph:
            values = run_forward()
        self.upstream = torch.zeros_like(values)
        with self._capture_graph() as self.backward_graph:
            gradients = torch.autograd.grad(values, list(aliases.values()), self.upstream, allow_unused=True)
            used = [(p, x) for p, x in zip(parameters.values(), gradients, strict=True) if x is not None]
            self.gradients = [
                x if x.stride() == p.stride() else torch.empty_like(p).copy_(x) for p, x in used
            ]
        self.values = values.detach()
        self.parameters = [parameter for parameter, _ in used]

    def __call__(self, batch: Sample) -> dict[str, Tensor]:
        for name, static_input in self.inputs.items():
            static_input.copy_(batch[name], non_blocking=True)
        return dict(zip(self.names, _Replay.apply(self, *self.parameters).unbind(), strict=True))

    @contextmanager
    def _capture_graph(self) -> Iterator[torch.cuda.CUDAGraph]:
        graph = torch.cuda.CUDAGraph()
        # The DataLoader's pinning thread keeps calling CUDA, which the default error mode forbids.
        options: dict[str, Any] = {"stream": self.stream, "capture_error_mode": "thread_local"}
        try:
            with torch.cuda.stream(self.stream), torch.cuda.graph(graph, self.pool, **options):
                yield graph
        except Exception:
            # A failed capture leaves the random generator in capture mode, until another one ends.
            with torch.cuda.graph(
                torch.cuda.CUDAGraph(), stream=torch.cuda.Stream(), capture_error_mode="relaxed"
            ):
                torch.zeros(1, device=self.stream.device)
            raise


class _LossModule(nn.Module):
    """`functional_call` replaces a module's parameters only around its `forward`."""

    def __init__(self, compute_terms: LossFunction, model: nn.Module) -> None:
        super().__init__()
        self.compute_terms = compute_terms
        self.model = model

    def forward(self, batch: Sample) -> dict[str, Tensor]:
        return self.compute_terms(batch)


@contextmanager
def _warm_up(stream: torch.cuda.Stream) -> Iterator[None]:
    """Run the block on `stream`, where libraries then allocate workspaces, and raise if it synchronizes."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # cached blocks are per stream
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.synchronize()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphs: GraphedLoss, *parameters: Tensor) -> Tensor:
        ctx.graphs = graphs
        graphs.forward_graph.replay()
        return graphs.values.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        graphs, ctx.graphs = ctx.graphs, None
        if graphs is None:
            raise RuntimeError("A CUDA graph allows one backward pass per step. Set cuda_graph=false.")
        graphs.upstream.copy_(upstream)
        graphs.backward_graph.replay()
        return None, *torch._foreach_mul(graphs.gradients, 1.0)  # copies all in a few kernels
