"""Lightning's checkpoint plugin for a run directory."""

from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from benchmarks.runs.checkpoints import Checkpoint
from benchmarks.runs.directory import RunDirectory
from benchmarks.utils.files import write_atomically


class AtomicCheckpointIO(TorchCheckpointIO):
    """Keeps the last two checkpoints in `directory`, and resumes from the already loaded `checkpoint`.

    Lightning's own plugin writes through the system's temporary directory and ignores PermissionError.
    """

    def __init__(
        self, directory: RunDirectory, checkpoint: Checkpoint | None, accumulation_steps: int
    ) -> None:
        super().__init__()
        self.directory, self.accumulation_steps = directory, accumulation_steps
        self.checkpoint = checkpoint or {}

    def save_checkpoint(self, checkpoint: Checkpoint, path: Any, storage_options: Any = None) -> None:
        with write_atomically(
            self.directory.checkpoint_path, self.directory.previous_checkpoint_path
        ) as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, *_: Any, **__: Any) -> Checkpoint:
        """Return the checkpoint with its per-rank batch counters converted to the current world size."""
        fit_loop = self.checkpoint["loops"]["fit_loop"]
        batch_count = self.checkpoint["global_step"] * self.accumulation_steps
        for loop, count in (("epoch_loop", batch_count), ("epoch_loop.val_loop", 0)):
            counters = dict.fromkeys(("ready", "started", "processed", "completed"), count)
            fit_loop[f"{loop}.batch_progress"] = {
                "total": counters,
                "current": counters,
                "is_last_batch": False,
            }
        return self.checkpoint
