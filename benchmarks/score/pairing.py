"""Pairs prediction files with their ground truth by name."""

import os
import unicodedata
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.contract import InputError
from datamodules.custom.layout import PREDICTIONS_FILE_NAME
from datamodules.datasets.base import DenseDataset
from datamodules.datasets.registry import DATASETS
from datamodules.datasets.rgbd import RgbdDataset
from datamodules.io.files import MAP_SUFFIXES, index_by_relative_path, pair_files, report_unpaired_files

Pairs = list[tuple[Any, Path]]
"""(target, prediction file). A target is a file, a frame within a file, or a `DatasetTarget`."""
Reader = Callable[[Any], np.ndarray]


@dataclass(frozen=True)
class DatasetTarget:
    """The ground truth `field` of an `item` of a custom dataset."""

    dataset: DenseDataset
    item: Any
    field: str

    def __str__(self) -> str:
        return str(self.item.sources.get(self.field) or self.item.id)

    def read_array(self) -> np.ndarray:
        """Return the (H, W) map as the dataset decodes it."""
        return self.dataset.read(self.item, [self.field])[self.field]


def resolve_prediction_directory(predictions: Path, subdirectory: str) -> Path:
    """Return `subdirectory` of `predictions` if that is an output directory of `predict`."""
    return predictions / subdirectory if (predictions / PREDICTIONS_FILE_NAME).is_file() else predictions


def check_directory(path: Path) -> None:
    """Raise `InputError` unless `path` is a directory."""
    if not path.is_dir():
        raise InputError(f"{path}: no such directory.")


def get_stored_targets(dataset: DenseDataset, field: str) -> dict[str, Any] | None:
    """Return the evaluation split's `field` sources by frame id, if `dataset` is a complete RGB-D dataset."""
    if not (isinstance(dataset, RgbdDataset) and dataset.detected_layout):
        return None
    dataset.require_fields([field], "score")
    return {frame.id: frame.sources[field] for frame in dataset.items(dataset.get_default_evaluation_split())}


def find_pairs(
    predictions: Path,
    ground_truth: Path,
    index_files: Callable[[Path], Mapping[str, Path]],
    file_kind: str,
    targets: Mapping[str, Any] | None = None,
) -> Pairs:
    """Pair two files, or two directories by the keys of `index_files`. `targets` replaces `ground_truth`."""
    if predictions.is_file() and ground_truth.is_file() and not targets:
        return [(ground_truth, predictions)]

    def index_directory(directory: Path) -> Mapping[str, Path]:
        check_directory(directory)
        if not (files := index_files(directory)):
            raise InputError(f"{directory}: contains no {file_kind}.")
        return files

    targets = targets or index_directory(ground_truth)
    matches = pair_files(targets, index_directory(predictions), ("ground truth", "prediction"))
    return [(target, prediction) for _, target, prediction in matches]


def is_custom_dataset_root(dataset: DenseDataset, reference: str, ground_truth: Path) -> bool:
    """Return whether `ground_truth` is the custom `dataset` itself, not just maps in its encoding."""
    return reference not in DATASETS and dataset.data.resolve() == ground_truth.resolve()


def pair_custom_dataset(dataset: DenseDataset, field: str, predictions: Path) -> Pairs:
    """Pair each evaluation item with the file whose name ends its image's path. Extra files are ignored."""
    dataset.require_fields([field], "score")
    check_directory(predictions)
    files = index_by_relative_path(predictions, MAP_SUFFIXES)
    pairs, unpaired = [], []
    for item in dataset.items(dataset.get_default_evaluation_split()):
        names = []
        if image_path := item.sources.get("image"):
            parts = Path(unicodedata.normalize("NFC", str(image_path.absolute()))).with_suffix("").parts
            names = ["/".join(parts[start:]) for start in range(len(parts))]
        if match := next((files[name] for name in (*names, item.id) if name in files), None):
            pairs.append((DatasetTarget(dataset, item, field), match))
        else:
            unpaired.append(image_path or item.id)
    report_unpaired_files("prediction", unpaired)
    return pairs


def map_pairs_in_threads[T](function: Callable[[Any, Path], T], pairs: Pairs) -> list[T]:
    """Return `function(target, prediction_path)` for each pair, with one thread per core."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, *zip(*pairs, strict=True)))
