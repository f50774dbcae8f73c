"""MATLAB files: older versions through SciPy, and version 7.3, which is HDF5, one frame at a time.

Both libraries are imported lazily, because they are slow to import and few datasets need them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from datamodules.errors import DataError

from .memoization import memoize_decoder


def read_variable(path: Path, name: str, **options: Any) -> Any:
    """Return the variable `name` of a file before version 7.3. `options` go to `scipy.io.loadmat`."""
    from scipy.io import loadmat

    try:
        return loadmat(path, variable_names=[name], **options)[name]
    except Exception as error:  # SciPy and zlib raise many exception types for a corrupt file
        raise DataError(f"{path}: not a MATLAB file with a {name} ({error!r}).", "unreadable-file") from error


@contextmanager
def _open_variable(path: Path, key: str) -> Iterator[Any]:
    """No handle outlives a read, so workers share none. Read-only network file systems reject locks."""
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file[key]
    except (OSError, KeyError, IndexError, ValueError, cv2.error) as error:
        message = f"{path}: cannot be read as a MATLAB 7.3 file with '{key}' ({error})."
        raise DataError(f"{message} Is the download complete?", "unreadable-file") from error


def count_slices(path: Path, key: str) -> int:
    """Return the frame count of the variable `key` in a version 7.3 file."""
    with _open_variable(path, key) as variable:
        return len(variable)


@dataclass(frozen=True)
class MatlabSlice:
    """Frame `index` of the variable `key` in a version 7.3 file, which holds frames or references to them."""

    path: Path
    key: str
    index: int

    def __str__(self) -> str:
        return f"{self.path} ({self.key} of frame {self.index + 1})"

    @memoize_decoder
    def read_array(self) -> np.ndarray:
        """Return the frame as (H, W) or (H, W, 3). MATLAB stores the axes in reverse order."""
        with _open_variable(self.path, self.key) as variable:
            stored = variable[self.index]
            if stored.dtype == object:
                stored = variable.file[stored.item()][()]
            if stored.ndim == 2:  # OpenCV transposes eight times faster than NumPy
                return cv2.transpose(stored)
            return cv2.merge([cv2.transpose(channel) for channel in stored])
