"""Per-image statistics on the host, and the check of a task's faster version on the device."""

import logging
import textwrap

import numpy as np
from torch import Tensor

from datamodules.contract import InputError, Sample
from lightning_modules.tasks.base import Task


def compute_host_rows(task: Task, prediction: Tensor, batch: Sample) -> np.ndarray:
    """Return the statistics (N, ...) of `task` for `prediction` (N, H, W) and its target in `batch`."""
    rows = []
    for index, maps in enumerate(
        zip(prediction.cpu().numpy(), batch[task.target].cpu().numpy(), strict=True)
    ):
        try:
            rows.append(task.compute_statistics(*maps))
        except InputError as error:
            raise InputError(f"{batch['id'][index]}: {error}") from error
    return np.stack(rows)


def verify_device_rows(task: Task, prediction: Tensor, target: Tensor, expected: np.ndarray) -> bool:
    """Return whether `task` has `compute_batch_statistics`, and whether it gives the `expected` rows."""
    try:
        rows = task.compute_batch_statistics(prediction, target)
        if rows is not None:
            # Depth statistics are float32 sums, and include signed errors that can cancel.
            tolerance = 1e-5 * np.abs(expected).max() if rows.is_floating_point() else 0
            np.testing.assert_allclose(rows.cpu().numpy(), expected, rtol=0, atol=tolerance)
    except Exception as error:
        cause = textwrap.shorten(str(error), 200)
        logging.getLogger(__name__).warning("Evaluation continues with %s on the host: %s", task.name, cause)
        return False
    return rows is not None
