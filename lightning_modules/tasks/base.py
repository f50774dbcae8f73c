"""The interface of a task. A model selects tasks, so it never implements a metric or an evaluation loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.contract import IGNORE_INDEX, Color, DatasetInfo, FieldSpec
from lightning_modules.metrics.spec import MetricSpec
from lightning_modules.ops.resize import resize_bilinear


class Upsampling(NamedTuple):
    """Aligns a network's output with its input of `size` (H, W), which was padded to `padded_size`."""

    padded_size: tuple[int, int]
    size: tuple[int, int]
    align_corners: bool

    def upsample_output(self, output: Tensor) -> Tensor:
        """Resize `output` (N, C, h, w) to `padded_size`, and crop it to `size`."""
        height, width = self.size
        return resize_bilinear(output, self.padded_size, self.align_corners)[..., :height, :width]


class Task(ABC):
    """One kind of dense prediction on the dataset `data`.

    A `prediction` has the format of the `target`. `statistics` are the stacked results of
    `compute_statistics`, one row per item, and `item_ids` are the names of the split's items.
    """

    name: ClassVar[str]
    """The key of the task's map among a network's outputs."""
    target_field: ClassVar[FieldSpec]
    target: ClassVar[str]
    """The batch key of the ground truth, set from `target_field`."""
    metric_specs: ClassVar[tuple[MetricSpec, ...]]
    """The primary metric first."""
    prefix: ClassVar[str] = ""
    """Prepended to the metric keys, for a model's second output of one task."""
    supports_tta: ClassVar[bool] = False
    """Whether the outputs are logits, which can be aggregated over scales, flips and windows."""

    def __init_subclass__(cls) -> None:
        if "target_field" in vars(cls):
            cls.target = cls.target_field.name

    def __init__(self, data: DatasetInfo) -> None:
        self.data = data

    @classmethod
    def get_metric_specs(cls) -> list[MetricSpec]:
        """Return `metric_specs` with `name` and `prefix` applied."""
        return [replace(spec, task_name=cls.name).add_prefix(cls.prefix) for spec in cls.metric_specs]

    @abstractmethod
    def compute_loss(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Return the default loss terms of a float32 `output` (N, C, H, W); 0 without a valid `target`."""

    def compute_upsampled_loss(
        self, output: Tensor, target: Tensor, upsampling: Upsampling
    ) -> dict[str, Tensor]:
        """Return `compute_loss` of the upsampled `output` (N, C, h, w). An override may fuse both steps."""
        return self.compute_loss(upsampling.upsample_output(output), target)

    @abstractmethod
    def decode_output(self, output: Tensor) -> Tensor:
        """Convert `output` (N, C, H, W) to predictions, usually (N, H, W)."""

    def decode_at_size(self, output: Tensor, size: Sequence[int]) -> Tensor:
        """Resize `output` (N, C, h, w) to `size` (H, W), and decode it."""
        return self.decode_output(resize_bilinear(output, size))

    def to_dataset_encoding(self, prediction: Tensor) -> Tensor:
        """Convert `prediction` to the values that the dataset's files use."""
        return prediction

    def compute_statistics(self, prediction: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return one image's statistics. `VideoModule` computes them per video instead.

        The default methods below expect (metrics, 2): a numerator and a denominator for each metric spec.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement compute_statistics.")

    def compute_batch_statistics(self, predictions: Tensor, targets: Tensor) -> Tensor | None:
        """Return the stacked `compute_statistics` of a batch on a GPU, without a synchronization.

        An invalid prediction gives a row that is not finite. None selects `compute_statistics` instead.
        """
        return None

    def compute_metrics(self, statistics: np.ndarray) -> dict[str, float]:
        """Return the metrics by key, the primary one first. They are NaN if no target pixel is valid."""
        numerators, denominators = statistics.sum(0).T
        with np.errstate(invalid="ignore"):
            values = (numerators / denominators).tolist()
        return {spec.key: value for spec, value in zip(self.get_metric_specs(), values, strict=True)}

    def to_stored_arrays(self, statistics: np.ndarray) -> dict[str, np.ndarray]:
        """Return `statistics` by their keys in stats.npz, from which `build_ratios` derives intervals."""
        arrays = {}
        for index, spec in enumerate(self.get_metric_specs()):
            arrays[f"{spec.key}_numerator"], arrays[f"{spec.key}_denominator"] = statistics[:, index].T
        return arrays

    def compute_breakdown(self, statistics: np.ndarray) -> dict[str, dict[str, float]]:
        """Return metrics per class or range, such as {"iou": {"road": 98.1}}."""
        return {}

    def compute_item_breakdown(
        self, statistics: np.ndarray, item_ids: Sequence[str]
    ) -> dict[str, dict[str, float]]:
        """Return metrics per item, in the format of `compute_breakdown`."""
        return {}

    def describe_exclusions(self, statistics: np.ndarray, item_ids: Sequence[str]) -> list[str]:
        """Return notes on what could not be evaluated."""
        return []

    def compute_error_maps(self, prediction: np.ndarray, target: np.ndarray) -> dict[str, np.ndarray]:
        """Return, by title, further maps to colorize beside `prediction` and `target`."""
        return {}

    @abstractmethod
    def colorize_map(self, image: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Visualize `values`, a prediction or a target. `image` and the result are (H, W, 3) uint8 RGB."""

    def build_legend(self, *maps: np.ndarray) -> dict[str, Color]:
        """Return, by meaning, the colors that `colorize_map` uses for `maps`."""
        return {}


def has_base_method(instance: object, base: type, name: str) -> bool:
    """Return whether `instance` has the method `name` of `base`, not an override. This also compiles."""
    return name not in instance.__dict__ and getattr(type(instance), name) is getattr(base, name)


def compute_mean_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Average over the labeled pixels of `target` (N, H, W), or return 0. `logits` are (N, C, H, W)."""
    total = F.cross_entropy(logits, target.long(), ignore_index=IGNORE_INDEX, reduction="sum")
    return total / (target != IGNORE_INDEX).sum().clamp(min=1)


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Average `values` where `mask` is true. An empty `mask` gives 0, which still has a gradient."""
    return torch.where(mask, values, 0).sum() / mask.sum().clamp(min=1)
