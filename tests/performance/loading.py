"""A training sample, from its files to the tensors that a loader collates, on one core."""

import time
from functools import cache, partial
from itertools import count

import cv2
import numpy as np
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from datamodules import IGNORE_INDEX, Augmentation, CamVid, Cityscapes
from datamodules.io.memoization import MIN_FILE_AGE_SECONDS
from datamodules.loading.cache import SharedArrayCache
from datamodules.loading.stream import SplitDataset, TrainingStream
from lightning_modules.pidnet.authors import CAMVID_CLASSES
from tests.performance import authors, inputs
from tests.performance.benchmark import Benchmark

SAMPLES = 34
AUGMENTATIONS = {
    "cityscapes": Augmentation(crop=(1024, 1024), base_size=2048, scale=(0.5, 2.1)),
    "camvid": Augmentation(crop=(720, 960), base_size=960, scale=(0.5, 2.1)),
}


def run_loader(name, list_path, is_cached, clock):
    cv2.setNumThreads(0)
    dataset = Cityscapes(list_path.parent) if name == "cityscapes" else CamVid(list_path.parent, "main")
    array_cache = SharedArrayCache.open(str(list_path)) if is_cached else None
    split = SplitDataset(dataset, dataset.items("train"), ("image", "label"), cache=array_cache)
    if is_cached:
        time.sleep(MIN_FILE_AGE_SECONDS)
        split[0]  # so that the check value is loaded from the cache
    stream, sample_indices, full_sample = (
        TrainingStream(split, AUGMENTATIONS[name], seed=0),
        count(),
        split[0],
    )
    image = (full_sample["image"].movedim(0, -1).numpy() / 255 - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD
    clock.repeat_workload(
        lambda: [stream[next(sample_indices)]["index"] for _ in range(SAMPLES)],
        lambda _: np.dstack([image, full_sample["label"]]),
    )


def run_authors_loader(directory, name, list_path, is_cached, clock):
    cv2.setNumThreads(0)
    config = authors.load_config(directory, name)
    with authors.redirect_cuda("cpu"):
        samples, plain = (authors.open_dataset(config, list_path, augmented) for augmented in (True, False))
    image, label, *_ = plain[0]
    if name == "camvid":
        classes = CamVid().info.classes
        label = np.array([*map(classes.index, CAMVID_CLASSES), *[IGNORE_INDEX] * 245])[label]
    if is_cached:
        decoded = cache(cv2.imread)  # their loader writes into its labels, so those are copied
        cv2.imread = lambda path, flag: decoded(path, flag) if flag else decoded(path, flag).copy()
    clock.repeat_workload(
        lambda: [samples[n % len(samples)][-1] for n in range(SAMPLES)],
        lambda _: np.dstack([*image, label]),
    )


def list_benchmarks(work_directory, options):
    """The random streams differ, so the check value is a sample without augmentation."""
    for workload, name, is_cached, is_baseline_cached, target in (
        ("A Cityscapes training sample", "cityscapes", False, False, 1.5),
        ("The same, cached", "cityscapes", True, False, 15),
        ("The same, cached on both sides", "cityscapes", True, True, 4),
        ("A CamVid training sample", "camvid", False, False, 4),
    ):
        list_path = options.authors and getattr(inputs, f"write_{name}")(work_directory)
        yield Benchmark(
            workload,
            "The authors' loader",
            partial(run_loader, name, list_path, is_cached),
            partial(run_authors_loader, options.authors, name, list_path, is_baseline_cached),
            target,
            3,
            SAMPLES,
            1e-6,
            options.find_missing("authors"),
        )
