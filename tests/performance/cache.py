"""The time and memory of the cache of decoded files, by image count and budget, on one core.

Images are small, so that 30,000 fit in 2 GB. The `loading` part times samples of Cityscapes' size.
"""

import os
import tempfile
import time
from pathlib import Path

import cv2
import psutil

from datamodules import Augmentation, Cityscapes
from datamodules.io.memoization import MIN_FILE_AGE_SECONDS
from datamodules.loading.cache import RECORD_HEADER, SharedArrayCache
from datamodules.loading.memory import GIB
from datamodules.loading.stream import SplitDataset, TrainingStream
from tests.performance import inputs
from tests.support.datasets.segmentation import save_image

HEADER = (
    "Images of 128x128",
    "Budget, MB",
    "Cached",
    "A sample, first epoch",
    "A sample, later",
    "Cache's MB",
    "Process's added MB",
)
IMAGE_COUNTS = (3000, 30_000)
SIZE = (128, 128)
SAMPLE_BYTES = 4 * SIZE[0] * SIZE[1] + 2 * RECORD_HEADER.size
DISTINCT_IMAGE_COUNT = 50
TIMED_SAMPLE_COUNT = 3000
AUGMENTATION = Augmentation(crop=(64, 64), scale=(0.5, 2.1))


def write_dataset(data_directory, image_count):
    """Write Cityscapes' layout. Most files are hard links, which the cache treats as distinct files."""

    def get_paths(index):
        name = f"train/ulm/ulm_{index:06d}_000019"
        root = data_directory / "cityscapes"
        return root / f"leftImg8bit/{name}_leftImg8bit.png", root / f"gtFine/{name}_gtFine_labelIds.png"

    for index in range(DISTINCT_IMAGE_COUNT):
        image_path, label_path = get_paths(index)
        save_image(image_path, inputs.generate_image(index, SIZE))
        save_image(label_path, inputs.TRAIN_TO_LABEL_ID[inputs.generate_label(index, SIZE)])
    for index in range(DISTINCT_IMAGE_COUNT, image_count):
        for path, target in zip(get_paths(index), get_paths(index % DISTINCT_IMAGE_COUNT), strict=True):
            path.hardlink_to(target)
    time.sleep(MIN_FILE_AGE_SECONDS)


def time_samples(stream, start_index, sample_count):
    start_time = time.perf_counter()
    for index in range(start_index, start_index + sample_count):
        stream[index]
    return f"{1000 * (time.perf_counter() - start_time) / sample_count:.3f} ms"


def measure_row(dataset, items, budget_bytes):
    initial_rss = psutil.Process().memory_info().rss
    cache = SharedArrayCache.open(f"{dataset.data} {budget_bytes}", budget_bytes / GIB)
    stream = TrainingStream(SplitDataset(dataset, items, ("image", "label"), cache=cache), AUGMENTATION, 0)
    first_epoch = time_samples(stream, 0, len(items) if cache else TIMED_SAMPLE_COUNT)
    later_epoch = time_samples(stream, len(items), TIMED_SAMPLE_COUNT)
    cached_share = cache.used_bytes / (len(items) * SAMPLE_BYTES) if cache else 0
    allocated_bytes = 512 * os.fstat(cache.file.fileno()).st_blocks if cache else 0
    added_rss = psutil.Process().memory_info().rss - initial_rss
    budget, *memory = (f"{size / 2**20:,.0f}" for size in (budget_bytes, allocated_bytes, added_rss))
    return f"{len(items):,}", budget, f"{cached_share:.0%}", first_epoch, later_epoch, *memory


def list_rows(work_directory):
    cv2.setNumThreads(0)
    write_dataset(work_directory, max(IMAGE_COUNTS))
    dataset = Cityscapes(work_directory)
    for image_count in IMAGE_COUNTS:
        for budget_share in (0, 1.1, 1 / 3):
            items = dataset.items("train")[:image_count]
            yield measure_row(dataset, items, budget_share * image_count * SAMPLE_BYTES)


if __name__ == "__main__":
    from tests.performance.__main__ import print_markdown_table

    with tempfile.TemporaryDirectory() as directory:
        print_markdown_table(HEADER, list_rows(Path(directory)))
