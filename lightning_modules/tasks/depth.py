"""The depth estimation task."""

import numpy as np
import torch
from torch import Tensor

from datamodules.contract import DEPTH_TARGET_FIELD, MIN_DEPTH_METERS, Color, DatasetInfo, InputError
from lightning_modules.metrics.batch_statistics import sum_depth_errors
from lightning_modules.metrics.depth import DepthProtocol
from lightning_modules.metrics.spec import DEPTH_METRICS

from .base import Task, compute_masked_mean, has_base_method
from .colors import build_depth_legend, colorize_depth


class Depth(Task):
    """Predicts each pixel's depth along the optical axis: outputs (N, 1, H, W) become (N, H, W) in meters."""

    name = "depth"
    target_field = DEPTH_TARGET_FIELD
    metric_specs = DEPTH_METRICS

    def __init__(self, data: DatasetInfo) -> None:
        super().__init__(data)
        if data.depth_cap is None:
            raise InputError(f"{data.name} has no depth_cap, which training and evaluating depth require.")
        self.protocol = DepthProtocol(data.depth_cap, data.depth_crop)

    def compute_loss(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Return L1 in meters. Unlike a logarithmic loss, it has a gradient where `output` is 0 or less."""
        is_valid = self.protocol.get_valid_mask(target)
        error = _squeeze_channel(output) - torch.where(is_valid, target, 1)
        return {"l1": compute_masked_mean(error.abs(), is_valid)}

    def decode_output(self, output: Tensor) -> Tensor:
        return _squeeze_channel(output).clamp(MIN_DEPTH_METERS, self.protocol.cap)

    def compute_statistics(self, prediction: np.ndarray, target: np.ndarray) -> np.ndarray:
        return self.protocol.compute_statistics(prediction, target)

    def compute_batch_statistics(self, predictions: Tensor, targets: Tensor) -> Tensor | None:
        if not has_base_method(self, Depth, "compute_statistics"):
            return None
        return sum_depth_errors(predictions, targets, self.protocol)

    def compute_metrics(self, statistics: np.ndarray) -> dict[str, float]:
        return self.protocol.compute_metrics(statistics)

    def to_stored_arrays(self, statistics: np.ndarray) -> dict[str, np.ndarray]:
        return self.protocol.to_stored_arrays(statistics)

    def compute_breakdown(self, statistics: np.ndarray) -> dict[str, dict[str, float]]:
        return self.protocol.compute_metrics_by_range(statistics)

    def compute_error_maps(self, prediction: np.ndarray, target: np.ndarray) -> dict[str, np.ndarray]:
        """Return the absolute error in meters at the evaluated pixels, and NaN elsewhere."""
        is_evaluated = np.zeros(target.shape, bool)
        crop = self.protocol.get_crop_slices(target.shape)
        is_evaluated[crop] = self.protocol.get_valid_mask(target[crop])
        error = np.abs(prediction - target).clip(min=MIN_DEPTH_METERS)  # 0 would be colored as invalid
        return {"error": np.where(is_evaluated, error, np.nan).astype(np.float32)}

    def colorize_map(self, image: np.ndarray, values: np.ndarray) -> np.ndarray:
        return colorize_depth(values, self.protocol.cap)

    def build_legend(self, *maps: np.ndarray) -> dict[str, Color]:
        return build_depth_legend(self.protocol.cap)


def _squeeze_channel(output: Tensor) -> Tensor:
    if output.shape[1] != 1:
        raise InputError(f"forward returns {output.shape[1]} channels, but depth has one.")
    return output[:, 0]
