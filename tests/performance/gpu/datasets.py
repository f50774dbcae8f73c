"""Generated datasets in the official layouts. Each function lists independent tasks that write its files."""

import json
import os
from functools import partial

import cv2
import numpy as np
import torch
from scipy.io import savemat

from datamodules.datasets.pascal_context import CLASSES as PASCAL_CLASSES
from tests.performance import inputs, pidnet
from tests.performance.benchmark import PROCESSES
from tests.support.datasets.rgbd import write_nyu_official
from tests.support.datasets.segmentation import save_image
from tests.support.datasets.video import write_palette_mask

OBJECT_COUNT = 2
"""In every crop of every video, so that FEELVOS compiles one shape."""
USER_CLASS_COUNT = 150


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def list_cityscapes_tasks(root, divisor):
    size, frames = (1024 // divisor, 2048 // divisor), range(96 // divisor)
    write_lines(root / "cityscapes.lst", (" ".join(inputs.get_cityscapes_paths("train", n)) for n in frames))
    splits = [("train", n) for n in frames] + [("val", 1000)]
    return [partial(inputs.write_cityscapes_frame, root, split, n, size) for split, n in splits]


def write_cityscapes_copies(root, indices, size):
    """Write the validation frames `indices` with equal content, which saves encoding them."""
    inputs.write_cityscapes_frame(root, "val", indices[0], size)
    sources, *copies = (inputs.get_cityscapes_paths("val", n) for n in indices)
    for destinations in copies:
        for source, destination in zip(sources, destinations, strict=True):
            (root / "cityscapes" / destination).write_bytes((root / "cityscapes" / source).read_bytes())


def write_pidnet_weights(path):
    torch.save(pidnet.build_model().state_dict(), path)


def list_evaluation_tasks(root, divisor):
    size, frames = (1024 // divisor, 2048 // divisor), range(500 // divisor**2)
    tasks = [partial(write_cityscapes_copies, root, frames[n::32], size) for n in frames[:32]]
    return [partial(write_pidnet_weights, root / "pidnet-s.pt"), *tasks]


def list_camvid_tasks(root, divisor):
    names = [f"0006R0_f{n:05d}" for n in range(96 // divisor)] + ["0016E5_07959", "Seq05VD_f00000"]
    size = 720 // divisor, 960 // divisor
    return [partial(inputs.write_camvid_frame, root, name, n, size) for n, name in enumerate(names)]


def write_pascal_frame(root, seed, size):
    save_image(root / f"VOCdevkit/VOC2010/JPEGImages/2008_{seed:06d}.jpg", inputs.generate_image(seed, size))
    ids = np.random.default_rng(seed).choice(list(PASCAL_CLASSES), 8).astype(np.uint16)
    label = {"LabelMap": ids[inputs.generate_regions(seed, size, 8)]}
    savemat(root / f"trainval/2008_{seed:06d}.mat", label, do_compression=True)


def list_pascal_tasks(root, divisor):
    root, frames = root / "pascal-context", range(96 // divisor)
    (root / "trainval").mkdir(parents=True)
    for split, indices in (("train", frames[1:]), ("val", frames[:1])):
        write_lines(
            root / f"VOCdevkit/VOC2010/ImageSets/Main/{split}.txt", (f"2008_{n:06d}" for n in indices)
        )
    return [partial(write_pascal_frame, root, n, (375 // divisor, 500 // divisor)) for n in frames]


def list_nyu_tasks(root, divisor):
    size = 480 // divisor, 640 // divisor
    return [partial(write_nyu_official, root, frames=32, size=size)]


def write_user_frame(root, split, seed, size):
    save_image(root / f"images/{split}/{seed}.jpg", inputs.generate_image(seed, size), quality=95)
    ids = np.random.default_rng(seed).choice(USER_CLASS_COUNT, 12)
    save_image(root / f"masks/{split}/{seed}.png", ids[inputs.generate_regions(seed, size, 12)])


def list_user_tasks(root, divisor):
    root, size = root / "user", (512 // divisor, 683 // divisor)
    write_lines(root / "dataset.yaml", [f"classes: {[f'class {n}' for n in range(USER_CLASS_COUNT)]}"])
    return [partial(write_user_frame, root, "train" if n else "val", n, size) for n in range(96 // divisor)]


def write_video(root, name, seed, frames, size):
    """Write a video that pans over one generated image. `name` is its path under JPEGImages."""
    image = inputs.generate_image(seed, size)
    mask = inputs.generate_regions(seed, size, OBJECT_COUNT + 1, blobs=(12, 20))
    for index, frame in enumerate(frames):
        save_image(root / f"JPEGImages/{name}/{frame}.jpg", np.roll(image, 2 * index, 1), quality=95)
        write_palette_mask(root / f"Annotations/{name}/{frame}.png", np.roll(mask, 2 * index, 1))


def list_video_tasks(root, divisor):
    """DAVIS 2017 at 480p and YouTube-VOS at 720p."""
    davis, youtube, frames = root / "davis2017", root / "youtube-vos/train", [f"{n:05d}" for n in range(8)]
    write_lines(davis / "ImageSets/2017/train.txt", (f"davis{n}" for n in range(12)))
    write_lines(davis / "ImageSets/2017/val.txt", ["davis12"])
    objects = {index + 1: {"frames": frames} for index in range(OBJECT_COUNT)}
    videos = {f"youtube{n}": {"objects": objects} for n in range(12)}
    write_lines(youtube / "meta.json", [json.dumps({"videos": videos})])
    davis_size, youtube_size = (480 // divisor, 854 // divisor), (720 // divisor, 1280 // divisor)
    return [partial(write_video, davis, f"480p/davis{n}", n, frames, davis_size) for n in range(13)] + [
        partial(write_video, youtube, name, n, frames, youtube_size) for n, name in enumerate(videos)
    ]


DATASETS = {
    "cityscapes": list_cityscapes_tasks,
    "evaluation": list_evaluation_tasks,
    "camvid": list_camvid_tasks,
    "pascal": list_pascal_tasks,
    "nyu": list_nyu_tasks,
    "user": list_user_tasks,
    "video": list_video_tasks,
}


def run_task(task):
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    task()


def write_datasets(names, data_directory, is_dry_run):
    """Write each absent dataset of `names` to `data_directory`/NAME, on all cores or, for a dry run, tiny."""
    tasks = []
    for name in names:
        if not (root := data_directory / name).exists():
            root.mkdir(parents=True)
            tasks += DATASETS[name](root, divisor=8 if is_dry_run else 1)
    with PROCESSES.Pool(1 if is_dry_run else min(16, os.cpu_count())) as pool:
        pool.map(run_task, tasks, chunksize=1)
