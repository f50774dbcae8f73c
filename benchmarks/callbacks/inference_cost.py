"""The cost of inference during an evaluation: FPS and GFLOPs."""

import math
import statistics
import time
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.profilers import Profiler

from benchmarks.inference.profiler import measure_gflops
from benchmarks.runs.schema import Cost
from benchmarks.utils.console import log_message
from benchmarks.utils.distributed import get_world_size
from datamodules.contract import Sample
from lightning_modules.base.module import BenchmarkModule
from lightning_modules.base.video import VideoModule

MAX_TIMED_IMAGES = 32
MAX_TIMED_FRAMES = 256
"""Timing synchronizes with the device and needs a batch of one, so it covers evenly spaced samples."""


class PredictProfiler(Profiler):
    """Times the module's action "predict": from an image on the device to its full-size prediction."""

    def __init__(self, accelerator: str) -> None:
        super().__init__()
        self.device_module = torch.get_device_module(accelerator)
        self.is_enabled = True
        self.seconds: list[float] = []

    def start(self, action_name: str) -> None:
        if action_name == "predict" and self.is_enabled:
            self.device_module.synchronize()
            self.start_time = time.perf_counter()

    def stop(self, action_name: str) -> None:
        if action_name == "predict" and self.is_enabled:
            self.device_module.synchronize()
            self.seconds.append(time.perf_counter() - self.start_time)


class InferenceCostCallback(Callback):
    """Measures `cost` during a test of the items `ids` on `accelerator`.

    The Trainer must use this callback's `profiler`, and load each image of `timed_indices` as a batch of one.
    """

    def __init__(self, accelerator: str, ids: list[str]) -> None:
        world_size = get_world_size()  # rank 0 evaluates the multiples of this
        stride = world_size * max(1, math.ceil(len(ids) / (world_size * MAX_TIMED_IMAGES)))
        self.timed_indices = range(0, len(ids), stride)
        self.timed_ids = set(ids[::stride])
        self.tracked_frame_count = 0
        self.profiler = PredictProfiler(accelerator)
        self.example_batches: list[Sample] = []
        self.gflops: float | None = None

    @property
    def cost(self) -> Cost:
        """GFLOPs, and FPS from the median time after one warmup prediction."""
        seconds = self.profiler.seconds[1:] or self.profiler.seconds
        return {"gflops": self.gflops, "frames_a_second": 1 / statistics.median(seconds) if seconds else None}

    def on_test_batch_start(self, trainer: Trainer, model: Any, batch: Any, index: int) -> None:  # type: ignore[override]
        if "frame" in batch:  # a video's first mask is provided, not predicted
            stride = math.ceil(trainer.num_test_batches[0] / MAX_TIMED_FRAMES)
            self.profiler.is_enabled = batch["frame"] > 0 and self.tracked_frame_count % stride == 0
            self.tracked_frame_count += batch["frame"] > 0
            can_start = "given" in batch
        else:
            self.profiler.is_enabled = can_start = batch["id"][0] in self.timed_ids
        example_count = 2 if "frame" in batch else 1
        if len(self.example_batches) < example_count and (can_start or self.example_batches):
            self.example_batches.append(batch)

    def on_test_end(self, trainer: Trainer, model: Any) -> None:
        if trainer.is_global_zero and self.example_batches:
            try:
                with trainer.precision_plugin.forward_context():
                    self.gflops = count_prediction_gflops(model, self.example_batches)
            except Exception as error:  # a custom model may use operations that the counter cannot trace
                log_message(f"GFLOPs could not be counted: {error!r}")


def count_prediction_gflops(model: BenchmarkModule, batches: list[Sample]) -> float:
    """Return the GFLOPs of predicting `batches[0]`, or for a video model, of tracking it to `batches[1]`."""
    if not isinstance(model, VideoModule):
        return measure_gflops(lambda: model.predict(batches[0]))
    masks = model.track([batch["image"][0] for batch in batches], {0: batches[0]["given"][0]})
    next(masks)
    return measure_gflops(lambda: next(masks))
