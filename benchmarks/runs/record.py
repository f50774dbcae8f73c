"""What identifies a run: the header that its spec, record and results share, and `run.json`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict

from .schema import FingerprintUpdates, RequiredConfig, require_schema

STORED_KEYS = {
    "data_deviations": "data_departures",
    "data_directory": "data",
    "deviations": "departures",
    "evaluation": "scoring",
    "exclusions": "left_out",
    "provenance": "standing",
}
"""The key in `run.json` or `result.json` of each field that is stored under another name."""


@dataclass(frozen=True, kw_only=True)
class RunHeader:
    """The name and the configuration of a set of weights."""

    __pydantic_config__: ClassVar = ConfigDict(alias_generator=lambda name: STORED_KEYS.get(name, name))

    name: str
    variant: str | None = None
    varies: tuple[str, ...] | None = None
    """The settings in which a variant differs from its full model."""
    suite: str | None = None
    config: Annotated[dict[str, Any], require_schema(RequiredConfig)]
    """The JSON document that is hashed: `model`, `dataset`, `seed`, training settings and `fingerprints`."""

    @property
    def model_name(self) -> str:
        return self.config["model"]

    @property
    def dataset_name(self) -> str:
        """The training dataset."""
        return self.config["dataset"]

    @property
    def seed(self) -> int | None:
        """None for weights that were trained elsewhere."""
        return self.config["seed"]

    @property
    def fingerprints(self) -> dict[str, Any]:
        """Digests by `code`, `data`, `mix`, `init`, and each setting that names a file."""
        return self.config["fingerprints"]

    def get_header_fields(self) -> dict[str, Any]:
        """Return the fields of `RunHeader`, as keyword arguments for a subclass or for `replace`."""
        return {header_field.name: getattr(self, header_field.name) for header_field in fields(RunHeader)}

    def apply_updates(self, updates: FingerprintUpdates) -> Self:
        """Return a copy in which `updates` replace the stored fingerprints."""
        fingerprints = dict(self.fingerprints)
        for key, replacements in updates.items():
            if current := update_fingerprint(fingerprints.get(key), replacements):
                fingerprints[key] = current
        return replace(self, config=self.config | {"fingerprints": fingerprints})

    def to_document(self) -> dict[str, Any]:
        """Return the fields under their stored keys."""
        return {STORED_KEYS.get(name, name): value for name, value in asdict(self).items()}


@dataclass(frozen=True, kw_only=True)
class RunRecord(RunHeader):
    """The content of `run.json`, which is written before training. `RunSpec` describes the shared fields."""

    sweep: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """The `RunOptions` of the first attempt, as JSON values."""
    trained_on: dict[str, list[str]]
    data_deviations: list[str] = field(default_factory=list)
    references: dict[str, str] = field(default_factory=dict)
    split: str | None = None
    """The split of the first evaluation."""
    data_directory: str = "data"
    model_file: str | None = None
    """The copy of a custom model's file, relative to the run directory."""
    source_files: dict[str, str] | None = None
    """The digests of that model's original files, by path. None for a run of 0.8.0 or earlier."""
    code_changes: str = ""
    """The `digest` of the run's `CodeChanges`."""
    reused_by: list[str]
    """The fingerprints of other code for which `--reuse` accepted this run."""


def update_fingerprint(fingerprint: str | None, replacements: Mapping[str, str]) -> str | None:
    """Apply `replacements` to `fingerprint` in order. They form a chain if data was repaired repeatedly."""
    for stored, current in replacements.items():
        if (fingerprint or "") == stored:
            fingerprint = current
    return fingerprint
