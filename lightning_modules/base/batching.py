"""Prediction on batches, with a fallback to smaller ones for a model that cannot handle them."""

import logging
import textwrap
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from datamodules.contract import Sample

PredictFunction = Callable[[Sample], dict[str, Tensor]]
MAX_CHANGED_PIXEL_FRACTION = 1e-3
"""Admits GPU kernels whose summation order varies between calls."""


class BatchSplitter:
    """Halves batches after a failure, such as running out of memory.

    It uses single images if a prediction depends on the rest of its batch, as with a batch norm that has no
    running statistics. That is checked on the next batch whenever `is_verified` is false.
    """

    def __init__(self) -> None:
        self.max_batch_size: int | None = None
        self.is_verified = False

    def predict_batch(self, predict: PredictFunction, batch: Sample) -> dict[str, Tensor]:
        """Return `predict(batch)`, computed in parts of up to `max_batch_size` images."""
        image_count = len(batch["image"])
        if image_count == 1:
            return predict(batch)
        if not self.max_batch_size or image_count <= self.max_batch_size:
            try:
                return self._predict_and_verify(predict, batch)
            except Exception as error:  # an error that the batch size does not cause recurs on one image
                self.max_batch_size = 1 if isinstance(error, _BatchDependenceError) else image_count // 2
                cause = textwrap.shorten(str(error), 200) or type(error).__name__
            message = "Evaluation continues with batches of %d: %s"
            logging.getLogger(__name__).warning(message, self.max_batch_size, cause)
        # This is outside the handler, whose traceback keeps the failed attempt's tensors allocated.
        step = self.max_batch_size
        slices = [slice(start, start + step) for start in range(0, image_count, step)]
        parts = [self.predict_batch(predict, slice_batch(batch, items)) for items in slices]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _predict_and_verify(self, predict: PredictFunction, batch: Sample) -> dict[str, Tensor]:
        predictions = predict(batch)
        if not self.is_verified:
            # An equal batch size selects the same kernels, so rounding cannot differ.
            tensors = {name: x for name, x in batch.items() if isinstance(x, Tensor) and x.ndim}
            repeated = predict(batch | {name: x.clone().copy_(x[:1]) for name, x in tensors.items()})
            for name, x in predictions.items():
                is_close = torch.isclose(x[0].float(), repeated[name][0].float(), rtol=1e-3, equal_nan=True)
                is_complete = len(x) == len(batch["image"])
                if not is_complete or 1 - is_close.float().mean() > MAX_CHANGED_PIXEL_FRACTION:
                    raise _BatchDependenceError(f"an image's {name} depends on the rest of its batch")
            self.is_verified = True
        return predictions


class _BatchDependenceError(Exception):
    pass


def slice_batch(batch: dict[str, Any], items: slice) -> dict[str, Any]:
    """Return the `items` of every tensor and list in `batch`, as views."""
    return {name: x[items] if _has_batch_axis(x) else x for name, x in batch.items()}


def _has_batch_axis(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, Tensor) and value.ndim > 0)
