"""Recognizes stored runs whose fingerprints differ from the current ones although their inputs are the same.

Two kinds do: runs of 0.8.0 and earlier, which hashed no content, and runs that were stopped by unreadable
files that have since been repaired. Their files stay as they are. `fingerprints.json` maps the stored
fingerprints to the current ones, once, so that later changes are detected as for any other run.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from benchmarks.config.datasets import get_dataset_name, open_dataset
from benchmarks.config.models import ModelEntry
from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.record import RunRecord
from benchmarks.runs.result import Result, get_evaluation_key
from benchmarks.runs.schema import FingerprintUpdates, UnreadableSamples, read_json, write_json
from datamodules.contract import InputError
from datamodules.datasets.base import DenseDataset

from .fingerprints.arguments import hash_argument_files
from .fingerprints.data import combine_digests, hash_samples, summarize_split
from .fingerprints.legacy import list_code_fingerprints, list_data_fingerprints

Config = Mapping[str, Any]


@dataclass
class StoredRun:
    """A run directory, and the updates of its fingerprints."""

    directory: RunDirectory
    record: RunRecord | None
    """As stored. The directory of `evaluate --weights` has none."""
    updates: FingerprintUpdates
    legacy_results: list[Result] = field(default_factory=list)
    has_unsaved_updates: bool = False

    @classmethod
    def from_directory(cls, directory: RunDirectory) -> Self:
        """Read the record and the saved updates of `directory`, and its results if it is a legacy run."""
        run = cls(directory, None, directory.read_fingerprint_updates())
        run.record = directory.read_record(apply_updates=False) if directory.record_path.exists() else None
        for path in directory.result_files if run.is_legacy else ():
            with suppress(InputError):  # the plan and the report name a corrupt result
                run.legacy_results.append(Result.from_file(path))
        return run

    @property
    def is_legacy(self) -> bool:
        """Whether its fingerprints may be those of 0.8.0 or earlier."""
        return self.record is None or self.record.source_files is None

    @property
    def config(self) -> dict[str, Any]:
        """With the current fingerprints. Empty without a record."""
        return self.record.apply_updates(self.updates).config if self.record else {}

    def list_legacy_configs(self) -> list[Config]:
        """Return the configs of a legacy run's record and results."""
        stored = [self.record, *self.legacy_results] if self.is_legacy else []
        return [header.config for header in stored if header]

    def is_updated(self, key: str, stored: str | None) -> bool:
        """Return whether the `stored` value of the fingerprint `key` has an update."""
        return (stored or "") in self.updates.get(key, {})

    def add_update(self, key: str, stored: str | None, current: str) -> None:
        """Map the `stored` value of the fingerprint `key` to `current`, unless it has an update."""
        if stored != current and not self.is_updated(key, stored):
            self.updates.setdefault(key, {})[stored or ""] = current
            self.has_unsaved_updates = True


class StoredRuns:
    """Matches the runs in `directories` with a command's models and datasets. Only `save_updates` writes."""

    def __init__(self, directories: Iterable[RunDirectory], data_directory: Path) -> None:
        self.runs: dict[Path, StoredRun] = {}
        for directory in directories:
            with suppress(InputError, OSError):
                self.runs[directory.path] = StoredRun.from_directory(directory)
        self.data_directory = data_directory
        self._matched: set[ModelEntry | str] = set()
        self._datasets: dict[str, DenseDataset] = {}
        self._legacy_fingerprints: dict[tuple[DenseDataset, str], list[str]] = {}

    def get_updates(self, directory: Path) -> FingerprintUpdates:
        """Return the saved and unsaved updates of the run in `directory`."""
        return self.runs[directory].updates if directory in self.runs else {}

    def save_updates(self) -> None:
        """Write `fingerprints.json` of each run that has new updates."""
        for run in self.runs.values():
            if run.has_unsaved_updates:
                with suppress(OSError):  # a read-only run is matched again by the next command
                    write_json(run.directory.fingerprint_updates_path, {"updates": run.updates})

    def match_model(self, model: ModelEntry) -> None:
        """Update the legacy runs whose stored code fingerprint is that of `model`."""
        if model in self._matched:
            return
        self._matched.add(model)
        configs = [(run, config) for run in self.runs.values() for config in run.list_legacy_configs()]
        configs = [(run, config) for run, config in configs if config["model"] == model.name]
        legacy_fingerprints = list_code_fingerprints(model) if configs else ()
        for run, config in configs:
            if (stored := config["fingerprints"].get("code")) in legacy_fingerprints:
                run.add_update("code", stored, model.fingerprint)
                self._match_argument_files(run, config, "model.")

    def _match_argument_files(self, run: StoredRun, config: Config, prefix: str) -> None:
        for key, current in hash_argument_files(config, self.data_directory).items():
            if key.startswith(prefix) and key not in config["fingerprints"]:
                run.add_update(key, None, current)

    def match_dataset(self, reference: str) -> None:
        """Update the legacy and the repaired runs whose data is that of the dataset `reference`."""
        if reference in self._matched:
            return
        self._matched.add(reference)
        name = get_dataset_name(reference)
        for run in self.runs.values():
            for config in run.list_legacy_configs():
                for key, splits in _list_training_splits(config, name):
                    self._match_split(run, config, reference, splits, key, config["fingerprints"].get(key))
                if config["dataset"] == name and run.is_updated("data", config["fingerprints"].get("data")):
                    self._match_argument_files(run, config, "data.")
            for result in (result for result in run.legacy_results if result.evaluation["dataset"] == name):
                split, stored = result.evaluation["split"], result.evaluation["fingerprint"]
                self._match_split(run, result.config, reference, split, get_evaluation_key(name), stored)
            if run.record and run.directory.unreadable_samples_path.exists():
                with suppress(InputError, OSError):
                    self._match_repaired_data(run, reference)

    def _match_split(
        self, run: StoredRun, config: Config, reference: str, splits: str, key: str, stored: str | None
    ) -> None:
        with suppress(InputError, OSError):  # that split is no longer there
            if not run.is_updated(key, stored):
                dataset = self._open_dataset(reference, config)
                if (dataset, splits) not in self._legacy_fingerprints:
                    self._legacy_fingerprints[dataset, splits] = list_data_fingerprints(dataset, splits)
                if stored in self._legacy_fingerprints[dataset, splits]:
                    run.add_update(key, stored, summarize_split(dataset, splits).fingerprint)

    def _match_repaired_data(self, run: StoredRun, reference: str) -> None:
        """Match if the data differs only in samples that the run could not read, and so never used."""
        unreadable = read_json(run.directory.unreadable_samples_path, UnreadableSamples)["samples"]
        for key, splits in _list_training_splits(run.config, get_dataset_name(reference)):
            dataset = self._open_dataset(reference, run.config)
            stored = run.config["fingerprints"][key]
            sample_digests = hash_samples(dataset, splits)
            if combine_digests(dataset, sample_digests | unreadable.get(key, {})) == stored:
                run.add_update(key, stored, combine_digests(dataset, sample_digests))

    def _open_dataset(self, reference: str, config: Config) -> DenseDataset:
        is_training_dataset = config["dataset"] == get_dataset_name(reference)
        settings = {key: config[key] for key in config if key.startswith("data.") and is_training_dataset}
        if (key := repr((reference, settings))) not in self._datasets:
            self._datasets[key] = open_dataset(reference, self.data_directory, settings)
        return self._datasets[key]


def _list_training_splits(config: Config, dataset_name: str) -> list[tuple[str, str]]:
    """Return the fingerprint key and the splits for each use of `dataset_name` in training."""
    uses = [("data", config["dataset"], config.get("train")), ("mix", config.get("mix"), "train")]
    return [(key, splits) for key, name, splits in uses if name == dataset_name and splits]
