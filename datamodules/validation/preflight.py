"""The checks that run before training and decode no pixels: image headers, and exact duplicates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from datamodules.contract import InputError
from datamodules.datasets.base import DenseDataset, check_same_size
from datamodules.errors import ErrorCollector
from datamodules.io.images import read_shape
from datamodules.io.summaries import FieldSummary, compute_content_hash

TRAINING_IMAGE_DESCRIPTION = "an image that the weights were trained on"
FileCache = Callable[[str, Callable[[Path], Any], Iterable[Path]], dict[Path, Any]]
"""Takes a cache name, a function and paths, and returns the function's value for each path."""


class PreflightChecker:
    """Reads files through `compute_cached`, and remembers the outcome for each dataset and split."""

    def __init__(self, compute_cached: FileCache) -> None:
        self._compute_cached = compute_cached
        self._header_errors: dict[tuple[DenseDataset, str, tuple[str, ...]], ErrorCollector] = {}
        self._image_hashes: dict[tuple[DenseDataset, str], dict[str, Path]] = {}

    def check_headers(
        self, dataset: DenseDataset, splits: str, fields: tuple[str, ...], errors: ErrorCollector
    ) -> None:
        """Report the files of `fields` that do not open or differ in size. Of a video, checks frame 0."""
        key = dataset, splits, fields
        if key not in self._header_errors:
            self._header_errors[key] = self._find_header_errors(*key)
        errors.merge_errors(self._header_errors[key])

    def compute_image_hashes(self, dataset: DenseDataset, splits: str) -> dict[str, Path]:
        """Return the image paths of `splits` by content hash. Official splits are exempt, and yield none."""
        if (dataset, splits) not in self._image_hashes:
            items = [] if dataset.has_official_splits else dataset.items(splits)
            paths = [path for item in items if isinstance(path := item.sources.get("image"), Path)]
            hashes = self._compute_cached("image-hash", compute_content_hash, paths)
            self._image_hashes[dataset, splits] = {value: path for path, value in hashes.items()}
        return self._image_hashes[dataset, splits]

    def check_no_duplicates(
        self, dataset: DenseDataset, splits: str, train_images: Mapping[str, object], errors: ErrorCollector
    ) -> None:
        """Report the images of `splits` that are in `train_images`: descriptions by content hash."""
        if not train_images:
            return
        for content_hash, path in self.compute_image_hashes(dataset, splits).items():
            if content_hash in train_images:
                errors.report_error(
                    f"{path}, in {splits}, is a duplicate of {train_images[content_hash]}. "
                    "Training images cannot be evaluated, so remove it.",
                    "duplicate-image",
                )

    def _find_header_errors(
        self, dataset: DenseDataset, splits: str, fields: tuple[str, ...]
    ) -> ErrorCollector:
        items = dataset.items(splits)
        sources = [list(dict.fromkeys(map(item.sources.get, fields))) for item in items]
        shapes = self._compute_cached("image-shape", _try_read_shape, filter(_has_header, chain(*sources)))
        errors = ErrorCollector()
        for item_sources in sources:
            with errors.catch_errors():
                _check_sizes(item_sources, shapes)
        if not (dataset.is_synthetic or items[0].sources):  # the files are unknown, so decode one sample
            dataset.read(items[0], fields)
        return errors


def _has_header(source: object) -> TypeGuard[Path]:
    return isinstance(source, Path) and source.suffix.lower() not in (".npy", ".mat")


def _try_read_shape(path: Path) -> Sequence[int] | None:
    try:
        return read_shape(path)
    except InputError:  # `_check_sizes` reads it again, and reports the error
        return None


def _check_sizes(sources: Sequence[object], shapes: Mapping[Path, Sequence[int] | None]) -> None:
    sizes: dict[object, FieldSummary] = {}
    for source in sources:
        if _has_header(source):
            sizes[source] = FieldSummary(tuple(shapes[source] or read_shape(source)), np.empty(0))
        elif shape := getattr(source, "shape", None):
            sizes[source] = FieldSummary(shape, np.empty(0))
    for source, size in sizes.items():
        check_same_size(*next(iter(sizes.items())), source, size)
