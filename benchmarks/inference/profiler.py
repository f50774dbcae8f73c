"""Latency, GFLOPs and peak memory of one model, with its outputs checked against unfused float32."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from benchmarks.utils.hardware import Hardware
from datamodules.contract import Sample
from lightning_modules.base.module import BenchmarkModule
from lightning_modules.base.tta import Size
from lightning_modules.base.video import MaskPropagator, VideoModule
from lightning_modules.ops.conv_bn_fusion import compute_relative_error

from .optimize import make_dummy_batch, optimize_for_inference
from .torch_internals import TensorMemoryTracker

MIN_CALL_COUNT = 3
MIN_DURATION_SECONDS = 1.5
FUSED_ATTENTION_KERNELS = (
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_attention_math_for_mps",
)
"""Kernels for which `FlopCounterMode` has no formula."""
Workload = Callable[[], object]


@dataclass(frozen=True)
class InferenceProfile:
    """The cost of one prediction. The field names are the keys of `densebench speed --json`."""

    parameters: int
    gflops: float
    network_ms: float | None
    """Latency of `forward`, which papers report. None for a video model, whose network is more than that."""
    prediction_ms: float
    peak_memory_mb: float
    folded_norms: int
    difference: float
    """Relative error of the outputs, against the unfused model in float32 on the CPU."""


@torch.no_grad()
def profile_model(
    model: BenchmarkModule, hardware: Hardware, size: Size, object_count: int, compiled: bool
) -> InferenceProfile:
    """Profile one image of `size` (H, W), or one frame with `object_count` objects. Modifies `model`."""
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    model.eval().setup("predict")
    expected = model.run(make_dummy_batch(model, size, object_count))
    fusion = optimize_for_inference(model)
    batch = make_dummy_batch(model.to(hardware.accelerator), size, object_count)
    torch.backends.cudnn.benchmark = model.fixed_shapes
    with hardware.autocast():
        if isinstance(model, VideoModule):
            predict, forward = make_tracking_step(model, batch["image"][0], batch["given"][0, 0]), None
        else:
            predict, forward = partial(model.predict, batch), _make_forward_call(model, batch)
        gflops = measure_gflops(predict)
        peak_bytes = _measure_peak_bytes(predict, model)
        if compiled:  # CUDA graphs overwrite their previous outputs, which a video model still needs
            uses_cuda_graphs = hardware.accelerator == "cuda" and not isinstance(model, VideoModule)
            model.compile(mode="reduce-overhead" if uses_cuda_graphs else None, dynamic=False)
        error = compute_relative_error({name: x.cpu() for name, x in model.run(batch).items()}, expected)
        prediction_ms = _measure_latency_ms(predict, model.device)
        network_ms = _measure_latency_ms(forward, model.device) if forward else None
    return InferenceProfile(
        parameter_count, gflops, network_ms, prediction_ms, peak_bytes / 2**20, fusion.fused_count, error
    )


def make_tracking_step(model: VideoModule, frames: Tensor, mask: Tensor) -> Workload:
    """Return a workload that propagates `mask` (H, W) from the first of `frames` (T, 3, H, W) to the second.

    Every call restarts from `mask`, so that no object is lost.
    """
    propagator = MaskPropagator(model)
    propagator.process_frame(frames[0], mask)
    initial_state = propagator.previous

    def track_frame() -> Tensor:
        propagator.previous = initial_state
        return propagator.process_frame(frames[1], None)

    return track_frame


def measure_gflops(workload: Workload) -> float:
    """Return the billions of multiply-accumulates in convolutions and matrix products, as papers count."""
    aten = torch.ops.aten
    kernels = [getattr(aten, name) for name in FUSED_ATTENTION_KERNELS if hasattr(aten, name)]
    formulas = dict.fromkeys(kernels, lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v))
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        workload()
    return counter.get_total_flops() / 2e9


def _make_forward_call(model: BenchmarkModule, batch: Sample) -> Workload:
    """Return a call of `forward` on the normalized, padded tensors that `model.run(batch)` passes to it."""
    calls: list[tuple[Tensor, ...]] = []
    with model.register_forward_pre_hook(lambda _, inputs: calls.append(inputs)):
        model.run(batch)
    return partial(model, *calls[0])


def _measure_latency_ms(workload: Workload, device: torch.device) -> float:
    """Return the median duration, excluding one warm-up call."""
    synchronize = torch.get_device_module(device).synchronize
    durations: list[float] = []
    while len(durations) <= MIN_CALL_COUNT or sum(durations[1:]) < MIN_DURATION_SECONDS:
        synchronize()
        start_time = time.perf_counter()
        workload()
        synchronize()
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations[1:])


def _measure_peak_bytes(workload: Workload, model: BenchmarkModule) -> int:
    """Count weights, inputs and activations, but not the kernels' workspace."""
    with TensorMemoryTracker() as tracker:
        tracker.add_tensors([*model.parameters(), *model.buffers()])
        workload()
    return tracker.peak_bytes
