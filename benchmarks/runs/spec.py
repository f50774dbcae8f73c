"""The planner's output: picklable descriptions of a run and of its evaluations."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.utils.hashing import hash_json
from datamodules.contract import format_list
from lightning_modules.base.tta import Views

from .recipe import Recipe, RunOptions
from .record import RunHeader
from .schema import EvaluationIdentity, FingerprintUpdates


@dataclass(frozen=True)
class CodeChanges:
    """How the code of a run differs from version 1 of its model on the released source."""

    versions: tuple[str, ...] = ()
    """The model versions above 1, and the names of the behavior changes that apply."""
    local_edits: dict[str, str] = field(default_factory=dict)
    """The digests of the edited files of densebench that apply."""

    def apply_to(self, fingerprint: str) -> str:
        """Return `fingerprint` combined with these changes. Without any, it stays the same."""
        has_changes = self.versions or self.local_edits
        return hash_json([fingerprint, self.versions, self.local_edits]) if has_changes else fingerprint

    @property
    def digest(self) -> str:
        """Empty without changes."""
        return self.apply_to("")

    @property
    def deviations(self) -> list[str]:
        return [f"local edits to {format_list(self.local_edits, 3)}"] if self.local_edits else []


@dataclass(frozen=True)
class EvaluationSpec:
    """One evaluation. It is done once a `Result` has `config` as its `evaluation`."""

    config: EvaluationIdentity
    deviations: list[str] = field(default_factory=list)
    published: dict[str, float] = field(default_factory=dict)
    source: str = ""
    provenance: str | None = None
    transfer_dataset: str | None = None
    """The evaluated dataset, if it is not the training dataset."""

    @property
    def split(self) -> str:
        return self.config["split"]

    @property
    def split_label(self) -> str:
        return f"{self.transfer_dataset} {self.split}" if self.transfer_dataset else self.split

    @property
    def views(self) -> Views:
        window = self.config.get("window")
        return Views(tuple(self.config.get("scales", ())), (window[0], window[1]) if window else None)

    @property
    def directory_name(self) -> str:
        """Its name under `scores/`, where every evaluation but a run's first is stored."""
        return "-".join(re.findall(r"[\w.]+", f"{self.split_label} {self.views}"))

    def get_reference_fields(self) -> dict[str, Any]:
        """Return the fields of `Result` that relate it to the paper, as keyword arguments."""
        return {
            "published": self.published,
            "source": self.source or None,
            "provenance": self.provenance,
            "deviations": self.deviations,
        }


@dataclass(frozen=True, kw_only=True)
class RunSpec(RunHeader):
    """One training and its evaluations: all that the worker process needs.

    Constructor arguments stay JSON values in `config`. Their types may be defined in a user's file, and the
    worker imports the run's copy of that file.
    """

    recipe: Recipe
    options: RunOptions
    evaluations: list[EvaluationSpec]
    trained_on: dict[str, list[str]]
    """The training splits of each dataset, including those of the runs that provide the initial weights."""
    directory: Path
    data_directory: Path
    initial_weights: Path | None = None
    references: dict[str, str] = field(default_factory=dict)
    """The paths of custom datasets, by name. They are not part of the run's identity."""
    content_hashes: frozenset[str] = frozenset()
    """The hashes of the custom images that the weights are trained on."""
    data_deviations: list[str] = field(default_factory=list)
    """How the training data, the initial weights and the code differ from the official ones."""
    sweep: str | None = None
    command: tuple[str, ...] = ()
    """The arguments of a command that plans only this run and the runs that it starts from."""
    code_changes: CodeChanges = field(default_factory=CodeChanges)
    source_digests: dict[Path, str] = field(default_factory=dict)
    """The digests of a custom model's files. They are trusted even on a node without the home directory."""
    trust_code: bool = False
    fingerprint_updates: FingerprintUpdates = field(default_factory=dict)
    """Those of the stored run in `directory`, including any that are not saved yet."""

    def get_dataset_reference(self, name: str) -> str:
        """Return the reference that `open_dataset` takes for the dataset called `name`."""
        return self.references.get(name, name)
