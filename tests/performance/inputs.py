"""Generated inputs, which are as costly to decode and to evaluate as real ones."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from datamodules import IGNORE_INDEX
from datamodules.datasets.camvid import CLASSES
from datamodules.datasets.cityscapes import LABEL_IDS
from tests.support.datasets.segmentation import save_image

TRAIN_TO_LABEL_ID = np.array([*LABEL_IDS, *[0] * 237], np.uint8)


def generate_field(seed, size, channels=1, noise=0.002, blobs=(6, 8)):
    """Return smooth values in [0, 1] with Gaussian noise of standard deviation `noise`."""
    rng = np.random.default_rng(seed)
    field = cv2.resize(rng.random((*blobs, channels), np.float32), size[::-1], interpolation=cv2.INTER_CUBIC)
    return (field + noise * rng.standard_normal(field.shape, np.float32)).clip(0, 1)


def generate_image(seed, size):
    """As a PNG of 2048x1024 it has 2.6 MB, much like a frame of Cityscapes."""
    texture = generate_field(seed + 1, size, noise=0, blobs=(size[0] // 8, size[1] // 8))[..., None]
    return np.uint8(225 * generate_field(seed, size, 3, noise=0.004) + 30 * texture)


def generate_regions(seed, size, count, blobs=(6, 10)):
    """(H, W) uint8: each pixel goes to the strongest of `count` smooth fields."""
    field = torch.randn(1, count, *blobs, generator=torch.Generator().manual_seed(seed))
    coarse = F.interpolate(field, (size[0] // 8, size[1] // 8), mode="bicubic")
    return F.interpolate(coarse, size, mode="bilinear")[0].max(0).indices.byte().numpy()


def generate_label(seed, size, classes=19):
    """Return (H, W) class indices. One region has the ignore index."""
    ids = generate_regions(seed, size, classes + 1)
    return np.where(ids == classes, IGNORE_INDEX, ids)


def generate_logits(label, classes=19):
    """(N, classes, H / 8, W / 8), mostly right, as those of a network that is half trained."""
    one_hot = F.one_hot(label[:, 4::8, 4::8].long().clamp(max=classes), classes + 1)[..., :classes]
    blurred = F.avg_pool2d(one_hot.movedim(-1, 1).float(), 5, 1, 2).contiguous()
    return 8 * blurred + torch.randn_like(blurred)


def get_cityscapes_paths(split, index):
    """Return the image's and the label's path under `cityscapes`."""
    name = f"{split}/ulm/ulm_{index:06d}_000019"
    return f"leftImg8bit/{name}_leftImg8bit.png", f"gtFine/{name}_gtFine_labelIds.png"


def write_cityscapes_frame(data_directory, split, index, size=(1024, 2048)):
    image_path, label_path = (data_directory / "cityscapes" / x for x in get_cityscapes_paths(split, index))
    save_image(image_path, generate_image(index, size))
    save_image(label_path, TRAIN_TO_LABEL_ID[generate_label(index, size)])


def write_cityscapes(data_directory, frames=12):
    """In the official layout, with the list that PIDNet's authors read."""
    if not (list_path := data_directory / "cityscapes.lst").exists():
        for n in range(frames):
            write_cityscapes_frame(data_directory, "train", n)
        list_path.write_text("\n".join(" ".join(get_cityscapes_paths("train", n)) for n in range(frames)))
    return list_path


def write_camvid_frame(data_directory, name, seed, size=(720, 960)):
    colors = np.array([color for group in CLASSES.values() for color in group])
    save_image(data_directory / f"camvid/{name}.png", generate_image(seed, size))
    save_image(data_directory / f"camvid/{name}_L.png", colors[generate_regions(seed, size, len(colors))])


def write_camvid(data_directory, frames=12):
    """Write CamVid's color layout, with the list that PIDNet's authors read."""
    if not (list_path := data_directory / "camvid.lst").exists():
        for n in range(frames):
            write_camvid_frame(data_directory, f"0006R0_f{n:05d}", n)
        list_path.write_text("\n".join(f"0006R0_f{n:05d}.png 0006R0_f{n:05d}_L.png" for n in range(frames)))
    return list_path


def generate_object_masks(seed, size, objects, frames, speed=2):
    """Yield each frame's ground truth and prediction: moving shapes of about 1/12 of the frame."""
    rng, angles = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, 200)
    centers, speeds = rng.uniform(0.2, 0.8, (objects, 2)) * size[::-1], rng.normal(0, speed, (objects, 2))
    waves = np.sin(np.arange(2, 14)[:, None] * angles + rng.uniform(0, 7, (objects, 12, 1)))
    for n in range(frames):
        pair = np.zeros((2, *size), np.uint8)
        for index, wave in enumerate(waves):
            for mask, error in zip(pair, (0, 0.015), strict=True):
                radii = 0.22 * size[0] * (1 + (0.2 / np.arange(1, 13) + rng.normal(0, error, 12)) @ wave)
                outline = radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
                cv2.fillPoly(mask, [np.int32(centers[index] + n * speeds[index] + outline)], index + 1)
        yield tuple(pair)
