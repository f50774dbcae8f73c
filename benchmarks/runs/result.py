"""The result of one evaluation, as the engine writes it and as reports and W&B read it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import FiniteFloat

from lightning_modules.metrics.spec import MetricSpec, get_metric_spec

from .record import RunHeader, update_fingerprint
from .schema import (
    Cost,
    Environment,
    EvaluationIdentity,
    FingerprintUpdates,
    parse_document,
    read_json,
    require_schema,
    write_json,
)

RESULT_FILE = "result.json"
STATISTICS_FILE = "stats.npz"
GALLERY_FILE = "gallery.json"

Number = Annotated[float, require_schema(FiniteFloat)]
"""Pixel counts stay integers."""


@dataclass(frozen=True, kw_only=True)
class Result(RunHeader):
    """The content of `result.json`. The fields with a default may be absent from older files."""

    directory: Path
    """The directory that holds the file. It is not stored."""
    command: tuple[str, ...] = ()
    """The arguments of a command that reproduces this result."""
    evaluation: Annotated[EvaluationIdentity, require_schema(EvaluationIdentity)]
    inputs: tuple[str, ...] = ()
    """The fields that the network receives."""
    views: str | None = None
    """The name of the test-time augmentation."""
    metrics: dict[str, Number]
    """Unrounded values by metric key. Empty for a split with private labels."""
    metric_specs: tuple[MetricSpec, ...] = ()
    """What the model's tasks declare. Results of 0.9.0 and earlier have none: use `get_metric_spec`."""
    breakdown: Annotated[dict[str, dict[str, Any]], require_schema(dict[str, dict[str, FiniteFloat | None]])]
    """Values per class, range or video. An undefined one is NaN when computed, and None when read."""
    intervals: dict[str, Any] = field(default_factory=dict)
    """The low and high end of each 95% confidence interval, by metric key."""
    published: dict[str, Number]
    source: str | None
    provenance: str | None = None
    deviations: list[str]
    exclusions: list[str] = field(default_factory=list)
    """Notes on what could not be evaluated."""
    submission: str | None = None
    """The name of the archive for an evaluation server, in `directory`."""
    environment: Annotated[Environment, require_schema(Environment)]
    cost: Annotated[Cost, require_schema(Cost)]

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read `path` with its stored fingerprints. Raise `InputError` if it is corrupt."""
        return parse_document(path, read_json(path) | {"directory": path.parent}, cls)

    def get_metric_spec(self, key: str) -> MetricSpec:
        """Return the spec of the metric `key`: the stored one, or else a built-in or default one."""
        return get_metric_spec(key, self.metric_specs)

    def write_file(self) -> None:
        """Write `result.json` to `directory`, which marks the evaluation as done."""
        write_json(self.directory / RESULT_FILE, self.to_document())

    def to_document(self) -> dict[str, Any]:
        """Return the fields under their stored keys, and four top-level copies for users' scripts."""
        document = super().to_document()
        del document["directory"]
        copies = {"dataset": self.evaluation["dataset"], "split": self.evaluation["split"]}
        return {"name": self.name, "model": self.model_name, "seed": self.seed} | copies | document

    def apply_updates(self, updates: FingerprintUpdates) -> Self:
        """Return a copy in which `updates` replace the stored fingerprints, also of the evaluated data."""
        evaluation = self.evaluation.copy()
        replacements = updates.get(get_evaluation_key(evaluation["dataset"]), {})
        evaluation["fingerprint"] = update_fingerprint(evaluation["fingerprint"], replacements) or ""
        return replace(super().apply_updates(updates), evaluation=evaluation)


def get_evaluation_key(dataset_name: str) -> str:
    """Return the key in `FingerprintUpdates` for the evaluated splits of `dataset_name`."""
    return f"evaluation {dataset_name}"
