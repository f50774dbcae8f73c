"""The semantic segmentation task."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.contract import IGNORE_INDEX, LABEL_FIELD, Color, InputError
from lightning_modules.metrics import iou
from lightning_modules.metrics.batch_statistics import count_class_pixels
from lightning_modules.metrics.spec import SEGMENTATION_METRICS
from lightning_modules.ops.cross_entropy import compute_upsampled_cross_entropy
from lightning_modules.ops.resize import resize_bilinear

from .base import Task, Upsampling, compute_masked_mean, compute_mean_cross_entropy, has_base_method
from .colors import build_display_palette

MAX_LOGIT_COUNT = 1 << 27
"""The limit on upsampled logits in memory at one time. 40 classes on a phone's image would take gigabytes."""
MIN_FUSED_AREA_RATIO = 4
MIN_FUSED_CPU_LOGIT_COUNT = 1 << 20
"""The fused loss is slower if upsampling enlarges the logits by less, or on a CPU yields fewer of them."""


class Segmentation(Task):
    """Predicts each pixel's class: logits (N, classes, H, W) become class indices (N, H, W) uint8."""

    name = "segmentation"
    target_field = LABEL_FIELD
    metric_specs = SEGMENTATION_METRICS
    supports_tta = True

    def compute_loss(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        self._check_channel_count(output)
        return {f"{self.prefix}cross_entropy": compute_mean_cross_entropy(output, target)}

    def compute_upsampled_loss(
        self, output: Tensor, target: Tensor, upsampling: Upsampling
    ) -> dict[str, Tensor]:
        """Never store the upsampled logits, unless a subclass's `compute_loss` needs them or it is faster."""
        if not (
            has_base_method(self, Segmentation, "compute_loss") and _is_fusion_faster(output, upsampling)
        ):
            return super().compute_upsampled_loss(output, target, upsampling)
        self._check_channel_count(output)
        (padded_height, padded_width), (height, width), align_corners = upsampling
        label = F.pad(target, (0, padded_width - width, 0, padded_height - height), value=IGNORE_INDEX)
        is_labeled = label != IGNORE_INDEX
        losses = compute_upsampled_cross_entropy(output, (label * is_labeled).long(), align_corners)
        return {f"{self.prefix}cross_entropy": compute_masked_mean(losses, is_labeled)}

    def decode_output(self, output: Tensor) -> Tensor:
        self._check_channel_count(output)
        return output.max(1).indices.to(torch.uint8)  # on a CPU, several times faster than argmax

    def decode_at_size(self, output: Tensor, size: Sequence[int]) -> Tensor:
        """Upsample the classes in chunks if `output` at `size` would exceed MAX_LOGIT_COUNT."""
        chunk_size = max(1, MAX_LOGIT_COUNT // (len(output) * math.prod(size)))
        if chunk_size >= output.shape[1] or output.shape[-2:] == tuple(size):
            return super().decode_at_size(output, size)
        self._check_channel_count(output)
        max_logits = output.new_full((), -math.inf)
        classes = output.new_zeros((), dtype=torch.uint8)
        for start in range(0, output.shape[1], chunk_size):
            logits, indices = resize_bilinear(output[:, start : start + chunk_size], size).max(1)
            classes = torch.where(logits > max_logits, indices.to(torch.uint8) + start, classes)
            max_logits = torch.maximum(logits, max_logits)
        return classes

    def to_dataset_encoding(self, prediction: Tensor) -> Tensor:
        ids = self.data.class_ids
        return prediction if ids == tuple(range(len(ids))) else prediction.new_tensor(ids)[prediction.long()]

    def compute_statistics(self, prediction: np.ndarray, target: np.ndarray) -> np.ndarray:
        matrix = iou.SparseConfusionMatrix.from_label_maps(target.astype(np.uint8, copy=False), prediction)
        return matrix.count_class_pixels(self.data.num_classes)

    def compute_batch_statistics(self, predictions: Tensor, targets: Tensor) -> Tensor | None:
        if not has_base_method(self, Segmentation, "compute_statistics"):
            return None
        return count_class_pixels(predictions, targets, self.data.num_classes)

    def compute_metrics(self, statistics: np.ndarray) -> dict[str, float]:
        return {self.prefix + key: value for key, value in iou.compute_metrics(statistics).items()}

    def to_stored_arrays(self, statistics: np.ndarray) -> dict[str, np.ndarray]:
        counts = {self.prefix + name: x for name, x in iou.to_stored_arrays(statistics).items()}
        return counts | {"classes": np.array(self.data.classes)}

    def compute_breakdown(self, statistics: np.ndarray) -> dict[str, dict[str, float]]:
        class_ious = zip(self.data.classes, iou.compute_class_iou(statistics).tolist(), strict=True)
        return {f"{self.prefix}iou": dict(class_ious)}

    def colorize_map(self, image: np.ndarray, values: np.ndarray) -> np.ndarray:
        palette = np.array(build_display_palette(self.data.colours), np.uint8)
        return cv2.addWeighted(palette.take(values, 0), 0.75, image, 0.25, -0.375)  # the offset rounds down

    def build_legend(self, *maps: np.ndarray) -> dict[str, Color]:
        class_names = dict(enumerate(self.data.classes))
        palette = build_display_palette(self.data.colours)
        indices = np.flatnonzero(np.bincount(np.ravel(maps))).tolist()
        return {class_names.get(index, "void"): palette[index] for index in indices}

    def _check_channel_count(self, output: Tensor) -> None:
        if output.shape[1] != self.data.num_classes:
            raise InputError(
                f"forward returns {output.shape[1]} channels, "
                f"but {self.data.name} has {self.data.num_classes} classes (data.num_classes)."
            )


def _is_fusion_faster(logits: Tensor, upsampling: Upsampling) -> bool:
    batch_size, class_count, height, width = logits.shape
    pixel_count = upsampling.padded_size[0] * upsampling.padded_size[1]
    is_tiny = (
        logits.device.type == "cpu" and batch_size * class_count * pixel_count < MIN_FUSED_CPU_LOGIT_COUNT
    )
    return pixel_count >= MIN_FUSED_AREA_RATIO * height * width and not is_tiny
