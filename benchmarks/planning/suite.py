"""Parsing a suite file into default recipes and experiments. docs/suites.md describes the format."""

import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from benchmarks.config.datasets import (
    CUSTOM_DATASET_KINDS,
    get_dataset_kind,
    get_dataset_name,
    resolve_dataset_reference,
)
from benchmarks.config.models import ModelEntry, discover_built_in_models, find_model
from benchmarks.config.overrides import ConstructorSettings, check_keys, validate_value
from benchmarks.runs.recipe import Recipe
from datamodules.contract import InputError, create_unknown_name_error
from datamodules.datasets.base import DenseDataset
from datamodules.io.summaries import FieldSummary, map_catching_errors, subsample_items
from datamodules.io.text import read_yaml_file

from .experiment import EvaluationConfig, Experiment

SUITES_DIRECTORY = Path(__file__).parents[1] / "suites"
Settings = dict[str, Any]


@dataclass(frozen=True)
class Suite:
    """A suite's experiments, and its default settings by dataset reference."""

    name: str
    defaults: dict[str, Settings]
    experiments: list[Experiment]
    other_pairs: bool
    """Whether every other compatible model and dataset pair is planned too."""
    is_built_in: bool
    custom_templates: list[Experiment]
    """The experiments whose dataset is one of `CUSTOM_DATASET_KINDS`."""

    @classmethod
    def load(cls, reference: str) -> Self:
        """Load `reference`, which is a built-in suite's name or a path."""
        built_in = {path.stem: path for path in SUITES_DIRECTORY.glob("*.yaml")}
        path = built_in.get(reference, Path(reference).expanduser())
        if not path.is_file():
            if path.suffix:
                raise InputError(f"{path}: no such suite file.")
            raise create_unknown_name_error("suite", reference, built_in)
        document = read_yaml_file(path)
        try:
            return cls._parse_document(path, validate_value("a suite", document, dict[str, Any]))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @classmethod
    def _parse_document(cls, path: Path, document: dict[str, Any]) -> Self:
        check_keys(document, ("defaults", "runs", "other_pairs"))
        defaults = _parse_defaults(document.get("defaults") or {}, path.parent)
        entries = validate_value("runs", document.get("runs") or [], list[Settings])
        rows = [row for entry in entries for row in _parse_row(entry, defaults, path.parent)]
        for name, count in Counter(row.name for row in rows).items():
            if count > 1:
                raise InputError(f"several rows are named '{name}'. Give each a unique name.")
        return cls(
            name=path.stem,
            defaults=defaults,
            experiments=[row for row in rows if row.dataset not in CUSTOM_DATASET_KINDS],
            other_pairs=validate_value("other_pairs", document.get("other_pairs", True), bool),
            is_built_in=path.parent == SUITES_DIRECTORY,
            custom_templates=[row for row in rows if row.dataset in CUSTOM_DATASET_KINDS],
        )

    def add_custom_dataset(self, reference: str, dataset: DenseDataset) -> Self:
        """Return a copy with the defaults and templates of the kind of `dataset`, unless it has a recipe."""
        if reference in self.defaults or any(row.dataset == reference for row in self.experiments):
            return self
        kind = get_dataset_kind(dataset)
        image_size = _estimate_image_size(dataset)
        experiments = [
            replace(
                template,
                name=template.name.replace(kind, dataset.name),
                dataset=reference,
                settings=_limit_crop(template.settings, image_size),
            )
            for template in self.custom_templates
            if template.dataset == kind
        ]
        if not (experiments or kind in self.defaults):
            raise InputError(f"The suite '{self.name}' has no recipe for {dataset.name}, or for any {kind}.")
        defaults = {reference: _limit_crop(self.defaults[kind], image_size)} if kind in self.defaults else {}
        return replace(self, defaults=self.defaults | defaults, experiments=self.experiments + experiments)

    def create_default_experiment(self, model: ModelEntry, dataset: str) -> Experiment:
        """Return the experiment that trains `model` with the defaults of the reference `dataset`."""
        name = model.get_run_name(get_dataset_name(dataset))
        return Experiment(name, model, dataset, self.defaults.get(dataset, {}))


def _resolve_reference(dataset: str, directory: Path) -> str:
    return dataset if dataset in CUSTOM_DATASET_KINDS else resolve_dataset_reference(dataset, directory)


def _parse_defaults(value: object, directory: Path) -> dict[str, Settings]:
    by_name = validate_value("defaults", value, dict[str, Settings])
    defaults = {_resolve_reference(name, directory): settings for name, settings in by_name.items()}
    for dataset, settings in defaults.items():
        if model_keys := [key for key in settings if key.startswith("model.")]:
            raise InputError(f"defaults apply to every model, so {model_keys[0]} belongs in a row.")
        any_model = next(iter(discover_built_in_models().values()))
        Experiment(dataset, any_model, dataset, settings).resolve_settings()
    return defaults


def _parse_row(entry: Settings, defaults: dict[str, Settings], directory: Path) -> Iterator[Experiment]:
    """Yield the experiment of `entry`, then its variants, which do not inherit its published values."""
    settings = dict(entry)
    model_text = validate_value("a row's model", settings.pop("model", None), str)
    dataset_text = validate_value("a row's dataset", settings.pop("dataset", None), str)
    model = find_model(model_text, directory)
    dataset = _resolve_reference(dataset_text, directory)
    name = validate_value("name", settings.pop("name", model.get_run_name(get_dataset_name(dataset))), str)
    variants = validate_value("variants", settings.pop("variants", {}), dict[str, Settings])
    experiment = Experiment(name, model, dataset, defaults.get(dataset, {}) | settings)
    unpublished = [
        asdict(EvaluationConfig(config.split, config.multi_scale, config.window, dataset=config.dataset))
        for config in experiment.resolve_settings().evaluations
    ]
    yield experiment
    for variant_name, overrides in variants.items():
        varies = tuple(key for key in overrides if key != "score")
        variant_settings = experiment.settings | {"score": unpublished} | overrides
        variant = Experiment(f"{name}+{variant_name}", model, dataset, variant_settings, variant_name, varies)
        variant.resolve_settings()
        yield variant


def _estimate_image_size(dataset: DenseDataset) -> tuple[int, ...]:
    """Return the median (H, W) of 15 training images. The planner reports all unreadable ones together."""
    items = subsample_items(dataset.items("train"), 15)
    summaries = map_catching_errors(partial(dataset.summarize_field, field="image"), items)
    shapes = [summary.shape for summary in summaries if isinstance(summary, FieldSummary)]
    if not shapes:
        raise InputError(str(summaries[0]))
    return tuple(map(statistics.median_high, zip(*shapes, strict=True)))


def _limit_crop(settings: Settings, image_size: tuple[int, ...]) -> Settings:
    """Limit `crop` to `image_size`, rounded up to 32. Padding wastes time and skews batch norm statistics."""
    recipe = Recipe(**ConstructorSettings(Recipe).parse_arguments(settings))
    sides = zip(recipe.crop, recipe.compute_scaled_size(image_size, 1), strict=True)
    return settings | {"crop": [min(crop, side + -side % 32) for crop, side in sides]}
