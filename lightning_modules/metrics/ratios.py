"""Metrics as ratios of sums over images or videos, which is the form that the bootstrap resamples."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from .depth import format_depth_range
from .iou import COUNT_NAMES
from .spec import FAR_RANGE_NAME, FAR_RANGE_START

StoredArrays = Mapping[str, np.ndarray]
"""Per-item statistics by their keys in stats.npz."""


@dataclass(frozen=True)
class Ratio:
    """A metric that is the mean over groups, such as classes, of sum(numerator) / sum(denominator).

    Both arrays are (items, groups). A group whose denominator sums to 0 is excluded.
    """

    numerator: np.ndarray
    denominator: np.ndarray
    is_square_root: bool = False
    """Whether the metric is the square root of that mean."""
    bounds: tuple[float, float] = (0, np.inf)

    @property
    def value(self) -> float:
        """The metric over all items."""
        return float(self._apply_root(np.mean(self._compute_group_values())))

    def compute_resampled_values(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        """Return the metric of each resample, given `batches` of float32 multiplicities (resamples, items).

        A group that a resample lacks keeps its value over all items. Otherwise rare classes would enter and
        leave the mean.
        """
        is_present = np.tile(self.denominator.any(0), 2)
        terms = np.concatenate([self.numerator, self.denominator], 1, dtype=np.float32)[:, is_present]
        numerators, denominators = np.split(np.concatenate([counts @ terms for counts in batches]), 2, axis=1)
        values = np.tile(self._compute_group_values(), (len(numerators), 1))
        np.divide(numerators, denominators, out=values, where=denominators > 0)
        return self._apply_root(values.mean(1))

    def _compute_group_values(self) -> np.ndarray:
        is_present = self.denominator.any(0)
        return self.numerator.sum(0)[is_present] / self.denominator.sum(0)[is_present]

    def _apply_root(self, means: np.ndarray) -> np.ndarray:
        return np.sqrt(means) if self.is_square_root else means


def build_ratios(arrays: StoredArrays) -> dict[str, Ratio]:
    """Return, by metric key, each ratio in `arrays` that has a nonzero denominator.

    These are mIoU, RMSE and J&F, and a custom task's KEY_numerator and KEY_denominator (items,).
    """
    ratios = {}
    for name in arrays:
        if name.endswith("intersection"):
            prefix = name.removesuffix("intersection")
            intersection, target, prediction = (arrays[prefix + count_name] for count_name in COUNT_NAMES)
            union = target + prediction - intersection
            ratios[f"{prefix}miou"] = Ratio(100 * intersection, union, bounds=(0, 100))
        elif name.endswith("_numerator"):
            key = name.removesuffix("_numerator")
            numerator = arrays[name][:, None]
            bounds = (0 if numerator.min() >= 0 else -np.inf, np.inf)
            ratios[key] = Ratio(numerator, arrays[f"{key}_denominator"][:, None], bounds=bounds)
    if "depth_pixels" in arrays:
        squared, pixels = (arrays[f"depth_{name}"].sum(1, keepdims=True) for name in ("squared", "pixels"))
        ratios["rmse"] = Ratio(np.sqrt(squared / pixels.clip(min=1)), pixels > 0)
        ratios["rmse_pooled"] = Ratio(squared, pixels, is_square_root=True)
    if "video" in arrays:
        is_evaluated = arrays["frames"] > 0
        ratios["jf"] = _build_jf_ratio(arrays, [is_evaluated])
        groups = [is_evaluated & (arrays["unseen"] == flag) for flag in (0, 1)]
        if all(group.any() for group in groups):
            ratios["unofficial_jf"] = _build_jf_ratio(arrays, groups)
    return {key: ratio for key, ratio in ratios.items() if ratio.denominator.any()}


def build_ratios_by_range(arrays: StoredArrays) -> dict[str, Ratio]:
    """Return the pooled RMSE of each non-empty depth range, and of FAR_RANGE_NAME, if `arrays` has depth."""
    if "depth_pixels" not in arrays:
        return {}
    ranges = arrays["depth_ranges"]
    selections = {format_depth_range(near, far): ranges[:, 0] == near for near, far in ranges}
    selections[FAR_RANGE_NAME] = ranges[:, 0] >= FAR_RANGE_START
    ratios = {}
    for name, is_selected in selections.items():
        squared = arrays["depth_squared"][:, is_selected].sum(1, keepdims=True)
        pixels = arrays["depth_pixels"][:, is_selected].sum(1, keepdims=True)
        if pixels.any():
            ratios[name] = Ratio(squared, pixels, is_square_root=True)
    return ratios


def _build_jf_ratio(arrays: StoredArrays, groups: list[np.ndarray]) -> Ratio:
    """Sum each group's objects per video. They are correlated, so they must be resampled together."""
    video_indices = arrays["video"].astype(int)
    jf = 50 * (arrays["j"] + arrays["f"])
    sums = [np.bincount(video_indices, np.where(group, jf, 0)) for group in groups]
    object_counts = [np.bincount(video_indices, group) for group in groups]
    return Ratio(np.stack(sums, 1), np.stack(object_counts, 1), bounds=(0, 100))
