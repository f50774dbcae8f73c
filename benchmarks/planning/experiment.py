"""An experiment is one row of a suite: a model, a dataset and flat settings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from benchmarks.config.datasets import find_dataset_class
from benchmarks.config.models import ModelEntry
from benchmarks.config.overrides import ConstructorSettings, check_keys, to_json_value, validate_value
from benchmarks.runs.recipe import Recipe, RunOptions
from datamodules.contract import InputError
from datamodules.datasets.registry import DATASETS
from lightning_modules.base.module import Needs
from lightning_modules.base.tta import DEFAULT_SCALES, Size, Views


@dataclass(frozen=True)
class EvaluationConfig:
    """One entry of the `score` setting. The field names are suite keys."""

    split: str
    """Empty for a custom dataset's default split, which the planner determines."""
    multi_scale: bool | tuple[float, ...] = False
    """Scales, each also flipped. True means `DEFAULT_SCALES`."""
    window: bool | Size = False
    """The height and width of sliding windows. True means the training crop."""
    published: dict[str, float] = field(default_factory=dict)
    source: str = ""
    standing: Literal["second-hand", "unconfirmed"] | None = None
    """The provenance of a published value that was not read in its authors' own publication."""
    caveats: list[str] = field(default_factory=list)
    dataset: str | None = None
    """The evaluated dataset, if it is not the training dataset."""

    def resolve_views(self, config: Mapping[str, Any]) -> Views:
        """Return the test-time augmentation. `config` provides the training `crop`."""
        if self.window is True and "crop" not in config:
            raise InputError("These weights have no known training crop. Give the window's height and width.")
        scales = DEFAULT_SCALES if self.multi_scale is True else tuple(sorted(set(self.multi_scale or ())))
        window = config["crop"] if self.window is True else self.window
        return Views(scales, (window[0], window[1]) if window else None)


@dataclass(frozen=True)
class Experiment:
    """A row with its `settings` as written. `dataset` is a dataset reference."""

    name: str
    model: ModelEntry
    dataset: str
    settings: dict[str, Any]
    variant: str | None = None
    varies: tuple[str, ...] = ()
    """The settings that a variant changes."""

    @cached_property
    def setting_groups(self) -> tuple[ConstructorSettings, ...]:
        """Those of the recipe, the options, the model and the dataset."""
        model = ConstructorSettings(self.model.cls, "model.")
        data = ConstructorSettings(find_dataset_class(self.dataset), "data.")
        return ConstructorSettings(Recipe), ConstructorSettings(RunOptions), model, data

    @property
    def setting_keys(self) -> set[str]:
        return {"score"}.union(*(group.parameters for group in self.setting_groups))

    def apply_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """Return a copy with those `overrides` that its model and dataset accept."""
        accepted = {key: value for key, value in overrides.items() if self.accepts_setting(key, value)}
        return replace(self, settings=self.settings | accepted)

    def accepts_setting(self, key: str, value: Any) -> bool:
        """Return whether `key=value` applies. Two models or datasets may share a key but not its choices."""
        for group in self.setting_groups:
            if key in group.parameters and group.prefix:
                return group.accepts_value(key, value)
        return key in self.setting_keys

    def resolve_settings(self) -> "ResolvedExperiment":
        """Validate and convert `settings`. Raise `InputError` for an unknown key or an invalid value."""
        check_keys(self.settings, self.setting_keys)
        recipe, options, model, data = (group.parse_arguments(self.settings) for group in self.setting_groups)
        evaluations = self._parse_evaluations()
        return ResolvedExperiment(self, Recipe(**recipe), RunOptions(**options), model, data, evaluations)

    def _parse_evaluations(self) -> list[EvaluationConfig]:
        value = self.settings.get("score") or ""
        if not value and self.dataset in DATASETS:
            value = DATASETS[self.dataset]().get_default_evaluation_split()
        entries = value if isinstance(value, list) else [value]
        entries = [{"split": entry} if isinstance(entry, str) else entry for entry in entries]
        return validate_value("score", entries, list[EvaluationConfig])


@dataclass(frozen=True)
class ResolvedExperiment:
    """The validated, typed settings of `experiment`."""

    experiment: Experiment
    recipe: Recipe
    options: RunOptions
    model_arguments: dict[str, Any]
    data_arguments: dict[str, Any]
    evaluations: list[EvaluationConfig]

    @cached_property
    def requirements(self) -> Needs:
        return self.experiment.model.cls.needs(**self.model_arguments)

    @property
    def defaults(self) -> dict[str, Any]:
        """The default of each key of `training_settings` that has one."""
        recipe, _, model, data = self.experiment.setting_groups
        return to_json_value(recipe.defaults | model.defaults | data.defaults)

    @property
    def training_settings(self) -> dict[str, Any]:
        """Every setting that determines the weights, as flat JSON values."""
        model = {f"model.{name}": value for name, value in self.model_arguments.items()}
        data = {f"data.{name}": value for name, value in self.data_arguments.items()}
        return self.defaults | to_json_value(asdict(self.recipe) | model | data)
