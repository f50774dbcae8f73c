"""Selecting the experiments of a `bench` command: the suite's rows, then every other compatible pair."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.config.datasets import (
    CUSTOM_DATASET_KINDS,
    get_dataset_name,
    list_installed_datasets,
    open_dataset,
    shorten_reference,
)
from benchmarks.config.models import ModelEntry, discover_built_in_models, find_model
from benchmarks.config.overrides import parse_overrides
from datamodules.contract import InputError, create_unknown_name_error
from datamodules.datasets.registry import DATASETS

from .experiment import Experiment
from .screening import DatasetScreening, InvalidDatasetError
from .suite import Suite


@dataclass(frozen=True)
class BenchRequest:
    """The arguments of `bench` that determine its plan. `datasets` holds dataset references."""

    suite: str
    data_directory: Path
    output_directory: Path
    models: list[str] | None = None
    datasets: list[str] | None = None
    seeds: list[int] = field(default_factory=lambda: [0])
    overrides: list[str] = field(default_factory=list)
    reuse: bool = False
    devices: int = 1
    rows: list[str] = field(default_factory=list)
    trust_code: bool = False

    def build_command(self, experiment: Experiment, suite: Suite) -> list[str]:
        """Return the arguments that select only `experiment` of `suite`, without `--seeds` and `--out`."""
        model = experiment.model.reference.removeprefix(f"{Path.cwd()}/")
        dataset = shorten_reference(experiment.dataset)
        command = ["densebench", "bench", self.suite, "--models", model, "--datasets", dataset]
        pairs = [(other.model, other.dataset) for other in suite.experiments]
        if pairs.count((experiment.model, experiment.dataset)) > 1:
            command.append(f"--row={experiment.name}")
        if self.data_directory != Path("data"):
            command += ["--data", str(self.data_directory)]
        for override in self.overrides:
            if experiment.accepts_setting(*parse_overrides([override]).popitem()):
                command += ["--set", override]
        return command


def list_named_datasets(request: BenchRequest, suite: Suite, overrides: Mapping[str, Any]) -> set[str]:
    """Return the datasets that `--datasets`, `--row` or `--set mix=` names."""
    row_datasets = {row.dataset for row in suite.experiments if row.name in request.rows}
    row_datasets |= {name for name in DATASETS for row in request.rows if row.endswith(f"_{name}")}
    return {*(request.datasets or []), *row_datasets, str(overrides.get("mix"))}


def select_experiments(
    request: BenchRequest, suite: Suite, overrides: Mapping[str, Any], screening: DatasetScreening
) -> tuple[list[Experiment], dict[str, str]]:
    """Return the experiments, and the error of each dataset that could not be paired with a model."""
    named_models = [find_model(reference) for reference in request.models or []]
    references = _select_datasets(request, suite)
    experiments = [
        row
        for row in suite.experiments
        if (not named_models or row.model in named_models)
        and (row.dataset in references or (not request.datasets and _is_kept_without_data(row, suite)))
    ]
    existing_pairs = {(row.model.reference, row.dataset) for row in experiments}
    models = _select_models_to_pair(request, suite, named_models)
    dataset_errors = {}
    for reference in (name for name in references if name in suite.defaults and models):
        settings = {} if reference in DATASETS else {**suite.defaults[reference], **overrides}
        dataset = open_dataset(reference, request.data_directory, settings)
        try:
            screening.check_layout(dataset)
        except InvalidDatasetError as error:
            dataset_errors[reference] = str(error)
            continue
        fields = {*dataset.info.fields, *dataset.get_unavailable_fields()}  # the planner reports the latter
        for model in (model for model in models if (model.reference, reference) not in existing_pairs):
            experiment = suite.create_default_experiment(model, reference)
            if fields.issuperset(
                experiment.apply_overrides(overrides).resolve_settings().requirements.fields
            ):
                experiments.append(experiment)
    _check_unique_dataset_names(experiments)
    names = [experiment.name for experiment in experiments]
    if unknown_names := [name for name in request.rows if name not in names]:
        raise create_unknown_name_error("row among these models and datasets", unknown_names[0], names)
    return [row for row in experiments if row.name in (request.rows or names)], dataset_errors


def _is_kept_without_data(experiment: Experiment, suite: Suite) -> bool:
    """A user's row, or one with a published value, stays so that the plan can report its missing data."""
    return not suite.is_built_in or any(
        entry.published for entry in experiment.resolve_settings().evaluations
    )


def _select_models_to_pair(request: BenchRequest, suite: Suite, named: list[ModelEntry]) -> list[ModelEntry]:
    """Without `other_pairs`, a named model is paired only with named datasets, or if it has no row."""
    if suite.other_pairs:
        return named or list(discover_built_in_models().values())
    models_with_rows = [experiment.model for experiment in suite.experiments]
    return [model for model in named if request.datasets or model not in models_with_rows]


def _select_datasets(request: BenchRequest, suite: Suite) -> list[str]:
    """Return the first non-empty list of: `--datasets`, those of `--row`, the installed, the synthetic."""
    supported = {*suite.defaults, *(row.dataset for row in suite.experiments)}
    for name in (name for name in request.datasets or [] if name in DATASETS):
        dataset = open_dataset(name, request.data_directory, {})
        if not dataset.is_present():
            raise dataset.create_not_found_error("the data")
        if name not in supported:
            raise InputError(f"The suite '{suite.name}' has no recipe for {name}.")
    installed = [name for name in list_installed_datasets(request.data_directory) if name in supported]
    installed += sorted(supported - {*DATASETS, *CUSTOM_DATASET_KINDS})
    return (
        request.datasets
        or list(dict.fromkeys(row.dataset for row in suite.experiments if row.name in request.rows))
        or installed
        or [name for name, cls in DATASETS.items() if cls.is_synthetic and name in supported]
    )


def _check_unique_dataset_names(experiments: list[Experiment]) -> None:
    references_by_name: dict[str, str] = {}
    for reference in (experiment.dataset for experiment in experiments):
        other = references_by_name.setdefault(get_dataset_name(reference), reference)
        if other != reference:
            raise InputError(
                f"{other} and {reference} have the same name. Rename one, or use a symbolic link."
            )
