"""When to save a checkpoint and when to stop, and the training cost that each checkpoint stores."""

import time
from contextlib import suppress
from statistics import fmean
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from benchmarks.runs.checkpoints import CALLBACK_STATE_KEY
from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.schema import write_json
from benchmarks.utils.distributed import all_gather_objects
from benchmarks.utils.hardware import get_cpu_seconds, get_peak_memory_mb
from benchmarks.utils.signals import StopRequested, is_stop_requested

CHECKPOINT_INTERVAL_SECONDS = 180
GPU_SYNC_INTERVAL_STEPS = 10
"""How often several GPUs decide whether to save or stop. Each decision synchronizes them with the host."""


def is_last_micro_batch(trainer: Trainer, batch_index: int) -> bool:
    """Return whether the micro-batch at `batch_index` completes an optimizer step."""
    return (batch_index + 1) % trainer.accumulate_grad_batches == 0


class CheckpointCallback(Callback):
    """Saves to `directory` every few minutes, every `interval_steps`, at the end and on a stop signal.

    Lightning's ModelCheckpoint cannot save on a signal that only some ranks received.
    """

    def __init__(self, directory: RunDirectory, interval_steps: int | None, device_model: str) -> None:
        self.directory, self.interval_steps, self.device_model = directory, interval_steps, device_model
        self.previous_cost: dict[str, Any] = {"seconds": 0, "processor_seconds": 0, "peak_memory_mb": 0}
        self.resumed_at: list[int] = []
        self.has_unsaved_step = False
        """True only between optimizer steps, where a checkpoint is consistent."""
        self.step_seconds: list[float] = []
        self.pause_time: float | None = None

    @property
    def state_key(self) -> str:
        return CALLBACK_STATE_KEY

    def state_dict(self) -> dict[str, Any]:
        """Return the cost of all attempts so far. `cost` keeps the value of the last checkpoint."""
        rank_usage = (get_cpu_seconds() - self.initial_cpu_seconds, get_peak_memory_mb())
        cpu_seconds, memory_mb = zip(*all_gather_objects(rank_usage), strict=True)
        self.cost = {
            "seconds": self.previous_cost["seconds"] + time.monotonic() - self.start_time,
            "processor_seconds": self.previous_cost["processor_seconds"] + sum(cpu_seconds),
            "peak_memory_mb": max(self.previous_cost["peak_memory_mb"], *memory_mb),
            "resumed_at": self.resumed_at,
        }
        return self.cost

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.previous_cost = state_dict
        self.resumed_at = state_dict["resumed_at"]

    def save_checkpoint(self, trainer: Trainer) -> None:
        """Write the checkpoint and `progress.json`. Raise FloatingPointError if a weight is not finite."""
        self.has_unsaved_step = False
        step = trainer.global_step
        if not torch.stack([p.isfinite().all() for p in trainer.lightning_module.parameters()]).all():
            raise FloatingPointError(f"the weights are not finite at step {step}. Try a lower lr.")
        trainer.save_checkpoint(self.directory.checkpoint_path, weights_only=False)
        if trainer.is_global_zero:
            durations = self.step_seconds[1:]  # the first step waits for the workers and for autotuning
            seconds_per_step = fmean(durations) if durations else None
            hardware = {"device": self.device_model, "devices": trainer.world_size}
            progress = {"step": step, "seconds_a_step": seconds_per_step} | hardware
            write_json(self.directory.progress_path, progress)
        self.last_save_time = time.monotonic()

    def on_fit_start(self, trainer: Trainer, model: LightningModule) -> None:
        self.initial_cpu_seconds = get_cpu_seconds()  # workers start and prefetch before `on_train_start`

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        self.start_time = self.last_save_time = self.step_start_time = time.monotonic()
        if trainer.global_step:
            self.resumed_at.append(trainer.global_step)

    def pause_timers(self, *_: Any) -> None:
        """Exclude the time until `on_train_batch_start`, such as compiling, from the speed of a step."""
        self.pause_time = time.monotonic()

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self.has_unsaved_step = False
        if self.pause_time is not None:
            paused_seconds, self.pause_time = time.monotonic() - self.pause_time, None
            self.step_start_time += paused_seconds
            self.last_save_time += paused_seconds

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, index: int) -> None:
        if not is_last_micro_batch(trainer, index):
            return
        self.has_unsaved_step = True
        self.step_seconds.append(time.monotonic() - self.step_start_time)
        if self._is_save_due(trainer, model):
            should_stop = trainer.strategy.reduce_boolean_decision(is_stop_requested(), all=False)
            self.save_checkpoint(trainer)
            if should_stop:
                raise StopRequested
        self.step_start_time = time.monotonic()

    def on_validation_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.world_size == 1 and is_stop_requested():  # several ranks synchronize after the next step
            raise StopRequested

    def on_validation_end(self, trainer: Trainer, model: LightningModule) -> None:
        self.step_start_time = time.monotonic()

    def on_exception(self, trainer: Trainer, model: LightningModule, exception: BaseException) -> None:
        if self.has_unsaved_step and trainer.world_size == 1:
            with suppress(Exception):  # must not replace `exception`
                self.save_checkpoint(trainer)

    def _is_save_due(self, trainer: Trainer, model: LightningModule) -> bool:
        step = trainer.global_step
        if step == trainer.max_steps or (self.interval_steps and step % self.interval_steps == 0):
            return True
        if trainer.world_size > 1 and model.device.type != "cpu" and step % GPU_SYNC_INTERVAL_STEPS:
            return False
        is_overdue = time.monotonic() - self.last_save_time > CHECKPOINT_INTERVAL_SECONDS
        return trainer.strategy.reduce_boolean_decision(is_overdue or is_stop_requested(), all=False)
