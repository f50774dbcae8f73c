"""Finds the same image in two splits, even if it was renamed, resized or re-encoded."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import cv2
import numpy as np

COARSE_SIZE = 8
SEARCH_BATCH_SIZE = 256
MAX_BRIGHTNESS_DIFFERENCE = 3.5


def find_near_duplicates(
    thumbnails: Sequence[np.ndarray], splits: Sequence[str]
) -> Iterator[tuple[int, int]]:
    """Yield index pairs: an (S, S, 3) uint8 thumbnail, and its near duplicate in an earlier split."""
    split_indices = [np.flatnonzero(np.array(splits) == split) for split in dict.fromkeys(splits)]
    size = COARSE_SIZE, COARSE_SIZE
    resized = np.array([cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in thumbnails])
    vectors = resized.reshape(len(thumbnails), COARSE_SIZE**2, 3).mean(2, np.float32) - 128
    for earlier, later in combinations(split_indices, 2):
        references = vectors[earlier]
        squared_norms = np.square(references).sum(1)
        for batch in np.array_split(later, -(-len(later) // SEARCH_BATCH_SIZE)):
            nearest = earlier[(squared_norms - 2 * vectors[batch] @ references.T).argmin(1)]
            is_close = np.abs(vectors[batch] - vectors[nearest]).max(1) <= MAX_BRIGHTNESS_DIFFERENCE + 1
            pairs = zip(batch[is_close].tolist(), nearest[is_close].tolist(), strict=True)
            yield from ((i, j) for i, j in pairs if _is_near_duplicate(thumbnails[i], thumbnails[j]))


def _is_near_duplicate(first: np.ndarray, second: np.ndarray) -> bool:
    """Re-encoding changes brightness by up to 3 levels, and color by more. Adjacent frames differ by 10."""
    difference = cv2.blur(first.astype(np.float32) - second, (2, 2))
    brightness = np.abs(difference.mean(2))
    is_close = brightness.max() <= MAX_BRIGHTNESS_DIFFERENCE and np.abs(difference).max() <= 24
    return is_close and brightness.mean() <= min(0.7, 0.12 * first.mean(2).std())
