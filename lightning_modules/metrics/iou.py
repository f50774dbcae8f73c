"""Intersection over union and pixel accuracy, from integer pixel counts."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from datamodules.contract import IGNORE_INDEX

MAX_EXACT_FLOAT32_COUNT = 1 << 24
"""The chunk size for OpenCV's histogram, which is twice as fast as `bincount` but counts in float32."""
COUNT_NAMES = ("intersection", "truth", "prediction")
"""The rows of an image's counts: each class's pixels in both maps, in the target, and in the prediction."""


class SparseConfusionMatrix(NamedTuple):
    """The nonzero entries: `pixel_counts[i]` pixels have the labels `target[i]` and `prediction[i]`."""

    target: np.ndarray
    prediction: np.ndarray
    pixel_counts: np.ndarray

    @classmethod
    def from_label_maps(cls, target: np.ndarray, prediction: np.ndarray) -> Self:
        """Count the label pairs of two uint8 maps of one shape."""
        maps = target.reshape(1, -1), prediction.reshape(1, -1)
        counts = np.zeros(1 << 16, np.int64)
        for start in range(0, target.size, MAX_EXACT_FLOAT32_COUNT):
            chunk = [x[:, start : start + MAX_EXACT_FLOAT32_COUNT] for x in maps]
            counts += cv2.calcHist(chunk, [0, 1], None, [256, 256], [0, 256, 0, 256]).astype(np.int32).ravel()
        pairs = np.flatnonzero(counts > 0)
        return cls((pairs >> 8).astype(np.uint8), (pairs & 255).astype(np.uint8), counts[pairs])

    def count_class_pixels(self, num_classes: int) -> np.ndarray:
        """Return (3, num_classes) int64. An ignored target is skipped; predicting IGNORE_INDEX is a miss."""
        counts = np.zeros((len(COUNT_NAMES), IGNORE_INDEX + 1), np.int64)
        labeled_counts = self.pixel_counts * (self.target != IGNORE_INDEX)
        np.add.at(counts[0], self.target, labeled_counts * (self.target == self.prediction))
        np.add.at(counts[1], self.target, labeled_counts)
        np.add.at(counts[2], self.prediction, labeled_counts)
        return counts[:, :num_classes].copy()


def to_stored_arrays(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Split `counts` (images, 3, classes) into arrays (images, classes), by their keys in stats.npz."""
    return {name: counts[:, row] for row, name in enumerate(COUNT_NAMES)}


def compute_class_iou(counts: np.ndarray) -> np.ndarray:
    """Return each class's IoU in percent from `counts` (images, 3, classes). An empty union gives NaN."""
    intersection, target, prediction = counts.sum(0)
    return _compute_percentage(intersection, target + prediction - intersection)


def compute_metrics(counts: np.ndarray) -> dict[str, float]:
    """Return percentages over the pooled `counts` (images, 3, classes), or NaN if no pixel is labeled."""
    intersection, target, _ = counts.sum(0)
    if not target.any():
        return dict.fromkeys(("miou", "pixel_acc", "mean_acc"), float("nan"))
    return {
        "miou": float(np.nanmean(compute_class_iou(counts))),
        "pixel_acc": float(_compute_percentage(intersection.sum(), target.sum())),
        "mean_acc": float(np.nanmean(_compute_percentage(intersection, target))),
    }


def _compute_percentage(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return 100 * (numerator / denominator)
