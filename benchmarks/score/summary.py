"""The return value of every task's scoring function."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class ScoreSummary(NamedTuple):
    """`metrics` and `breakdown` are as in `result.json`, and `statistics` as in `stats.npz`."""

    metrics: dict[str, float]
    breakdown: dict[str, dict[str, float]]
    statistics: Mapping[str, np.ndarray]
    scope: str
    """What was evaluated, such as `654 images`."""
