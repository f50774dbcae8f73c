"""Times a candidate from inside its process, and reports to the harness through files.

Lightning adds `ProbeCallback` to every Trainer through an entry point, so the timed commands are unmodified.
This file is copied next to that entry point, and imports nothing of densebench, so that 0.8.0 can load it.
"""

import fcntl
import json
import os
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from lightning.pytorch import Callback
from torch.nn.utils import get_total_norm

PROFILED_STEP_COUNT = 3
PROFILED_KERNEL_COUNT = 40


class Probe:
    """Warms up, blocks until the harness creates the file `start`, then times a steady-state window."""

    def __init__(self):
        self.config = json.loads(os.environ["SPEED_PROBE"])
        self.directory = Path(self.config["directory"])
        self.report = {"check_values": {}, "lock_seconds": 0, "mode": ""}
        self.lock_file = None
        self.steps_since_new_shape = 0
        self.is_window_disturbed = False
        self.phases = self._iterate_phases()

    def acquire_gpu_lock(self):
        """Serialize the candidates' first steps: contention would mislead cuDNN's and our own autotuning."""
        start_time = time.monotonic()
        self.lock_file = (self.directory.parent / "gpu.lock").open("w")
        fcntl.lockf(self.lock_file, fcntl.LOCK_EX)  # unlike `flock`, not inherited by forked workers
        self.report["lock_seconds"] += time.monotonic() - start_time

    def release_gpu_lock(self):
        if self.lock_file:
            self.lock_file.close()
            self.lock_file = None

    def record_check_values(self, loss, model):
        """Record the first batch's `loss`, and the norm of the gradients that it left in `model`."""
        norm = get_total_norm([p.grad for p in model.parameters() if p.grad is not None])
        self.report["check_values"] = {"loss": loss.item(), "gradient norm": norm.item()}

    def count_step(self, sample_count):
        """Call this after each optimizer step, or other unit of work, of `sample_count` samples."""
        self.samples_per_step = sample_count
        self.steps_since_new_shape += 1
        if self.steps_since_new_shape > 1:  # a run times its second batch, to decide whether to compile
            self.release_gpu_lock()
        next(self.phases, None)

    def wait_for_start(self):
        _synchronize()
        torch.cuda.empty_cache()
        self.report["ready_time"] = time.time()
        (self.directory / "ready").touch()
        while not (self.directory / "start").exists():
            psutil.Process(self.config["harness_pid"])  # raises if the harness was killed
            time.sleep(0.05)

    def start_window(self):
        self.initial_cpu_seconds = _get_cpu_seconds()
        _synchronize()
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()
        self.report["start_time"] = time.time()

    def end_window(self, sample_count):
        _synchronize()
        seconds = time.time() - self.report["start_time"]
        self.report |= {
            "seconds": seconds,
            "samples_per_second": sample_count / seconds,
            "core_count": (_get_cpu_seconds() - self.initial_cpu_seconds) / seconds,
            "gpu_bytes": torch.cuda.max_memory_reserved(),  # includes the pools of CUDA graphs
        }

    def write_report(self):
        (self.directory / "report.tmp").write_text(json.dumps(self.report))
        (self.directory / "report.tmp").rename(self.directory / "report.json")

    def _iterate_phases(self):
        """Each `yield` runs one step."""
        while self.steps_since_new_shape < self.config["warm_up_steps"]:
            yield
        self.wait_for_start()
        while True:
            yield from _iterate_steps(self.config["settle_seconds"])  # drains the prefetched batches
            self.is_window_disturbed = False
            self.start_window()
            step_count = yield from _iterate_steps(self.config["window_seconds"])
            self.end_window(step_count * self.samples_per_step)
            if not self.is_window_disturbed:
                break
        self.write_report()
        if self.config["profile_path"]:
            with torch.profiler.profile() as profiler:
                yield from range(PROFILED_STEP_COUNT)
                _synchronize()
            Path(self.config["profile_path"]).write_text(self._format_profile(profiler))
        (self.directory / "done").touch()
        while True:  # until the harness kills this process
            psutil.Process(self.config["harness_pid"])
            time.sleep(0.05)

    def _format_profile(self, profiler):
        """Return a table of the costliest GPU kernels per step or, without a GPU, of the operators."""
        device_type = "CUDA" if torch.cuda.is_initialized() else "CPU"
        attribute = "self_device_time_total" if device_type == "CUDA" else "self_cpu_time_total"
        kernels = sorted(
            (getattr(event, attribute) / 1000, event.count, event.key)
            for event in profiler.key_averages()
            if event.device_type.name == device_type and not event.is_user_annotation
        )[::-1]
        total = sum(row[0] for row in kernels), sum(row[1] for row in kernels), "all kernels"
        step_ms = 1000 * self.samples_per_step / self.report["samples_per_second"]
        lines = [f"A step of {self.samples_per_step} samples takes {step_ms:.2f} ms.", "      ms   calls"]
        for milliseconds, count, name in [total, *kernels[:PROFILED_KERNEL_COUNT]]:
            lines.append(
                f"{milliseconds / PROFILED_STEP_COUNT:8.3f} {count / PROFILED_STEP_COUNT:7.0f}  {name[:160]}"
            )
        return "\n".join(lines) + "\n"


class ProbeCallback(Callback):
    """Times the training steps of `bench`, or the whole test loop of `evaluate`."""

    def setup(self, trainer, model, stage):
        self.probe = Probe()
        self.shapes = set()
        self.sample_count = 0
        if stage == "test":
            self.probe.wait_for_start()
            self.probe.start_window()

    def on_train_start(self, trainer, model):
        compile_function = torch.compile

        def compile_without_lock(*arguments, **options):
            torch.compile = compile_function
            self.probe.release_gpu_lock()
            return compile_function(*arguments, **options)

        torch.compile = compile_without_lock
        self.probe.acquire_gpu_lock()

    def on_train_batch_start(self, trainer, model, batch, index):
        shapes = tuple(value.shape for value in batch.values() if isinstance(value, torch.Tensor))
        if shapes not in self.shapes:  # may compile or capture
            self.shapes.add(shapes)
            self.probe.steps_since_new_shape = 0
            self.probe.is_window_disturbed = True

    def on_before_backward(self, trainer, model, loss):
        self.loss = loss.detach()

    def on_after_backward(self, trainer, model):
        if not self.probe.report["check_values"]:
            self.probe.record_check_values(self.loss, model)
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            factor = trainer.accumulate_grad_batches / (scaler.get_scale() if scaler else 1)
            values = {name: factor * value for name, value in self.probe.report["check_values"].items()}
            # Gradients overflow at fp16's initial loss scale.
            self.probe.report["check_values"] = {"loss": values["loss"]} if scaler else values

    def on_train_batch_end(self, trainer, model, outputs, batch, index):
        if (index + 1) % trainer.accumulate_grad_batches == 0:
            fast_step = next((x for x in trainer.callbacks if hasattr(x, "use_compile")), None)
            stages = {
                "compiled": getattr(fast_step, "use_compile", None),
                "graphed": getattr(fast_step, "graphs", None),
            }
            self.probe.report["mode"] = ", ".join(name for name in stages if stages[name]) or "eager"
            self.probe.count_step(len(batch["image"]) * trainer.accumulate_grad_batches)

    def on_save_checkpoint(self, trainer, model, checkpoint):
        self.probe.is_window_disturbed = True  # a run saves once in minutes, not once per window

    def on_test_batch_start(self, trainer, model, batch, index, dataloader_idx=0):
        self.sample_count += len(batch["image"])

    def on_test_end(self, trainer, model):
        self.probe.end_window(self.sample_count)
        metrics = [float(trainer.callback_metrics[f"test/{key}"]) for key in ("miou", "pixel_acc")]
        self.probe.report["check_values"] = {"metrics": metrics}
        self.probe.write_report()


def _iterate_steps(seconds):
    """Yield once per step for `seconds`, and return the step count."""
    deadline, step_count = time.monotonic() + seconds, 0
    while not step_count or time.monotonic() < deadline:
        yield
        step_count += 1
    return step_count


def _synchronize():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _get_cpu_seconds():
    """Sum over this process and its descendants, including those that have exited."""
    total = sum(os.times()[:4])
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total
