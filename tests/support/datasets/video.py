"""Writes tiny video datasets in their real layouts, and implements J and F for reference."""

import json
import math
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import binary_dilation

from tests.support.datasets.segmentation import save_image

SIZE = (48, 64)


def write_palette_mask(path, ids):
    """Write `ids` as a PNG with a random palette."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(np.array(ids, np.uint8))
    image.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
    image.save(path)
    return path


def write_video(directory, masks, write=write_palette_mask):
    for n, mask in enumerate(masks):
        write(Path(directory) / f"{n:05d}.png", mask)


def create_moving_mask(ids, frame, size=SIZE):
    """Return up to two stacked 16x20 blocks with `ids`, which move right with `frame`. Id 0 omits a block."""
    mask = np.zeros(size, np.uint8)
    for row, object_id in enumerate(ids):
        left = 4 + 2 * frame % (size[1] - 28)
        mask[4 + 22 * row : 20 + 22 * row, left : left + 20] = object_id
    return mask


def write_image_from_mask(path, mask):
    return save_image(path, np.stack([mask * 97, mask * 53, 255 - mask * 29], -1), quality=95)


def _write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def write_davis2016(root, frames=4, size=SIZE):
    for split, videos in {"train": ["bear", "boat", "bus"], "val": ["camel", "cows"]}.items():
        names = [f"480p/{video}/{n:05d}" for video in videos for n in range(frames)]
        _write_lines(
            root / f"ImageSets/480p/{split}.txt",
            (f"/JPEGImages/{n}.jpg /Annotations/{n}.png " for n in names),
        )
        for name in names:
            mask = create_moving_mask([255], int(name[-5:]), size)
            write_image_from_mask(root / f"JPEGImages/{name}.jpg", mask)
            with_alpha = np.stack([mask, np.full_like(mask, 255)], -1)
            save_image(root / f"Annotations/{name}.png", with_alpha if name == "480p/bear/00001" else mask)
    return root


def write_davis2017(root, test_dev=None):
    """`test-dev` is a separate download, which is written to `test_dev` if that is set."""
    splits = {"train": ["bear", "boat", "bus"], "val": ["camel", "judo"], "test-dev": ["aerobatics"]}
    for split, videos in splits.items():
        base = test_dev or root if split == "test-dev" else root
        _write_lines(base / f"ImageSets/2017/{split}.txt", videos)
        for video_index, video in enumerate(videos):
            for n in range(4):
                mask = create_moving_mask([1, 2], n, (48, 64 + 6 * video_index))
                write_image_from_mask(base / f"JPEGImages/480p/{video}/{n:05d}.jpg", mask)
                mask[-2:, :9] = 255
                if split != "test-dev" or n == 0:
                    write_palette_mask(base / f"Annotations/480p/{video}/{n:05d}.png", mask)
    _write_lines(root / "ImageSets/2016/val.txt", ["camel"])
    return root


def write_youtube_vos(root, has_ground_truth=False, frame_stride=5):
    """Object 1 appears in frame 5 and object 5 in frame 15. In `valid`, object 5 has an unseen category."""
    for split, videos in {
        "train": ["003234408d", "0043f083b5", "0044fa5fba"],
        "valid": ["0062f687f1"],
    }.items():
        objects = {
            "1": {"category": "dog", "frames": ["00005", "00010", "00015", "00020", "00025"]},
            "5": {"category": "cat" if split == "train" else "yak", "frames": ["00015", "00020", "00025"]},
        }
        _write_lines(
            root / split / "meta.json", [json.dumps({"videos": {v: {"objects": objects} for v in videos}})]
        )
        for video in videos:
            for n in range(0, 26, frame_stride):
                mask = create_moving_mask([n >= 5, 5 * (n >= 15)], n // 5)
                write_image_from_mask(root / split / f"JPEGImages/{video}/{n:05d}.jpg", mask)
                path = root / split / f"Annotations/{video}/{n:05d}.png"
                if n in range(5, 26, 5) and (split == "train" or has_ground_truth):
                    write_palette_mask(path, mask)
                elif n in (5, 15):
                    write_palette_mask(path, mask * (mask == (1 if n == 5 else 5)))
    return root


def write_valid_all_frames(parent):
    """Write the all-frames archive of `write_youtube_vos`'s `valid` split in `parent`. It has images only."""
    directory = parent / "valid_all_frames/JPEGImages/0062f687f1"
    for index in range(28):
        write_image_from_mask(
            directory / f"{index:05d}.jpg", create_moving_mask([index >= 5, 5 * (index >= 15)], index // 5)
        )
    return directory


def _compute_boundary(mask):
    boundary = np.zeros_like(mask)
    boundary[:, :-1] |= mask[:, :-1] != mask[:, 1:]
    boundary[:-1] |= mask[:-1] != mask[1:]
    boundary[:-1, :-1] |= mask[:-1, :-1] != mask[1:, 1:]
    return boundary


def compute_reference_j_and_f(target, prediction):
    """Return J and F of two boolean (H, W) masks, directly from their definitions."""
    union = (target | prediction).sum()
    j = (target & prediction).sum() / union if union else 1
    target_boundary, predicted_boundary = _compute_boundary(target), _compute_boundary(prediction)
    if not (target_boundary.any() and predicted_boundary.any()):
        return j, float(target_boundary.any() == predicted_boundary.any())
    radius = math.ceil(0.008 * np.linalg.norm(target.shape))
    disk = (np.mgrid[-radius : radius + 1, -radius : radius + 1] ** 2).sum(0) <= radius**2
    precision = binary_dilation(target_boundary, disk)[predicted_boundary].mean()
    recall = binary_dilation(predicted_boundary, disk)[target_boundary].mean()
    return j, 2 * precision * recall / (precision + recall) if precision + recall else 0


def compute_reference_metrics(videos):
    """Return the metrics by DAVIS's rules. Each of `videos` is (target masks, predicted masks)."""
    rows = []
    for targets, predictions in videos:
        for object_id in set(np.unique(targets)) - {0, 255}:
            first_index = next(index for index, target in enumerate(targets) if object_id in target)
            pairs = list(zip(targets, predictions, strict=True))[first_index + 1 : -1]
            per_frame = [
                compute_reference_j_and_f(target == object_id, mask == object_id) for target, mask in pairs
            ]
            row = {}
            for name, values in zip("jf", np.transpose(per_frame), strict=False):
                edges = [math.floor(quarter * (len(values) - 1) / 4 + 0.5) for quarter in range(5)]
                decay = values[: edges[1] + 1].mean() - values[edges[3] :].mean()
                row |= {name: values.mean(), f"{name}_recall": (values > 0.5).mean(), f"{name}_decay": decay}
            rows += [row] if row else []
    means = {name: 100 * np.mean([row[name] for row in rows]) for name in rows[0]}
    return means | {"jf": (means["j"] + means["f"]) / 2}
