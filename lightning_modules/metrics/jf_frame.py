"""Region similarity J and contour accuracy F of one frame, as DAVIS defines them.

Masks are packed into 64-bit words. A boundary is then a few XORs, dilation by a disk is shifts and ORs, and
an area is a bit count.
"""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from datamodules.contract import IGNORE_INDEX, find_nonzero_ids

BOUNDARY_TOLERANCE = 0.008
"""The maximum distance between matching boundary pixels, as a fraction of the frame's diagonal."""


class FrameComparison(NamedTuple):
    """`scores` has (J, F) in 0..1 for each object id in either mask. An object in neither scores (1, 1)."""

    target_ids: list[int]
    predicted_ids: list[int]
    scores: dict[int, tuple[float, float]]


def compare_masks(target: np.ndarray, prediction: np.ndarray) -> FrameComparison:
    """Compare two (H, W) uint8 masks of object ids. IGNORE_INDEX counts as background."""
    radius = math.ceil(BOUNDARY_TOLERANCE * math.sqrt(target.shape[0] ** 2 + target.shape[1] ** 2))
    pair = _crop_to_foreground(target, prediction)
    target_ids, predicted_ids = map(find_nonzero_ids, pair)
    object_ids = sorted({*target_ids, *predicted_ids} - {IGNORE_INDEX})
    scores = {}
    for object_id in object_ids:
        masks = pair == object_id
        if len(object_ids) > 1:
            masks = _crop_to_foreground(*masks.view(np.uint8))
        scores[object_id] = _compute_j_and_f(masks, radius)
    return FrameComparison(target_ids, predicted_ids, scores)


def _crop_to_foreground(target: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """Return (2, h, w): the bounding box of both masks, with a one-pixel margin for the boundaries."""
    left, top, width, height = cv2.boundingRect(target | prediction)
    window = np.s_[max(0, top - 1) : top + height + 1, max(0, left - 1) : left + width + 1]
    return np.stack([target[window], prediction[window]])


def _compute_j_and_f(masks: np.ndarray, radius: int) -> tuple[float, float]:
    regions = _pack_bits(masks, radius)
    j = _count_bits(regions[0] & regions[1]) / _count_bits(regions[0] | regions[1])
    contours = _find_contours(regions, *masks.shape[1:])
    lengths = _count_bits(contours)
    match_counts = _count_bits(contours & _dilate_contours(contours, radius)[::-1])
    if not all(match_counts):
        return j, float(not any(lengths))
    recall, precision = (count / length for count, length in zip(match_counts, lengths, strict=True))
    return j, 2 * precision * recall / (precision + recall)


def _pack_bits(masks: np.ndarray, margin: int) -> np.ndarray:
    """Return (2, rows, words) uint64, with the first pixel in the lowest bit.

    `margin` zeros follow each row and each mask, so that the array can be shifted as one flat sequence.
    """
    height, width = masks.shape[1:]
    packed = np.zeros((2, height + margin, 8 * math.ceil((width + margin) / 64)), np.uint8)
    packed[:, :height, : math.ceil(width / 8)] = np.packbits(masks, -1, "little")
    return packed.view("<u8")


def _find_contours(regions: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the pixels that differ from their right, lower or lower right neighbor, where that exists."""
    has_right = np.packbits(np.arange(64 * regions.shape[-1]) < width - 1, bitorder="little").view("<u8")
    words = regions.ravel()
    right = words >> 1
    right[:-1] |= words[1:] << 63
    contours = (regions ^ right.reshape(regions.shape)) & has_right
    upper, lower = np.s_[:, : height - 1], np.s_[:, 1:height]
    contours[upper] |= contours[lower] | (regions[upper] ^ regions[lower])
    return contours


def _dilate_contours(contours: np.ndarray, radius: int) -> np.ndarray:
    """Dilate by a disk, as a union of horizontal dilations that widen from its top row to its center row."""
    row_dilated = contours.ravel()
    half_width = 0
    dilated = np.zeros_like(row_dilated)
    for row_offset in range(radius, -1, -1):
        while shift := min(math.isqrt(radius**2 - row_offset**2) - half_width, half_width + 1, 63):
            wider: np.ndarray = row_dilated | row_dilated << shift | row_dilated >> shift
            wider[1:] |= row_dilated[:-1] >> 64 - shift
            wider[:-1] |= row_dilated[1:] << 64 - shift
            row_dilated = wider
            half_width += shift
        offset = row_offset * contours.shape[-1]
        dilated[offset:] |= row_dilated[: len(dilated) - offset]
        dilated[: len(dilated) - offset] |= row_dilated[offset:]
    return dilated.reshape(contours.shape)


def _count_bits(words: np.ndarray) -> Any:
    """Return the number of set bits in one mask (rows, words), or a list of them for a stack of masks."""
    return np.bitwise_count(words).sum((-2, -1)).tolist()
