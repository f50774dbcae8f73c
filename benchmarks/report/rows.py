"""A table row: the results of the runs that differ only in seed."""

import statistics
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from backbones.spec import select_backbone_arguments
from benchmarks.runs.experiment_hash import select_active_settings
from benchmarks.runs.result import Result
from benchmarks.utils.formatting import format_setting
from datamodules.io.text import read_yaml_file
from lightning_modules.metrics.bootstrap import Estimate, Interval
from lightning_modules.metrics.spec import MetricSpec

from .estimates import Estimates

PRECISION_LABELS = {"32-true": "float32", "16-mixed": "fp16 mixed", "bf16-mixed": "bf16 mixed"}


class Comparison(NamedTuple):
    """A paired difference between two rows. `includes_seed_variance` requires several seeds in both."""

    difference: float
    interval: Interval
    verdict: str
    includes_seed_variance: bool


@dataclass(eq=False)
class ReportRow:
    """`results`, `seed_estimates` and `gallery_paths` have one element per seed, in seed order."""

    metric: MetricSpec
    """The table's primary metric. Its key is empty for a split with private labels."""
    results: list[Result] = field(default_factory=list)
    seed_estimates: list[Estimates] = field(default_factory=list)
    gallery_paths: list[Path] = field(default_factory=list)
    pending_seed_count: int = 0
    label: str = ""
    reference: "ReportRow | None" = None
    """For a variant, its full model. Otherwise, the best row that is not a variant."""

    @property
    def first_result(self) -> Result:
        return self.results[0]

    @property
    def short_label(self) -> str:
        """`label` without the dataset, and for a variant without its full model."""
        result = self.first_result
        name = f"+{result.variant}" if result.variant else result.name.removesuffix(f"_{result.dataset_name}")
        return name + self.label.removeprefix(result.name)

    def get_values(self, key: str) -> list[float]:
        """Return the metric `key` of each seed that has it."""
        return [result.metrics[key] for result in self.results if key in result.metrics]

    def get_mean(self, key: str) -> float | None:
        """Return the mean of the metric `key` over the seeds."""
        return statistics.fmean(values) if (values := self.get_values(key)) else None

    def get_std(self, key: str) -> float | None:
        """Return the sample standard deviation of the metric `key`, if there are several seeds."""
        return float(np.std(values, ddof=1)) if len(values := self.get_values(key)) > 1 else None

    @property
    def ranking_score(self) -> float:
        return self.metric.compute_ranking_score(self.get_mean(self.metric.key) or 0)

    @cached_property
    def estimates(self) -> Estimates:
        """The means over the seeds, of the estimates that every seed has."""
        seeds = self.seed_estimates
        keys = [key for key in seeds[0] if all(key in seed for seed in seeds)]
        return {key: Estimate.from_seeds([seed[key] for seed in seeds]) for key in keys}

    def get_interval(self, key: str) -> Interval | None:
        """Return the 95% confidence interval of the estimate `key`."""
        return self.estimates[key].interval if key in self.estimates else None

    def compare_with(self, other: "ReportRow | None", subset: str | None = None) -> Comparison | None:
        """Subtract `other` in the primary metric, on all pixels or on the range or subset named `subset`."""
        key = subset or self.metric.key
        if other is None or other is self or key not in self.estimates.keys() & other.estimates.keys():
            return None
        difference = self.estimates[key] - other.estimates[key]
        if (interval := difference.interval) is None:
            return None
        # Rounding makes the verdict agree with the printed interval.
        gains = [self.metric.compute_ranking_score(round(bound, self.metric.decimals)) for bound in interval]
        verdict = "not significant"
        if min(gains) > 0:
            verdict = "better"
        elif max(gains) < 0:
            verdict = "worse"
        return Comparison(difference.value, interval, verdict, len(difference.seed_variances) == 2)

    @property
    def deviations(self) -> list[str]:
        return list(dict.fromkeys(deviation for result in self.results for deviation in result.deviations))

    def select_task_metrics(self, values: dict[str, float]) -> dict[str, float]:
        """Return the `values` that belong to the primary metric, or all of them if there is none."""
        if not self.metric.key:
            return values
        specs = map(self.first_result.get_metric_spec, values)
        return {spec.key: values[spec.key] for spec in specs if spec.belongs_to(self.metric.key)}

    @property
    def published(self) -> dict[str, float]:
        return self.select_task_metrics(self.first_result.published)

    @property
    def gaps(self) -> dict[str, float]:
        """Means minus published values. Empty if the row deviates, or the values are not the authors'."""
        if self.deviations or self.first_result.provenance:
            return {}
        means = {key: self.get_mean(key) for key in self.published}
        return {key: mean - self.published[key] for key, mean in means.items() if mean is not None}

    @property
    def source_note(self) -> str:
        """How the published value was obtained, where that differs from every densebench run."""
        return read_source_notes().get(self.first_result.source or "", "") if self.published else ""

    @property
    def backbone(self) -> str:
        """The backbone names, without the paths of their weights."""
        names = select_backbone_arguments(self.first_result.config).values()
        return ", ".join(name if name.endswith("@random") else name.partition("@")[0] for name in names)

    @property
    def device(self) -> str:
        return _format_device(self.first_result)

    def get_cost(self, key: str) -> Any:
        """Return the median of the cost `key`, or None. Timings count only if measured on `device`."""
        results = self.results
        if key not in ("parameters", "gflops"):
            results = [result for result in results if _format_device(result) == self.device]
        values: list[Any] = [value for result in results if (value := result.cost.get(key)) is not None]
        return statistics.median(values) if values else None

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings and shortened fingerprints that can distinguish this row from another."""
        result = self.first_result
        settings = select_active_settings(result.config)
        digests = {key: (digest or "")[:6] for key, digest in result.fingerprints.items()}
        settings |= {key: digests.get(key, "") for key in ("code", "data")}
        settings |= {f"{key} content": digest for key, digest in digests.items() if "." in key}
        if evaluation_code := result.evaluation.get("code"):
            settings["evaluation_code"] = evaluation_code[:6]
        if (precision := result.evaluation.get("precision")) != result.config.get("precision"):
            settings["evaluation_precision"] = precision or "device default"
        if size := result.evaluation.get("size"):
            settings["scoring_size"] = size
        return settings

    def get_differing_keys(self, other: "ReportRow") -> list[str]:
        """Return the keys of `settings` whose values differ in `other`."""
        all_keys = self.settings | other.settings
        return [key for key in all_keys if self.settings.get(key) != other.settings.get(key)]

    def format_setting(self, key: str) -> str:
        """Return the value of the setting `key` as text, even if it is disabled."""
        return format_setting(key, self.settings.get(key, self.first_result.config.get(key)))


@cache
def read_source_notes() -> dict[str, str]:
    """Return the notes in `source_notes.yaml`, by a result's `source`."""
    return read_yaml_file(Path(__file__).with_name("source_notes.yaml"))


def _format_device(result: Result) -> str:
    precision = result.environment["precision"]
    return f"{result.environment['device']}, {PRECISION_LABELS.get(precision, precision)}"
