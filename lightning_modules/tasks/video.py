"""The semi-supervised video object segmentation task."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from datamodules.contract import IGNORE_INDEX, OBJECTS_FIELD, Color, find_nonzero_ids
from lightning_modules.metrics import jf
from lightning_modules.metrics.spec import VIDEO_METRICS

from .base import Task, compute_mean_cross_entropy
from .colors import OBJECT_COLORS


class VideoObjectSegmentation(Task):
    """Predicts each pixel's object id, or 0. `VideoModule` collects the statistics, one row per object."""

    name = "objects"
    target_field = OBJECTS_FIELD
    metric_specs = VIDEO_METRICS

    def compute_loss(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        return {"cross_entropy": compute_mean_cross_entropy(output, target)}

    def decode_output(self, output: Tensor) -> Tensor:
        return output.max(1).indices.to(torch.uint8)

    def compute_metrics(self, statistics: np.ndarray) -> dict[str, float]:
        return jf.compute_metrics(statistics)

    def to_stored_arrays(self, statistics: np.ndarray) -> dict[str, np.ndarray]:
        columns = jf.split_columns(statistics)
        return columns | {name: columns[name].astype(np.int64) for name in ("video", "object", "frames")}

    def compute_item_breakdown(
        self, statistics: np.ndarray, item_ids: Sequence[str]
    ) -> dict[str, dict[str, float]]:
        return jf.compute_metrics_by_video(statistics, item_ids)

    def describe_exclusions(self, statistics: np.ndarray, item_ids: Sequence[str]) -> list[str]:
        return jf.describe_excluded_objects(statistics, item_ids)

    def colorize_map(self, image: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Tint the objects on a grayscale `image`, so that every color belongs to a mask."""
        gray = image.sum(2, np.uint16, keepdims=True) // 3
        tinted = (np.array(OBJECT_COLORS, np.uint16)[values] + gray) // 2
        return np.where(values[..., None] > 0, tinted, gray).astype(np.uint8)

    def build_legend(self, *maps: np.ndarray) -> dict[str, Color]:
        ids = sorted({object_id for mask in maps for object_id in find_nonzero_ids(mask)})
        return {"void" if n == IGNORE_INDEX else f"object {n}": OBJECT_COLORS[n] for n in ids}
