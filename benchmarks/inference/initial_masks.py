"""Reading the masks that specify the objects a video model tracks."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from datamodules.contract import IGNORE_INDEX, InputError, find_nonzero_ids
from datamodules.custom.masks import RunLengthMask
from datamodules.io.object_masks import OBJECT_ID_ENCODING, is_binary_video, read_object_mask


def read_initial_mask(path: Path) -> np.ndarray:
    """Return (H, W) uint8 object ids from a file of ids, white on black, or one color per object on black."""
    mask = RunLengthMask.from_file(path, None)
    mask.histogram.check_hard_edges()
    values = mask.histogram.stored
    foreground = [value for value in values if value]
    if any(isinstance(value, tuple) and value not in OBJECT_ID_ENCODING.colors for value in foreground):
        if len(foreground) >= IGNORE_INDEX or 0 not in values:
            raise InputError(f"{path}: expected a black background and at most {IGNORE_INDEX - 1} colors.")
        ids = mask.decode_label(np.array([1 + foreground.index(v) if v else 0 for v in values], np.uint8))
    else:
        ids = read_object_mask(path, is_binary_video([path]))
    if not set(find_nonzero_ids(ids)) - {IGNORE_INDEX}:
        raise InputError(f"{path}: contains no object to track.")
    return ids


def select_first_appearances(masks: Mapping[int, Path]) -> Mapping[int, np.ndarray | Path]:
    """Keep each object only in the first of `masks`, by frame index, so that ground truth cannot leak."""
    if len(masks) == 1:
        return masks
    is_binary = is_binary_video(masks.values())
    known_ids, initial_masks = {IGNORE_INDEX}, {}
    for frame_index, path in sorted(masks.items()):
        ids = read_object_mask(path, is_binary)
        if new_ids := set(find_nonzero_ids(ids)) - known_ids:
            initial_masks[frame_index] = ids * np.isin(ids, [*new_ids, IGNORE_INDEX])
            known_ids |= new_ids
    if not initial_masks:
        raise InputError(f"{path.parent}: no mask contains an object to track.")
    return initial_masks
