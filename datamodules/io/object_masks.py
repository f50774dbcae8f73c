"""Reading the object masks of a video, and listing its frames."""

import re
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from datamodules.contract import IGNORE_INDEX, find_nonzero_ids, format_list
from datamodules.errors import FAIL_FAST, DataError, ErrorCollector

from .files import index_by_name, walk_files
from .label_maps import LabelEncoding, has_palette
from .memoization import memoize_decoder
from .palette import create_voc_palette

PALETTE = create_voc_palette(IGNORE_INDEX + 1)
OBJECT_ID_ENCODING = LabelEncoding.from_colors(PALETTE)


@memoize_decoder
def read_object_mask(path: Path, is_binary: bool = False) -> np.ndarray:
    """Return (H, W) uint8 object ids or IGNORE_INDEX. With `is_binary`, both 255 and 1 mean object 1."""
    stored = OBJECT_ID_ENCODING.read_stored_ids(path)
    mask = stored if stored.dtype == np.uint8 else OBJECT_ID_ENCODING.map_to_classes(stored, path)
    ids = find_nonzero_ids(mask)
    if has_soft_edges(mask, ids) and not has_palette(path):
        raise DataError(
            f"{path}: contains the values {format_list([0, *ids], 8)}, which indicate soft edges, not ids. "
            "Was it resized with interpolation? Threshold it, or save the ids as a palette PNG.",
            "soft-mask",
        )
    if is_binary and not {1, IGNORE_INDEX}.issuperset(ids):
        message = f"{path}: contains the ids {format_list(ids, 8)}, but its video has one object, marked 255."
        raise DataError(message, "unknown-id")
    return (mask != 0).view(np.uint8) if is_binary and IGNORE_INDEX in ids else mask


def has_soft_edges(mask: np.ndarray, ids: list[int]) -> bool:
    """Return whether `mask`, with nonzero `ids`, has 255 and light grays that are many or only thin lines."""
    if len(ids) < 2 or ids[-1] != IGNORE_INDEX or ids[-2] <= IGNORE_INDEX // 2:
        return False
    is_interior = cv2.erode(mask, None) == cv2.dilate(mask, None)  # type: ignore[call-overload]
    return len(ids) > 32 or not (is_interior & (mask > 0) & (mask < IGNORE_INDEX)).any()


def is_binary_video(mask_paths: Iterable[Path]) -> bool:
    """Return whether 255 is the only id in the first nonempty of `mask_paths`, and so is an object."""
    ids_by_frame = (find_nonzero_ids(read_object_mask(path)) for path in mask_paths)
    return next(filter(None, ids_by_frame), None) == [IGNORE_INDEX]


def index_frames(directory: Path, errors: ErrorCollector = FAIL_FAST) -> dict[str, Path]:
    """Return the image files under `directory`, keyed by stem in the order of `sort_frame_names`."""
    files = index_by_name(walk_files(directory), lambda path: path.stem, errors)
    return {frame: files[frame] for frame in sort_frame_names(files)}


def sort_frame_names(frames: Iterable[str]) -> list[str]:
    """Return `frames` in natural order: numbers compare by value, with or without zero padding."""
    return sorted(frames, key=lambda frame: re.sub(r"\d+", lambda number: number[0].zfill(20), frame))
