"""Reading depth maps, and detecting a wrong unit."""

from pathlib import Path

import numpy as np

from datamodules.errors import DataError

from .images import open_image, read_array
from .memoization import memoize_decoder

PLAUSIBLE_MEDIAN_METERS = (0.02, 300.0)
"""The range of a depth map's median that is accepted by default, from a tabletop to a highway scene."""


@memoize_decoder
def read_depth(path: Path) -> np.ndarray:
    """Return (H, W) depth in the dtype and unit of `path`: a 16-bit or float image, or a `.npy` file."""
    if path.suffix.lower() == ".npy":
        stored = read_array(path)
    else:
        with open_image(path) as image:
            stored = np.asarray(image)
    if stored.ndim != 2 or stored.itemsize == 1:
        raise DataError(
            f"{path}: has 8 bits per value, or color channels, so it is not metric depth. It was probably "
            "normalized to its own range, or is HHA. Meters cannot be recovered: use the 16-bit file.",
            "non-metric-depth",
        )
    return stored


def convert_to_meters(stored: np.ndarray, units_per_meter: float) -> np.ndarray:
    """Return `stored` divided by `units_per_meter`, as float32."""
    return np.divide(stored, units_per_meter, dtype=np.float32)


def validate_depth(
    meters: np.ndarray, source: object, median_range: tuple[float, float] = PLAUSIBLE_MEDIAN_METERS
) -> np.ndarray:
    """Zero the negative and non-finite `meters` of `source`, and reject a median outside `median_range`."""
    if not 0 <= meters.min() <= meters.max() < np.inf:
        meters = np.where((meters > 0) & (meters < np.inf), meters, np.float32(0))
    median = compute_valid_median(subsample_pixels(meters))
    if median and not median_range[0] <= median <= median_range[1]:
        cause = "a smaller unit, such as millimeters read as meters"
        if median < median_range[0]:
            cause = "a larger unit, such as meters or centimeters read as millimeters, or 8-bit values"
        raise DataError(
            f"{source}: its median depth would be {median:,.4g} m. That indicates {cause}.", "depth-unit"
        )
    return meters


def compute_valid_median(depths: np.ndarray) -> float:
    """Return the median of the positive `depths`, or 0 if there are none."""
    valid = depths[depths > 0]
    return float(np.partition(valid, valid.size // 2)[valid.size // 2]) if valid.size else 0


def subsample_pixels(pixels: np.ndarray) -> np.ndarray:
    """Return a strided view of a few thousand of the (H, W) `pixels`, enough to detect a unit."""
    stride = 1 + min(pixels.shape) // 40
    return pixels[::stride, ::stride]
