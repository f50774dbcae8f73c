"""Small summaries of data files, so that validation reads each file once."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import blake2b
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from datamodules.contract import IGNORE_INDEX, InputError, run_length_encode
from datamodules.errors import DataError, get_error_code

from .depth_maps import subsample_pixels
from .images import read_thumbnail

THUMBNAIL_SIZE = 32


class FieldSummary(NamedTuple):
    """A field's (height, width), with an image's thumbnail, a mask's (256,) histogram or subsampled depth."""

    shape: tuple[int, ...]
    values: np.ndarray


def summarize_array(field: str, pixels: np.ndarray) -> FieldSummary:
    """Summarize the (H, W, ...) `pixels` of the sample field named `field`."""
    if field == "image":
        size = THUMBNAIL_SIZE, THUMBNAIL_SIZE
        values = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
    elif pixels.dtype == np.uint8:
        values = np.bincount(*run_length_encode(pixels), minlength=IGNORE_INDEX + 1)
    else:
        values = subsample_pixels(pixels).copy()
    return FieldSummary(pixels.shape[:2], values)


def summarize_image_file(path: Path) -> FieldSummary:
    """Summarize the image at `path`, decoding it at reduced size where its format allows."""
    return FieldSummary(*read_thumbnail(path, THUMBNAIL_SIZE))


def compute_content_hash(path: Path) -> str:
    """Return a hash that is equal for copies of `path`. Of a compressed file, three chunks are enough."""
    if path.suffix.lower() not in (".jpg", ".jpeg", ".png", ".webp"):
        return blake2b(path.read_bytes(), digest_size=8).hexdigest()
    with path.open("rb", buffering=0) as file:
        length = os.fstat(file.fileno()).st_size
        chunks = [os.pread(file.fileno(), 8192, length * quarter // 4) for quarter in (1, 2, 3)]
    return blake2b(b"%d %b" % (length, b"".join(chunks)), digest_size=8).hexdigest()


def subsample_items[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced elements of `items`."""
    count = min(max_count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def map_catching_errors[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R | InputError]:
    """Return `function(item)`, or its `InputError`, for each item. Threaded: decoders release the GIL."""

    def call_function(item: T) -> R | InputError:
        try:
            return function(item)
        except InputError as error:
            return DataError(str(error), get_error_code(error))  # the traceback would keep the pixels alive

    thread_count = min(os.cpu_count() or 1, 16)
    chunks = batched(items, min(32, 1 + len(items) // (16 * thread_count)))
    with ThreadPoolExecutor(thread_count) as pool:
        return list(chain.from_iterable(pool.map(lambda chunk: list(map(call_function, chunk)), chunks)))
