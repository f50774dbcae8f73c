"""Logging of loss terms and validation metrics by optimizer step."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger

from benchmarks.runs.history import recover_history, write_history
from benchmarks.utils.distributed import all_gather_objects

from .checkpoint import is_last_micro_batch

MAX_LOG_INTERVAL_STEPS = 50
"""Reading a logged value synchronizes with the GPU, so a long run is sampled."""


class HistoryLogger(Logger):
    """Writes `history.csv` at `path`, continuing from optimizer `step`. Ranks other than 0 pass no `path`.

    Lightning's CSVLogger deletes an existing file, and does not write atomically.
    """

    name, version = "history", ""

    def __init__(self, path: Path | None, step: int = 0) -> None:
        self.path, self.step = path, step
        stored_rows = recover_history(path) if path else {}
        self.rows = {row_step: row for row_step, row in stored_rows.items() if row_step <= step}
        self.latest_metrics: dict[str, float] = {}

    @property
    def is_step_validated(self) -> bool:
        """Whether the row of the current step has validation metrics."""
        return any(key.startswith("val/") for key in self.rows.get(self.step, {}))

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Add `metrics` to the row of `self.step`. Lightning's `step` is zero-based and is ignored."""
        values = {key: value for key, value in metrics.items() if key != "epoch"}
        self.latest_metrics.update(values)
        self.rows.setdefault(self.step, {}).update(values)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing, because `run.json` has the hyperparameters."""

    def save(self) -> None:
        if self.path and self.rows:
            write_history(self.path, self.rows)

    def finalize(self, status: str) -> None:
        with suppress(OSError):  # must not replace the exception that ended training
            self.save()


class HistoryCallback(Callback):
    """Logs training metrics to `history`, averaged over micro-batches and ranks, and checks every loss.

    Lightning would log only the last micro-batch. `tracker` receives each row once it is complete, which is
    after validation at multiples of `validation_interval` steps.
    """

    def __init__(self, history: HistoryLogger, tracker: Logger, validation_interval: int | None) -> None:
        self.history, self.tracker, self.validation_interval = history, tracker, validation_interval
        self.micro_batch_metrics: list[dict[str, float]] = []
        self.unchecked_losses: list[tuple[int, torch.Tensor]] = []

    def is_validation_step(self, step: int) -> bool:
        """Return whether validation follows optimizer step number `step`."""
        return bool(step and self.validation_interval and step % self.validation_interval == 0)

    def on_train_batch_start(self, trainer: Trainer, model: LightningModule, batch: Any, index: int) -> None:
        self.history.step = index // trainer.accumulate_grad_batches + 1

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, index: int) -> None:
        step = self.history.step
        if outputs:
            self.unchecked_losses.append((step, outputs["loss"].detach()))
        log_interval = min(MAX_LOG_INTERVAL_STEPS, 1 + trainer.max_steps // 100)
        if step % log_interval and step not in (1, trainer.max_steps):
            return
        logged = trainer.callback_metrics.items()
        self.micro_batch_metrics.append({key: float(x) for key, x in logged if not key.startswith("val/")})
        if is_last_micro_batch(trainer, index):
            self._check_losses()
            self.history.log_metrics(self._average_metrics())
            if not self.is_validation_step(step):
                self.tracker.log_metrics(self.history.rows[step], step)

    def on_validation_end(self, trainer: Trainer, model: LightningModule) -> None:
        self.tracker.log_metrics(self.history.rows.get(self.history.step, {}), self.history.step)

    def on_save_checkpoint(self, trainer: Trainer, model: LightningModule, checkpoint: Any) -> None:
        self._check_losses()
        self.history.save()

    def _average_metrics(self) -> dict[str, float]:
        rows = [row for rank_rows in all_gather_objects(self.micro_batch_metrics) for row in rank_rows]
        self.micro_batch_metrics = []
        return {key: fmean(row[key] for row in rows if key in row) for key in rows[-1]}

    def _check_losses(self) -> None:
        if not self.unchecked_losses:
            return
        is_finite = torch.stack([loss for _, loss in self.unchecked_losses]).isfinite()
        if not is_finite.all():
            step, loss = self.unchecked_losses[is_finite.tolist().index(False)]
            raise FloatingPointError(f"the loss is {float(loss)} at step {step}. Try a lower lr.")
        self.unchecked_losses = []
