"""95% confidence intervals from a seeded bootstrap over images or videos, and the variance over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from .ratios import Ratio, StoredArrays, build_ratios

RESAMPLE_COUNT = 2000
RESAMPLE_BATCH_SIZE = 250
TAIL_PROBABILITY = 0.025
NORMAL_QUANTILE = 1.959964
"""The standard normal quantile at 1 - TAIL_PROBABILITY."""


class Interval(NamedTuple):
    """A 95% confidence interval, in the metric's unit."""

    low: float
    high: float


@lru_cache(16)
def _sample_item_counts(item_count: int) -> np.ndarray:
    """Return (RESAMPLE_COUNT, item_count) multiplicities. The fixed seed pairs the resamples of all runs."""
    rng = np.random.default_rng(0)
    counts = np.empty((RESAMPLE_COUNT, item_count), np.uint8)
    for row in counts:
        row[:] = np.bincount(rng.integers(item_count, size=item_count), minlength=item_count)
    return counts


@dataclass(frozen=True)
class Estimate:
    """A metric value with its uncertainty: of one run, of a mean over seeds, or of a difference of those."""

    value: float
    resampled_values: np.ndarray
    """(RESAMPLE_COUNT,) the value on each resample of the items."""
    item_count: int
    seed_variances: tuple[tuple[float, int], ...] = ()
    """For each mean over seeds that enters the value: the variance of that mean, and the seed count."""
    shared_variance: float = 0
    """The part of `seed_variances` that the resamples also contain, because seeds differ per item too."""
    bounds: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def from_ratio(cls, ratio: Ratio) -> Self:
        """Bootstrap one run's `ratio` over its items."""
        batches = np.split(_sample_item_counts(len(ratio.numerator)), RESAMPLE_COUNT // RESAMPLE_BATCH_SIZE)
        resampled_values = ratio.compute_resampled_values(batch.astype(np.float32) for batch in batches)
        return cls(ratio.value, resampled_values, int(ratio.denominator.any(1).sum()), bounds=ratio.bounds)

    @classmethod
    def from_seeds(cls, estimates: Sequence[Self]) -> Self:
        """Average the `estimates` of runs that differ only in seed and were evaluated on the same items."""
        first, seed_count = estimates[0], len(estimates)
        if seed_count == 1:
            return first
        values = np.array([estimate.value for estimate in estimates])
        resampled = np.stack([estimate.resampled_values for estimate in estimates])
        item_variance = (resampled - resampled.mean(1, keepdims=True)).var(0, ddof=1).mean()
        return replace(
            first,
            value=float(values.mean()),
            resampled_values=resampled.mean(0),
            seed_variances=((values.var(ddof=1) / seed_count, seed_count),),
            shared_variance=item_variance / seed_count,
        )

    def __sub__(self, other: Self) -> "Estimate":
        """Return the difference, paired by item. The seeds of the two sides count as independent."""
        return Estimate(
            self.value - other.value,
            self.resampled_values - other.resampled_values,
            self.item_count,
            self.seed_variances + other.seed_variances,
            self.shared_variance + other.shared_variance,
            (self.bounds[0] - other.bounds[1], self.bounds[1] - other.bounds[0]),
        )

    @property
    def interval(self) -> Interval | None:
        """The percentile margin and the seed margin, added in quadrature per side. None for a single item."""
        count = self.item_count
        if count < 2:
            return None
        # For a few dozen videos, the percentile interval is too narrow by the ratio of z to Student's t.
        correction = np.sqrt(count / (count - 1)) * _compute_t_quantile(count - 1) / NORMAL_QUANTILE
        tail_count = round(TAIL_PROBABILITY * RESAMPLE_COUNT)
        low, high = np.sort(self.resampled_values)[[tail_count - 1, -tail_count]] - self.value
        low_margin, high_margin = np.hypot(correction * np.maximum([-low, high], 0), self._seed_margin)
        return Interval(*np.clip([self.value - low_margin, self.value + high_margin], *self.bounds).tolist())

    @property
    def _seed_margin(self) -> float:
        """The half-width of the t interval over seeds, with Welch's degrees of freedom."""
        total = sum(variance for variance, _ in self.seed_variances)
        if total <= self.shared_variance:
            return 0
        degrees = total**2 / sum(variance**2 / (count - 1) for variance, count in self.seed_variances)
        return _compute_t_quantile(degrees) * np.sqrt(total - self.shared_variance)


def _compute_t_quantile(degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit  # imported late: `score --json` starts faster without it

    return stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY)


def compute_intervals(arrays: StoredArrays) -> dict[str, Interval]:
    """Return, by metric key, the interval of each ratio in one evaluation's `arrays` that has one."""
    intervals = {key: Estimate.from_ratio(ratio).interval for key, ratio in build_ratios(arrays).items()}
    return {key: interval for key, interval in intervals.items() if interval}
