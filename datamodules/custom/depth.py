"""Infers the unit, the range and the statistics of a user's depth maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from datamodules.contract import InputError
from datamodules.errors import DataError, get_error_code
from datamodules.io.depth_maps import convert_to_meters, read_depth, validate_depth

if TYPE_CHECKING:
    from .config import DatasetConfig

COMMON_UNITS = {1000: "millimeters", 256: "KITTI", 100: "centimeters", 5000: "TUM", 1: "meters"}
DEPTH_CAP_STEPS = (1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15)


def read_stored_depth(path: Path) -> np.ndarray:
    """Return (H, W) depth in the file's units. Sensors mark missing depth with 0 or 65,535; both become 0."""
    stored = read_depth(path)
    if stored.dtype == np.uint16 and stored.max() == 0xFFFF:
        return np.where(stored == 0xFFFF, np.uint16(0), stored)
    return stored


@dataclass(frozen=True)
class Scale:
    """The encoding of depth maps. Its `repr` enters data fingerprints, so do not rename it or a field."""

    units_per_metre: float
    are_floats: bool

    def convert_to_meters(self, stored: np.ndarray, path: Path) -> np.ndarray:
        """Return `stored`, which was read from `path`, as validated float32 meters."""
        if (stored.dtype.kind == "f") != self.are_floats:
            actual, expected = ("integers", "floats") if self.are_floats else ("floats", "integers")
            message = f"{path}: contains {actual}, but most depth maps contain {expected}. Use one format."
            raise DataError(message, "mixed-depth-dtypes")
        try:
            return validate_depth(convert_to_meters(stored, self.units_per_metre), path)
        except InputError as error:
            message = f"{error} Fix the file, or units_per_metre in dataset.yaml."
            raise DataError(message, get_error_code(error)) from error


class DepthStatistics:
    """The `scale`, and the `cap`, `mean` and `std` in meters, of subsampled training maps in stored units.

    If the unit is a guess, `ambiguity` says so, and `draft` has the `dataset.yaml` lines that confirm it.
    """

    def __init__(self, grids: Sequence[np.ndarray], config: DatasetConfig) -> None:
        self.ambiguity = ""
        self.draft: list[str] = []
        are_floats = 2 * sum(grid.dtype.kind == "f" for grid in grids) > len(grids)
        valid_values = [grid[(grid > 0) & np.isfinite(grid)].astype(np.float64) for grid in grids]
        if not any(values.size for values in valid_values):
            raise InputError(f"{config.path.parent}: no training depth map contains a valid depth.")
        stored = np.concatenate(valid_values)
        median = float(np.median(stored))
        units = config.units_per_metre or (1 if are_floats and median < 100 else None)
        if units is None:
            units = next((candidate for candidate in COMMON_UNITS if median / candidate >= 0.3), 1)
            self.ambiguity = f"The unit of the depth maps is unknown. Their median is {median:,.6g}."
            choices = ", ".join(f"{number} for {name}" for number, name in COMMON_UNITS.items())
            self.draft = [f"units_per_metre: {units}  # makes that {median / units:.3g} m", f"# {choices}"]
        self.scale = Scale(units, are_floats)
        meters = stored[stored < 100 * median] / units
        self.cap = float(config.max_depth or _round_up(float(np.quantile(meters, 0.999))))
        in_range = meters[meters < self.cap]
        if not in_range.size:
            raise InputError(f"{config.path}: no depth is below max_depth (median: {median / units:.3g} m).")
        self.mean = float(in_range.mean())
        self.std = float(in_range.std()) or 1.0

    def __str__(self) -> str:
        units = self.scale.units_per_metre
        return f"Depth: units_per_metre={units:g}, mean {self.mean:.3g} m, max_depth={self.cap:g} m."


def _round_up(meters: float) -> float:
    power = 10.0 ** math.floor(math.log10(meters))
    return round(next(step * power for step in DEPTH_CAP_STEPS if step * power > meters), 9)
