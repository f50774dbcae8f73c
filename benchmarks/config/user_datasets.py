"""Loading a dataset or a datamodule from a user's Python file, and validating the samples that it returns."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.utils.user_code.loading import load_project, report_errors_in
from benchmarks.utils.user_code.project import Project
from datamodules.contract import (
    FIELD_SPECS,
    IGNORE_INDEX,
    InputError,
    create_unknown_name_error,
    find_nonzero_ids,
    format_list,
)
from datamodules.custom.loader import get_custom_dataset_name
from datamodules.datasets.base import DenseDataset, Item, check_field_sizes
from datamodules.datasets.video import VideoDataset
from datamodules.errors import DataError
from datamodules.io.depth_maps import validate_depth

DATALOADER_HOOKS = ("train_dataloader", "val_dataloader", "test_dataloader")


class UserDatasetMixin(DenseDataset[Item]):
    """Precedes a user's class in the MRO, to validate its samples and to locate its exceptions."""

    user_project: Project
    build_arguments: tuple[Path, str, Path, Mapping[str, Any]]

    def list_split(self, split: str) -> Sequence[Item]:
        with report_errors_in(self.build_arguments[0]):
            return super().list_split(split)  # type: ignore[safe-super]

    def read(self, item: Item, fields: Collection[str]) -> dict[str, np.ndarray]:
        if isinstance(self, VideoDataset):
            return super().read(item, fields)  # type: ignore[safe-super]
        with report_errors_in(self.build_arguments[0]):
            returned = super().read(item, fields)  # type: ignore[safe-super]
        sample = {}
        for field in fields:
            subject = f"{self.info.name}: the {field} of {item.id}"
            if field not in returned:
                raise DataError(f"{subject} is not among what read() returns.", code="missing-field")
            array = np.ascontiguousarray(returned[field])
            sample[field] = _convert_field(field, array, self.info.num_classes, subject)
        return check_field_sizes(sample, item)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """A spawned data loader worker cannot import the class, so it rebuilds the dataset."""
        return build_dataset, self.build_arguments


def load_dataset_class(path: Path, name: str) -> type:
    """Return the `DenseDataset` or `BenchmarkDataModule` subclass `name` of the file at `path`."""
    classes = {key: value for key, value in vars(load_project(path).module).items() if inspect.isclass(value)}
    if name not in classes:
        raise InputError(f"{path}: {create_unknown_name_error('class', name, classes)}")
    cls = classes[name]
    if not (issubclass(cls, DenseDataset) or _is_supported_datamodule(cls)):
        raise InputError(
            f"{path}: {name} must be a DenseDataset, or a BenchmarkDataModule around one. It cannot override "
            "the data loaders: a run creates them, to augment, resume and evaluate every dataset alike."
        )
    return cls


def _is_supported_datamodule(cls: type) -> bool:
    from datamodules.loading.datamodule import BenchmarkDataModule  # imports torch

    return issubclass(cls, BenchmarkDataModule) and all(
        getattr(cls, hook) is getattr(BenchmarkDataModule, hook) for hook in DATALOADER_HOOKS
    )


def get_project(dataset: object) -> Project | None:
    """Return the code of a dataset from `build_dataset`, or None for any other dataset."""
    return dataset.user_project if isinstance(dataset, UserDatasetMixin) else None


def build_dataset(path: Path, name: str, data_directory: Path, arguments: Mapping[str, Any]) -> DenseDataset:
    """Construct the class `name` of the file at `path`, and return its dataset with `UserDatasetMixin`."""
    with report_errors_in(path):
        instance = load_dataset_class(path, name)(data_directory, **arguments)
        original = instance if isinstance(instance, DenseDataset) else instance.dataset
        info = original.info
    if info.num_classes > IGNORE_INDEX or len(info.colours) != info.num_classes:
        raise InputError(f"{path}: {name}.info needs a color per class, and at most {IGNORE_INDEX} classes.")

    # A delegating wrapper would miss the calls that inherited methods make to `read` and `list_split`.
    dataset: Any = object.__new__(type(type(original).__name__, (UserDatasetMixin, type(original)), {}))
    vars(dataset).update(vars(original))
    dataset.overlapping_datasets = (*original.overlapping_datasets, getattr(original, "name", ""))
    dataset.name = get_custom_dataset_name(name)
    dataset.info = replace(info, name=dataset.name)
    dataset.user_project = load_project(path)
    dataset.build_arguments = (path, name, data_directory, arguments)
    return dataset


def _convert_field(field: str, array: np.ndarray, num_classes: int, subject: str) -> np.ndarray:
    """Cast labels of any integer dtype to uint8, and depth of any float dtype to float32 meters."""

    def require_format(is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise DataError(f"{subject} is {array.shape} {array.dtype}. Return {expected}.", code="format")

    if field not in FIELD_SPECS:  # a custom task's field, which the data loader casts
        return array
    if field == "image":
        require_format(array.dtype == np.uint8 and array.shape[2:] == (3,), "(H, W, 3) uint8")
        return array
    if field != "label":
        require_format(array.dtype.kind == "f" and array.ndim == 2, "(H, W) float meters")
        return validate_depth(array.astype(np.float32, copy=False), subject)
    require_format(array.dtype.kind in "uib" and array.ndim == 2, "(H, W) integers")
    ids = find_nonzero_ids(array) if array.dtype == np.uint8 else np.unique(array).tolist()
    if unknown_ids := [value for value in ids if not (0 <= value < num_classes or value == IGNORE_INDEX)]:
        raise DataError(
            f"{subject} holds {format_list(unknown_ids)}. Return 0 to {num_classes - 1}, or {IGNORE_INDEX}.",
            code="unknown-ids",
        )
    return array.astype(np.uint8, copy=False)
