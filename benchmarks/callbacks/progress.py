"""Progress reports from rank 0 to the launcher, which draws the bars of all runs."""

from collections.abc import Callable, Mapping
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from benchmarks.utils.progress import ProgressUpdate
from benchmarks.utils.signals import StopRequested, is_stop_requested

ProgressReporter = Callable[[ProgressUpdate], object]


class ProgressCallback(Callback):
    """Calls `report_progress` before each batch, and ends an evaluation on a stop signal.

    Updates show the loss and the first validation metric of `latest_metrics`, which its owner updates.
    """

    def __init__(self, report_progress: ProgressReporter, latest_metrics: Mapping[str, float]) -> None:
        self.report_progress, self.latest_metrics = report_progress, latest_metrics
        self.evaluated_count = 0

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._send_update(trainer, "training", trainer.global_step, trainer.max_steps)

    def on_train_end(self, trainer: Trainer, model: LightningModule) -> None:
        self._send_update(trainer, "training", trainer.global_step, trainer.max_steps)

    def on_test_batch_start(self, trainer: Trainer, model: Any, batch: Any, index: int) -> None:  # type: ignore[override]
        if is_stop_requested():
            raise StopRequested
        self._send_evaluation_update(trainer)
        self.evaluated_count += len(batch["id"])

    def on_test_end(self, trainer: Trainer, model: LightningModule) -> None:
        self._send_evaluation_update(trainer)

    def _send_evaluation_update(self, trainer: Trainer) -> None:
        """Count images or frames, since the number of batches depends on their sizes."""
        loader: Any = trainer.test_dataloaders
        self._send_update(trainer, "evaluation", self.evaluated_count, len(loader.sampler))

    def _send_update(self, trainer: Trainer, stage: str, completed: int, total: int) -> None:
        if trainer.is_global_zero:
            metrics = self.latest_metrics
            keys = ["train/loss", *[key for key in metrics if key.startswith("val/")][:1]]
            details = "  ".join(f"{key} {metrics[key]:.3g}" for key in keys if key in metrics)
            self.report_progress(ProgressUpdate(stage, completed, total, details))
