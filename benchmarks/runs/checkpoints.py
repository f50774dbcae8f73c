"""Reading the checkpoints of a run directory. Imports torch."""

from pathlib import Path
from typing import Any

from benchmarks.utils.console import log_message
from benchmarks.utils.file_cache import compute_cached
from benchmarks.utils.files import rename_corrupt_file
from datamodules.contract import InputError
from lightning_modules.base.checkpoint import CorruptCheckpointError, read_checkpoint

from .directory import RunDirectory
from .schema import Cost

Checkpoint = dict[str, Any]
CALLBACK_STATE_KEY = "Resumable"
"""The stored key of the training cost in a checkpoint's `callbacks`."""


def recover_checkpoint(directory: RunDirectory) -> Checkpoint | None:
    """Return the newest intact checkpoint, which becomes `last.ckpt`. Corrupt ones are renamed."""
    for path in filter(Path.exists, (directory.checkpoint_path, directory.previous_checkpoint_path)):
        try:
            checkpoint = read_checkpoint(path)
            if "loops" not in checkpoint:
                raise CorruptCheckpointError
        except CorruptCheckpointError:
            log_message(f"{path} is corrupt and was renamed to {rename_corrupt_file(path).name}.")
        else:
            path.replace(directory.checkpoint_path)
            return checkpoint
    return None


def get_training_cost(checkpoint: Checkpoint) -> Cost:
    """Return the `seconds`, `processor_seconds`, `peak_memory_mb` and `resumed_at` saved in `checkpoint`."""
    return checkpoint["callbacks"][CALLBACK_STATE_KEY]


def read_checkpoint_step(path: Path) -> int:
    """Return the `global_step` of the checkpoint at `path`, or 0 if it is missing or corrupt."""
    try:
        return compute_cached("checkpoint-step", _read_global_step, [path])[path]
    except (OSError, InputError):
        return 0


def _read_global_step(path: Path) -> int:
    try:
        return int(read_checkpoint(path).get("global_step", 0))
    except CorruptCheckpointError:  # handled here, so that the result is cached
        return 0
