"""`make gpu-check`: trains and evaluates every model in mixed precision and in float32, and compares them.

It needs no network, no data and none of the command line's libraries, so a machine's own Python can run it.
"""

import argparse
import math
import statistics
import sys
import time
from dataclasses import dataclass, replace

import torch
from lightning.pytorch import Callback
from lightning.pytorch.plugins import MixedPrecision

from backbones import skip_pretrained_weights
from benchmarks.config.models import discover_built_in_models, find_model
from benchmarks.engine.trainer import make_trainer
from benchmarks.utils.console import log_message, print_table
from benchmarks.utils.formatting import format_metrics
from benchmarks.utils.hardware import Hardware, get_peak_memory_mb
from datamodules import Augmentation, BenchmarkDataModule, Scenes, ScenesVideo

LOSS_TOLERANCE = 0.2
"""Relative, for the mean loss. It is wide because any two trainings diverge."""
INITIAL_LOSS_SCALE = 128.0
"""For fp16. A real run lowers it from 65,536 by skipping steps, which this short one cannot afford."""
METRIC_TOLERANCES = {"miou": 2.0, "rmse": 0.05, "jf": 2.0}
"""In points and meters, for the same weights evaluated in both precisions."""
HEADER = ("Model", "Precision", "First loss", "Last loss", "Metrics", "in float32", "Images/s", "Peak MB")


class StepTimer(Callback):
    """Times steps from the batch on the device to the updated weights, which excludes loading."""

    def __init__(self):
        self.seconds, self.losses = [], []

    def on_train_batch_start(self, *_):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
            if len(self.seconds) == 1:  # the first step's peak is cuDNN's autotuning
                torch.cuda.reset_peak_memory_stats()
        self.start_time = time.perf_counter()

    def on_train_batch_end(self, trainer, model, outputs, *_):
        self.losses.append(float(outputs["loss"]))
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds.append(time.perf_counter() - self.start_time)


@dataclass(frozen=True)
class Trial:
    losses: list[float]
    images_per_second: float
    memory_mb: float
    metrics: dict[str, float]
    float32_metrics: dict[str, float]


def evaluate_metrics(model, data, hardware):
    (logged,) = make_trainer(hardware).test(model, data, verbose=False)
    return {key: logged[f"test/{key}"] for key in METRIC_TOLERANCES if f"test/{key}" in logged}


def run_trial(entry, hardware, steps, batch_size, crop_size):
    fields = entry.cls.needs().fields
    dataset, crop_size = (ScenesVideo(), crop_size // 2) if "given" in fields else (Scenes(), crop_size)
    augmentation = Augmentation(crop=(crop_size, crop_size), base_size=crop_size * 4 // 3)
    options = {"batch_size": batch_size, "batches": steps, "test_images": batch_size, "fields": fields}
    data = BenchmarkDataModule(dataset, augmentation=augmentation, **options)
    torch.manual_seed(0)
    with skip_pretrained_weights():
        model = entry.cls(data.info)
    timer = StepTimer()
    options = {"max_steps": steps, "limit_val_batches": 0, "benchmark": model.fixed_shapes}
    trainer = make_trainer(hardware, callbacks=[timer], **options)
    if isinstance(plugin := trainer.precision_plugin, MixedPrecision) and plugin.scaler:
        plugin.scaler = torch.amp.GradScaler(init_scale=INITIAL_LOSS_SCALE)
    trainer.fit(model, data)
    return Trial(
        losses=timer.losses,
        images_per_second=batch_size / statistics.median(timer.seconds[steps // 2 :]),
        memory_mb=get_peak_memory_mb(),
        metrics=evaluate_metrics(model, data, hardware),
        float32_metrics=evaluate_metrics(model, data, replace(hardware, precision="32-true")),
    )


def list_failures(float32, mixed):
    checks = {
        "a loss is not finite": all(map(math.isfinite, float32.losses + mixed.losses)),
        "the losses differ": abs(sum(mixed.losses) / sum(float32.losses) - 1) <= LOSS_TOLERANCE,
        "the same weights give different metrics": all(
            abs(value - mixed.float32_metrics[key]) <= METRIC_TOLERANCES[key]
            for key, value in mixed.metrics.items()
        ),
    }
    return [failure for failure, has_passed in checks.items() if not has_passed]


def format_trial(trial):
    losses = f"{trial.losses[0]:.2f}", f"{trial.losses[-1]:.2f}"
    metrics = format_metrics(trial.metrics), format_metrics(trial.float32_metrics)
    return *losses, *metrics, f"{trial.images_per_second:.2f}", f"{trial.memory_mb:.0f}"


def main(argv=None):
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("--models", default=",".join(discover_built_in_models()), metavar="A,B")
    parser.add_argument("--batch", type=int, help="(default: 6 on a GPU)")
    parser.add_argument("--side", type=int, help="of the crop (default: 1024 on a GPU); halved for clips")
    parser.add_argument("--fp16", action="store_true", help="use fp16 even where bf16 is supported")
    arguments = parser.parse_args(argv)
    hardware = Hardware.detect()
    if arguments.fp16:
        hardware = replace(hardware, precision="16-mixed")
    steps, batch_size, crop_size = 30, 6, 1024
    if hardware.accelerator != "cuda":
        log_message("No CUDA GPU was found. This is a tiny dry run on the CPU.", False)
        hardware = Hardware("cpu", "bf16-mixed", "CPU")
        steps, batch_size, crop_size = 2, 4, 64
    batch_size, crop_size = arguments.batch or batch_size, arguments.side or crop_size
    workload = f"{steps} steps of {batch_size} crops of {crop_size}x{crop_size}"
    log_message(f"{hardware.device}, torch {torch.__version__}: {workload}.", False)

    rows, failures = [], []
    for entry in map(find_model, arguments.models.split(",")):
        trials = {
            precision: run_trial(entry, replace(hardware, precision=precision), steps, batch_size, crop_size)
            for precision in ("32-true", hardware.precision)
        }
        rows += [(entry.name, precision, *format_trial(trial)) for precision, trial in trials.items()]
        failures += [f"{entry.name}: {failure}." for failure in list_failures(*trials.values())]
    print_table(HEADER, rows)
    log_message("\n".join(failures) or "Mixed precision agrees with float32.", False)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
