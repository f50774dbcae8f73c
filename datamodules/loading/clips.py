"""Training clips: a reference frame from anywhere in a video, and two consecutive annotated frames."""

import cv2
import numpy as np

from datamodules.contract import IGNORE_INDEX, OBJECTS_FIELD, find_nonzero_ids
from datamodules.datasets.base import check_same_size
from datamodules.datasets.video import Video, VideoDataset

from .transforms import Augmentation, CropWindow

CELL_SIZE = 4
MIN_CELL_COUNT = 10
"""A reference is sampled again if its background or an object covers fewer cells of CELL_SIZE² pixels."""
MAX_REFERENCE_ATTEMPTS = 20


def sample_clip(
    dataset: VideoDataset, video: Video, augmentation: Augmentation, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return a random clip of `video`: `image` (3, H, W, 3), `given` (2, H, W) and `objects` (H, W).

    The consecutive frames share one transform. Objects that the reference lacks become background.
    """
    annotated = list(video.annotated)
    reference, reference_seed = _sample_reference(dataset, video, augmentation, rng)
    index, shared_seed = rng.integers([max(1, len(annotated) - 1), 1 << 32]).tolist()
    previous, current = annotated[index], annotated[min(index + 1, len(annotated) - 1)]
    frames = [dataset.read_frame(video, name) for name in (reference, previous, current)]
    check_same_size(f"{dataset.name}: {video.id}/{current}", frames[2]["image"], previous, frames[1]["image"])
    crops = [
        augmentation.augment_sample(frame, np.random.default_rng(seed))
        for frame, seed in zip(frames, (reference_seed, shared_seed, shared_seed), strict=True)
    ]
    reference_ids = find_nonzero_ids(crops[0]["objects"])
    id_table = np.zeros(IGNORE_INDEX + 1, np.uint8)
    id_table[reference_ids] = range(1, len(reference_ids) + 1)
    id_table[IGNORE_INDEX] = IGNORE_INDEX
    masks = np.stack([cv2.LUT(crop["objects"], id_table) for crop in crops])
    return {"image": np.stack([crop["image"] for crop in crops]), "given": masks[:2], "objects": masks[2]}


def _sample_reference(
    dataset: VideoDataset, video: Video, augmentation: Augmentation, rng: np.random.Generator
) -> tuple[str, int]:
    """Return a frame name and its augmentation seed: the first attempt with MIN_CELL_COUNT, or the best."""
    annotated = list(video.annotated)
    attempts = []
    for _ in range(MAX_REFERENCE_ATTEMPTS):
        frame = annotated[rng.integers(len(annotated))]
        seed = int(rng.integers(1 << 32))
        mask = dataset.read_mask(video, frame)
        window = CropWindow.from_rng(augmentation, mask.shape, np.random.default_rng(seed))
        crop = window.pad_and_flip(window.resample_crop(mask, OBJECTS_FIELD), OBJECTS_FIELD)
        cell_centers = crop[CELL_SIZE // 2 :: CELL_SIZE, CELL_SIZE // 2 :: CELL_SIZE]
        cell_counts = np.bincount(cell_centers.ravel(), minlength=IGNORE_INDEX + 1)
        object_ids = [object_id for object_id in find_nonzero_ids(crop) if object_id != IGNORE_INDEX]
        smallest_count = cell_counts[[0, *object_ids]].min() if object_ids else -1
        attempts.append((smallest_count, frame, seed))
        if smallest_count >= MIN_CELL_COUNT:
            break
    return max(attempts)[1:]
