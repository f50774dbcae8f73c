"""Planning one evaluation: its identity, and its deviations from the protocol of the published value.

Results store the deviations as text, and reports merge equal ones across seeds, so their wording is stable.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import PurePath
from typing import Any, cast

import numpy as np

from benchmarks.config.overrides import to_json_value
from benchmarks.runs.recipe import RunOptions
from benchmarks.runs.schema import EvaluationIdentity
from benchmarks.runs.spec import CodeChanges, EvaluationSpec
from benchmarks.utils.formatting import format_setting
from datamodules.contract import InputError
from datamodules.datasets.base import DenseDataset
from lightning_modules.base.module import Needs

from .experiment import EvaluationConfig, Experiment, ResolvedExperiment
from .fingerprints.data import summarize_split
from .suite import Suite

Config = Mapping[str, Any]


def plan_evaluation(
    dataset: DenseDataset,
    needs: Needs,
    entry: EvaluationConfig,
    options: RunOptions,
    config: Config,
    training_deviations: Sequence[str],
    code_changes: CodeChanges,
    experiment: Experiment | None = None,
) -> EvaluationSpec:
    """Return the spec of `entry` on `dataset`, for the run with `config`.

    `code_changes` are those of the evaluation alone. `experiment` is the suite's row before `--set`.
    """
    entry = replace(entry, dataset=None if config["dataset"] == dataset.name else dataset.name)
    views = entry.resolve_views(config)
    evaluates_depth = any(task.target == "depth_truth" for task in needs.select_evaluated_tasks(views))
    depth_kind = dataset.get_depth_target_kind(entry.split) if evaluates_depth else ""
    summary = summarize_split(dataset, entry.split)
    item_count = len(dataset.items(entry.split))
    evaluated_count = min(options.scoring_images or item_count, item_count)
    if evaluated_count < item_count and dataset.has_private_labels(entry.split):
        raise InputError(f"A submission needs every image of {entry.split}. Use --set scoring_images=null.")

    references = _find_references(entry, config, experiment)
    deviations = [f"trained on {config['dataset']}"] if entry.dataset and not references else []
    candidates = [_compare_with_reference(row, entry, config, experiment) for row in references]
    if candidates:
        closest = min(candidates, key=len)
        deviations += closest
    deviations += [*entry.caveats, *training_deviations, *summary.deviations]
    if depth_kind == "in-painted":
        deviations.append("depth is scored against in-painted truth instead of raw")
    if evaluated_count < item_count:
        deviations.append(f"scored on {evaluated_count} of {item_count} {dataset.item_unit}")
    deviations += _compare_input_size(options, dataset, references) + code_changes.deviations

    identity = {
        "dataset": dataset.name,
        "protocol": dataset.info.protocol,
        "split": entry.split,
        "images": evaluated_count,
        "size": options.scoring_size,
        "fingerprint": summary.fingerprint,
    }
    optional = {
        "depth": depth_kind,
        "scales": views.scales,
        "window": views.window,
        "precision": config.get("precision"),
        "code": code_changes.digest,
    }
    identity |= {key: value for key, value in optional.items() if value}
    return EvaluationSpec(
        config=cast(EvaluationIdentity, to_json_value(identity)),
        deviations=list(dict.fromkeys(deviations)),
        published=entry.published,
        source=entry.source,
        provenance=entry.standing,
        transfer_dataset=entry.dataset,
    )


@cache
def _load_paper_suite() -> tuple[Suite, list[ResolvedExperiment]]:
    suite = Suite.load("paper")
    return suite, [experiment.resolve_settings() for experiment in suite.experiments]


def _find_references(
    entry: EvaluationConfig, config: Config, experiment: Experiment | None
) -> list[ResolvedExperiment]:
    """Return the closest rows of `paper`, or else `experiment` itself if it has a published value."""
    _, paper_rows = _load_paper_suite()
    pair = (config["model"], config["dataset"])
    rows = [row for row in paper_rows if (row.experiment.model.name, row.experiment.dataset) == pair]
    if entry.dataset:
        rows = [row for row in rows if _select_same_split(row, entry)]
    if not rows and entry.published and experiment:
        rows = [experiment.resolve_settings()]
    rows = [row for row in rows if _select_same_split(row, entry)] or rows
    return [row for row in rows if entry.published in (other.published for other in row.evaluations)] or rows


def _select_same_split(row: ResolvedExperiment, entry: EvaluationConfig) -> list[EvaluationConfig]:
    default = row.experiment.dataset
    target = (entry.dataset or default, entry.split)
    return [other for other in row.evaluations if (other.dataset or default, other.split) == target]


def _compare_with_reference(
    reference: ResolvedExperiment, entry: EvaluationConfig, config: Config, experiment: Experiment | None
) -> list[str]:
    """Describe how `config` and `entry` differ from the training and the evaluation of `reference`."""
    if entry.published and experiment and experiment.varies:
        # A variant's own published value was measured with the variant's settings.
        variant_settings = {key: experiment.settings[key] for key in experiment.varies}
        reference = reference.experiment.apply_overrides(variant_settings).resolve_settings()
    deviations = [
        f"{key} {format_setting(key, config[key])} (paper: {format_setting(key, expected)})"
        for key, expected in reference.training_settings.items()
        if key in config and not _is_same_setting(key, config[key], expected)
    ]
    matches = _select_same_split(reference, entry)
    if not matches:
        splits = dict.fromkeys(other.split for other in reference.evaluations)
        return [*deviations, f"scored on {entry.split} (paper: {', '.join(splits)})"]
    closest = min(matches, key=lambda other: (not other.published, other.published != entry.published))
    views = entry.resolve_views(config)
    expected_views = closest.resolve_views(reference.training_settings)
    if views != expected_views:
        deviations.append(f"scored at {views or 'one scale'} (paper: {expected_views or 'one scale'})")
    return deviations + closest.caveats


def _is_same_setting(key: str, actual: Any, expected: Any) -> bool:
    if key == "init" and actual and expected:
        return PurePath(actual).name == PurePath(expected).name
    if key == "precision" and expected is None:  # the row leaves it to the device
        return True
    return actual == expected


def _compare_input_size(
    options: RunOptions, dataset: DenseDataset, references: list[ResolvedExperiment]
) -> list[str]:
    """Compare `scoring_size` with that of `paper`, which mostly evaluates at the native resolution."""
    paper, paper_rows = _load_paper_suite()
    expected = paper.defaults.get(dataset.name, {}).get("scoring_size")
    if references and references[0] in paper_rows:
        expected = references[0].options.scoring_size
    size = options.scoring_size
    if np.array_equal(size or 0, expected or 0):
        return []
    if size is None:
        return [f"scoring_size none (paper: {format_setting('scoring_size', expected)})"]
    if isinstance(size, int):
        return [f"frames longer than {size} pixels are shrunk for scoring"]
    return [f"frames are resized to {size[1]}x{size[0]} for scoring"]
