"""Resolving and opening datasets.

A dataset reference is a built-in name, the absolute path of a custom directory, or `/path/file.py:Class`.
"""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from datamodules.contract import InputError, create_unknown_name_error
from datamodules.custom.loader import get_custom_dataset_name, own_folder
from datamodules.datasets.base import DenseDataset
from datamodules.datasets.registry import DATASETS

from .user_datasets import build_dataset, load_dataset_class

CUSTOM_DATASET_KINDS = ("own-masks", "own-depth", "own-rgbd", "own-video")
"""The names under which a suite gives recipes for any custom dataset with that kind of ground truth."""


def resolve_dataset_reference(text: str, *directories: Path) -> str:
    """Return the reference of `text`. A path is relative to `directories`, then to the working directory."""
    if text in DATASETS:
        return text
    file, class_name = _split_reference(text)
    paths = [directory / Path(file).expanduser() for directory in (*directories, Path())]
    for path in paths:
        if path.is_file() if class_name else path.is_dir():
            absolute = os.path.abspath(path)  # noqa: PTH100, since a symbolic link keeps its own name
            return f"{absolute}:{class_name}" if class_name else absolute
    if class_name:
        raise InputError(f"{file}: no such Python file.")
    if any(path.is_file() for path in paths):
        raise InputError(f"{text}: is a file. Name an extracted directory, or a class as file.py:Class.")
    if os.sep in text:
        raise InputError(f"{text}: no such directory.")
    raise create_unknown_name_error("dataset or directory", text, DATASETS)


def _split_reference(reference: str) -> tuple[str, str]:
    """Return the path, and the class name or an empty string."""
    file, _, class_name = reference.rpartition(":")
    return (file, class_name) if file.endswith(".py") else (reference, "")


def get_dataset_file(reference: str) -> Path | None:
    """Return the Python file of a `file.py:Class` reference, or None for any other."""
    file, class_name = _split_reference(reference)
    return Path(file) if class_name else None


def get_dataset_name(reference: str) -> str:
    """Return the name that runs, results and tables use for `reference`."""
    if reference in DATASETS or reference in CUSTOM_DATASET_KINDS:
        return reference
    file, class_name = _split_reference(reference)
    return get_custom_dataset_name(class_name or Path(file).name)


def shorten_reference(reference: str) -> str:
    """Return `reference` as a command-line argument, relative to the working directory if it is inside."""
    if reference in DATASETS:
        return reference
    relative = f"{reference}{os.sep}".removeprefix(f"{Path.cwd()}{os.sep}").removesuffix(os.sep) or os.curdir
    is_ambiguous = relative in DATASETS or relative.startswith("-")
    return f"{os.curdir}{os.sep}{relative}" if is_ambiguous else relative


def find_dataset_class(reference: str) -> type:
    """Return the class whose constructor defines the `data.` settings. A directory `reference` has none."""
    file, class_name = _split_reference(reference)
    return load_dataset_class(Path(file), class_name) if class_name else DATASETS.get(reference, DenseDataset)


def open_dataset(reference: str, data_directory: Path, settings: Mapping[str, Any]) -> DenseDataset:
    """Construct the dataset `reference` in `data_directory`, with the `data.` keys of `settings`."""
    file, class_name = _split_reference(reference)
    if not (class_name or reference in DATASETS):
        return open_custom_directory(reference)
    cls = find_dataset_class(reference)
    arguments = {}
    if settings or class_name:
        from .overrides import ConstructorSettings  # pydantic is slow to import, and `score` seldom needs it

        arguments = ConstructorSettings(cls, "data.").parse_arguments(settings)
    if class_name:
        return build_dataset(Path(file), class_name, data_directory, arguments)
    return cls(data_directory, **arguments)


@cache
def open_custom_directory(reference: str) -> DenseDataset:
    """Return the dataset in the directory `reference`. Its layout is detected once per process."""
    return own_folder(shorten_reference(reference))


def get_dataset_kind(dataset: DenseDataset) -> str:
    """Return the element of `CUSTOM_DATASET_KINDS` that matches the fields of `dataset`."""
    fields = dataset.info.fields
    if "objects" in fields:
        return "own-video"
    if "label" not in fields:
        return "own-depth"
    return "own-rgbd" if "depth_truth" in fields else "own-masks"


def resolve_data_directory(path: Path | None) -> Path:
    """Return `path`, which must exist, or else the default `data`, which need not."""
    if path is not None and not path.is_dir():
        raise InputError(f"{path}: no such directory of data.")
    return path or Path("data")


def list_installed_datasets(data_directory: Path) -> list[str]:
    """Return the names of the built-in datasets that have files in `data_directory`."""
    return [
        name for name, cls in DATASETS.items() if not cls.is_synthetic and cls(data_directory).is_present()
    ]
