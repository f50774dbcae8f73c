"""Depth metrics from per-image sums. In formulas, d is the prediction and g the ground truth, in meters."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from datamodules.contract import MIN_DEPTH_METERS, InputError, Span

RANGE_SUMS = ("pixels", "squared", "relative", "signed")
"""Per range of g: the pixel count, and the sums of (d - g)^2, |d - g| / g and d - g."""
LOG_SUMS = ("log", "squared_log", "delta1", "delta2", "delta3")
"""Per image: the sums of |ln d - ln g| and of its square, and the pixel counts within a factor of 1.25^k."""
RANGE_EDGES = (0, 2, 4, 6, 8, 10, 20, 40, 80, math.inf)
CHUNK_PIXEL_COUNT = 1 << 16
"""Larger temporary arrays exceed the CPU cache, and take longer to allocate than to fill."""


@dataclass(frozen=True)
class DepthProtocol:
    """Evaluates the pixels whose ground truth is below `cap` meters, inside the `crop` (rows, columns).

    An image's statistics are one float64 row: `LOG_SUMS`, then `RANGE_SUMS` for each range.
    """

    cap: float = math.inf
    crop: tuple[Span, Span] | None = None

    @property
    def ranges(self) -> list[tuple[float, float]]:
        """The half-open ranges [near, far) in meters that start below `cap`."""
        return [(near, far) for near, far in pairwise(RANGE_EDGES) if near < self.cap]

    def get_valid_mask(self, target: Any) -> Any:
        """Return where the array or tensor `target` has a depth to train on or evaluate. NaN is invalid."""
        return (target > MIN_DEPTH_METERS) & (target < self.cap)

    def get_crop_slices(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        """Return the rows and columns of `crop`, scaled to a map of `shape` (H, W)."""
        spans = zip(self.crop or [(0, 1, 1)] * 2, shape, strict=True)
        return tuple(
            slice(start * side // length, stop * side // length) for (start, stop, length), side in spans
        )

    def compute_statistics(self, prediction: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return one image's statistics. `prediction` and `target` are (H, W) in meters."""
        if np.isnan(prediction.min()):
            raise InputError("the predicted depth contains NaN.")
        crop = self.get_crop_slices(target.shape)
        chunks = (np.array_split(x[crop], 1 + target.size // CHUNK_PIXEL_COUNT) for x in (prediction, target))
        return np.sum(list(map(self._sum_chunk, *chunks)), axis=0)

    def _sum_chunk(self, prediction: np.ndarray, target: np.ndarray) -> np.ndarray:
        is_valid = self.get_valid_mask(target)
        g, d = (x[is_valid].astype(np.float32, copy=False) for x in (target, prediction))
        range_sums = np.zeros((len(self.ranges), len(RANGE_SUMS)))
        if not g.size:
            return np.concatenate([np.zeros(len(LOG_SUMS)), range_sums.ravel()])
        d.clip(MIN_DEPTH_METERS, self.cap, out=d)
        if d.max() == np.inf:
            raise InputError("the predicted depth is infinite, and no depth cap is set to clamp it.")

        error = d - g
        relative_error = error / g
        min_depth, max_depth = g.min(), g.max()
        for sums, (near, far) in zip(range_sums, self.ranges, strict=True):
            if min_depth < far and near <= max_depth:  # OpenCV sums under a mask, and in float64
                mask = ((g >= near) & (g < far)).view(np.uint8)
                relative_sum, d_sum, g_sum = (cv2.norm(x, cv2.NORM_L1, mask) for x in (relative_error, d, g))
                squared_sum = cv2.norm(error, cv2.NORM_L2SQR, mask)
                sums[:] = cv2.countNonZero(mask), squared_sum, relative_sum, d_sum - g_sum

        ratio = np.maximum(d, g) / np.minimum(d, g)
        delta_counts = [np.count_nonzero(ratio < 1.25**k) for k in (1, 2, 3)]
        log_error = np.log(ratio, out=ratio)
        log_sums = np.array([cv2.sumElems(log_error)[0], cv2.norm(log_error, cv2.NORM_L2SQR), *delta_counts])
        return np.concatenate([log_sums, range_sums.ravel()])

    def split_statistics(self, statistics: np.ndarray) -> dict[str, np.ndarray]:
        """Split stacked rows into (images,) for each of `LOG_SUMS` and (images, ranges) for `RANGE_SUMS`."""
        log_sums, range_sums = np.split(statistics, [len(LOG_SUMS)], axis=1)
        range_sums = range_sums.reshape(len(statistics), -1, len(RANGE_SUMS))
        return dict(zip(LOG_SUMS + RANGE_SUMS, (*log_sums.T, *range_sums.transpose(2, 0, 1)), strict=True))

    def to_stored_arrays(self, statistics: np.ndarray) -> dict[str, np.ndarray]:
        """Return the stacked `statistics` and the range edges by their keys in stats.npz."""
        arrays = {f"depth_{name}": x for name, x in self.split_statistics(statistics).items()}
        return arrays | {"depth_ranges": np.array(self.ranges)}

    def compute_metrics(self, statistics: np.ndarray) -> dict[str, float]:
        """Average over the images that have a valid pixel, or return NaN. `rmse_pooled` pools pixels."""
        sums = {k: x.sum(1) if k in RANGE_SUMS else x for k, x in self.split_statistics(statistics).items()}
        is_evaluated = sums["pixels"] > 0
        means = {name: x[is_evaluated] / sums["pixels"][is_evaluated] for name, x in sums.items()}
        with np.errstate(invalid="ignore"):
            per_image = {
                "rmse": np.sqrt(means["squared"]),
                "abs_rel": means["relative"],
                "log10": means["log"] / math.log(10),
                "rmse_log": np.sqrt(means["squared_log"]),
            } | {name: means[name] for name in ("delta1", "delta2", "delta3")}
            metrics = {key: float(x.sum() / is_evaluated.sum()) for key, x in per_image.items()}
            return metrics | {"rmse_pooled": float(np.sqrt(sums["squared"].sum() / sums["pixels"].sum()))}

    def compute_metrics_by_range(self, statistics: np.ndarray) -> dict[str, dict[str, float]]:
        """Pool the pixels of all images per depth range. The errors of an empty range are NaN."""
        arrays = self.split_statistics(statistics)
        pixels, squared, relative, signed = (arrays[name].sum(0) for name in RANGE_SUMS)
        with np.errstate(invalid="ignore"):
            columns = {
                "pixels_by_range": pixels.astype(int),
                "rmse_by_range": np.sqrt(squared / pixels),
                "abs_rel_by_range": relative / pixels,
                "mean_error_by_range": signed / pixels,
            }
        range_names = [format_depth_range(near, far) for near, far in self.ranges]
        return {key: dict(zip(range_names, x.tolist(), strict=True)) for key, x in columns.items()}


def format_depth_range(near: float, far: float) -> str:
    """Return a range's key in a breakdown, such as `2-4 m` or `80+ m`."""
    return f"{near:g}-{far:g} m" if far < math.inf else f"{near:g}+ m"
