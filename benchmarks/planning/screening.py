"""Checks the datasets that the user did not name, so that an error in their files skips only their rows.

The checks read everything that a plan reads afterwards, and none fails because of a setting. An `InputError`
that the plan raises later is therefore an error in the settings or in a named dataset, and aborts it.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import product
from typing import Any

from benchmarks.utils.errors import format_error
from benchmarks.utils.file_cache import compute_cached
from datamodules.contract import InputError
from datamodules.datasets.base import DataUnavailableError, DenseDataset
from datamodules.datasets.registry import DATASETS
from datamodules.errors import raise_collected_errors
from datamodules.validation.preflight import PreflightChecker

from .fingerprints.data import summarize_split


class InvalidDatasetError(DataUnavailableError):
    """The files of a dataset that the user did not name have an error."""


class DatasetScreening:
    """Each method raises `InvalidDatasetError`, or nothing. Missing data is left to the plan.

    The plan shares `preflight`, so that no header is checked twice.
    """

    def __init__(self, named_datasets: Collection[str]) -> None:
        self.preflight = PreflightChecker(compute_cached)
        self._unnamed_datasets = DATASETS.keys() - set(named_datasets)
        self._errors: dict[tuple[Any, ...], str | None] = {}

    def check_layout(self, dataset: DenseDataset) -> None:
        """Check that the directory layout of `dataset` is recognized."""
        self._run_check(_read_layout, dataset)

    def check_splits(self, dataset: DenseDataset, splits: str, training_splits: Iterable[str] = ()) -> None:
        """Check that `splits` can be listed, and share no sample with each other or `training_splits`."""
        self._check_listings(dataset, splits, training_splits)
        for name in _list_known_splits(dataset, splits):
            self._run_check(_read_split, dataset, name)

    def check_validation_split(self, dataset: DenseDataset, training_splits: str) -> None:
        """Check the split that validates a training on `training_splits`, if there is one."""
        self._run_check(type(dataset).find_validation_split, dataset, training_splits)
        if split := dataset.find_validation_split(training_splits):
            self._check_listings(dataset, split, [training_splits])

    def check_fields(self, dataset: DenseDataset, fields: tuple[str, ...]) -> None:
        """Check the encoding of those `fields` that the dataset has."""
        available = tuple(field for field in fields if field in dataset.info.fields)
        self._run_check(type(dataset).require_fields, dataset, available, dataset.name)

    def check_headers(self, dataset: DenseDataset, splits: str, fields: tuple[str, ...]) -> None:
        """Check that the files of `fields` in `splits` open and agree in size."""
        self._run_check(self._read_headers, dataset, splits, fields)

    def _read_headers(self, dataset: DenseDataset, splits: str, fields: tuple[str, ...]) -> None:
        with raise_collected_errors() as errors:
            self.preflight.check_headers(dataset, splits, fields, errors)

    def _check_listings(self, dataset: DenseDataset, splits: str, training_splits: Iterable[str]) -> None:
        self.check_layout(dataset)
        names = _list_known_splits(dataset, splits)
        for name in names:
            self._run_check(type(dataset).items, dataset, name)
        training_names = _list_known_splits(dataset, "+".join(training_splits))
        for first, second in product([*training_names, *names], names):
            if not _is_overlap_intended(dataset, first, second):
                self._run_check(type(dataset).check_splits_disjoint, dataset, first, second)

    def _run_check(self, check: Callable[..., object], dataset: DenseDataset, *arguments: object) -> None:
        if dataset.name not in self._unnamed_datasets:
            return
        key = check, dataset, *arguments
        if key not in self._errors:
            self._errors[key] = None
            try:
                with suppress(DataUnavailableError):
                    check(dataset, *arguments)
            except (InputError, OSError) as error:
                self._errors[key] = format_error(error)
        if message := self._errors[key]:
            raise InvalidDatasetError(message)


def _list_known_splits(dataset: DenseDataset, splits: str) -> list[str]:
    return [name for name in splits.split("+") if name in dataset.official_counts]


def _read_layout(dataset: DenseDataset) -> object:
    return dataset.info, dataset.get_unavailable_fields()


def _read_split(dataset: DenseDataset, split: str) -> object:
    return summarize_split(dataset, split), dataset.get_depth_target_kind(split)


def _is_overlap_intended(dataset: DenseDataset, first: str, second: str) -> bool:
    return first in (second, dataset.parent_splits.get(second)) or second == dataset.parent_splits.get(first)
