"""Finding the model versions, behavior changes and local edits that apply to a run or an evaluation."""

from collections.abc import Iterable, Mapping
from typing import Any

from benchmarks.config.models import ModelEntry
from benchmarks.config.source_digests import select_local_edits
from benchmarks.config.user_datasets import get_project
from benchmarks.runs.spec import CodeChanges
from datamodules.datasets.base import DenseDataset
from lightning_modules.base.module import Needs

from .behavior import BEHAVIOR_CHANGES


def find_training_changes(
    model: ModelEntry,
    needs: Needs,
    config: Mapping[str, Any],
    datasets: Iterable[DenseDataset | type[DenseDataset]],
) -> CodeChanges:
    """Return the changes that can affect the weights of `model`, trained on `datasets` with `config`."""
    versions = (*model.versions, *_list_behavior_changes("training", config, needs, config["dataset"]))
    return CodeChanges(versions, select_local_edits(_list_modules(model, datasets), include_evaluation=False))


def find_evaluation_changes(
    model: ModelEntry, needs: Needs, config: Mapping[str, Any], dataset: DenseDataset, training: CodeChanges
) -> CodeChanges:
    """Return the changes beyond those of `training` that can affect an evaluation on `dataset`."""
    edits = select_local_edits(_list_modules(model, [dataset]), include_evaluation=True)
    return CodeChanges(
        _list_behavior_changes("evaluation", config, needs, dataset.name),
        {file: value for file, value in edits.items() if file not in training.local_edits},
    )


def _list_behavior_changes(
    stage: str, config: Mapping[str, Any], needs: Needs, dataset_name: str
) -> tuple[str, ...]:
    return tuple(
        change.name
        for change in BEHAVIOR_CHANGES
        if change.stage == stage and change.applies(config, needs, dataset_name)
    )


def _list_modules(model: ModelEntry, datasets: Iterable[DenseDataset | type[DenseDataset]]) -> frozenset[str]:
    names = set(model.library_modules)
    for dataset in datasets:
        dataset_class = dataset if isinstance(dataset, type) else type(dataset)
        names |= {cls.__module__ for cls in dataset_class.__mro__}
        if project := get_project(dataset):
            names |= project.library_imports
    return frozenset(names)
