"""Writes tiny custom datasets in common layouts, by default into the directory `own`."""

import json
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

from datamodules import InputError, own_folder
from tests.support.datasets.segmentation import create_stripes, get_stripe_values, save_image
from tests.support.datasets.video import create_moving_mask, write_palette_mask

IMAGE_NAMES = [f"p{n}" for n in range(12)]
IMAGE_SIZE = (24, 32)


def write_unique_image(path, size=IMAGE_SIZE):
    """Write a smooth image that is seeded by `path`, so that no two are near duplicates."""
    rng = np.random.default_rng(list(str(path).encode(errors="surrogateescape")))
    rows, columns = np.meshgrid(*(np.linspace(0, 6, side) for side in size), indexing="ij")
    waves = [np.sin(a * rows + b * columns + c) for a, b, c in rng.uniform(-1.5, 1.5, (3, 3))]
    return save_image(path, 128 + 120 * np.stack(waves, -1))


def write_custom_dataset(
    values=(0, 255),
    image="images/{}.jpg",
    mask="masks/{}.png",
    names=IMAGE_NAMES,
    root="own",
    size=IMAGE_SIZE,
):
    for name in names:
        write_unique_image(Path(root, image.format(name)), size)
        if values is not None:
            save_image(Path(root, mask.format(name)), create_stripes(values, size))
    return Path(root)


def write_depth_maps(
    values=(1000, 2000, 3000), path="depth/{}.png", names=IMAGE_NAMES, dtype=np.uint16, size=IMAGE_SIZE
):
    for name in names:
        save_image(Path("own", path.format(name)), create_stripes(values, size), dtype)


def write_dataset_config(text):
    Path("own/dataset.yaml").write_text(text)


def open_custom_dataset():
    return own_folder("own")


def get_split_ids(dataset):
    return {
        split: [item.id for item in dataset.items(split)]
        for split in dataset.official_counts
        if dataset.has_split(split)
    }


def read_first_sample(dataset, field):
    return dataset.read(dataset.items("train")[0], [field])[field]


def read_stripe_classes(stripe_count):
    """Return the class index of each stripe in the first training label."""
    return get_stripe_values(read_first_sample(open_custom_dataset(), "label"), stripe_count)


def accept_config_draft(message):
    """Expect an error that matches `message`, and save the `dataset.yaml` that it proposes."""
    with pytest.raises(InputError, match=message) as error:
        open_custom_dataset()
    write_dataset_config(str(error.value).rpartition("dataset.yaml:")[2])


def compute_expected_splits(names):
    """Reference for the hash split: of ten buckets, seven are train, one is val and two are test."""
    buckets = {name: int(sha256(name.encode()).hexdigest(), 16) % 10 for name in names}
    ranges = {"train": range(7), "val": [7], "test": [8, 9]}
    return {split: sorted(n for n in names if buckets[n] in indices) for split, indices in ranges.items()}


def write_coco_file(path, files, categories, annotations):
    """Write a COCO file in which each of `files` has the same `annotations`."""
    images = [
        {"id": n, "file_name": file, "height": IMAGE_SIZE[0], "width": IMAGE_SIZE[1]}
        for n, file in enumerate(files)
    ]
    records = [{"image_id": image["id"], **annotation} for image in images for annotation in annotations]
    path = Path("own", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"images": images, "annotations": records, "categories": categories}))
    return path


def write_custom_videos(
    names, frames=4, subdirectory="", ids=(1, 2), write_mask=write_palette_mask, mask_stride=1
):
    for name in names:
        for n in range(frames):
            write_unique_image(f"own/JPEGImages/{subdirectory}{name}/{n:05d}.jpg", (48, 64))
            if n % mask_stride == 0:
                write_mask(f"own/Annotations/{subdirectory}{name}/{n:05d}.png", create_moving_mask(ids, n))
    return Path("own")
