"""Resolving the `init` setting to a file of weights, and to the architecture that the file requires."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from benchmarks.config.models import ModelEntry, find_stored_model
from benchmarks.runs.directory import RunDirectory
from benchmarks.utils.file_cache import hash_file
from datamodules.contract import InputError
from datamodules.datasets.registry import DATASETS
from lightning_modules.base.checkpoint import AlternativeWeights, read_checkpoint

from .experiment import Experiment
from .planned_run import PlannedRun


class CorruptRunError(InputError):
    """A run's record, result or downloaded `init` file is corrupt. The run and its children are skipped."""


@dataclass(frozen=True)
class WeightDownload:
    """An alternative weight file that is not in DATA/weights yet. It replaces the row's `replaced_file`."""

    weights: AlternativeWeights
    path: Path
    replaced_file: str


@dataclass(frozen=True)
class InitialWeights:
    """The weights that a run starts from, and the data they were trained on. The default is from scratch."""

    file: Path | None = None
    fingerprint: str | None = None
    trained_on: dict[str, list[str]] = field(default_factory=dict)
    content_hashes: frozenset[str] = frozenset()
    parent_run: PlannedRun | None = None
    alternative: AlternativeWeights | None = None
    """Set if `file` is one of the model's `alternative_weights`."""
    download: WeightDownload | None = None

    @classmethod
    def from_run(cls, run: PlannedRun) -> Self:
        """The final checkpoint of `run`. It may not exist yet, so the run's tag is its fingerprint."""
        directory = run.directory
        return cls(
            directory.checkpoint_path, directory.tag, run.spec.trained_on, run.spec.content_hashes, run
        )

    @classmethod
    def from_file(cls, file: Path, model: ModelEntry) -> Self:
        """An existing `file`, which may be a run's checkpoint or an alternative that `model` declares."""
        file_digest = hash_file(file)
        for weights in model.cls.alternative_weights.values():
            if file_digest.startswith(weights.sha256_prefix):
                return cls(file, weights.sha256_prefix, alternative=weights)
        directory = RunDirectory(file.parent)
        return cls(file, file_digest, directory.trained_on, directory.content_hashes)

    @classmethod
    def from_alternative(cls, weights: AlternativeWeights, replaced_file: str, data_directory: Path) -> Self:
        """`weights` instead of the absent `replaced_file`. The download does not change the fingerprint."""
        file = data_directory / "weights" / weights.file_name
        download = None if file.is_file() else WeightDownload(weights, file, replaced_file)
        if not download and not hash_file(file).startswith(weights.sha256_prefix):
            raise CorruptRunError(
                f"{file}: its SHA-256 starts with {hash_file(file)}, expected {weights.sha256_prefix}. "
                "Delete the file to have it downloaded again."
            )
        return cls(file, weights.sha256_prefix, alternative=weights, download=download)


def find_weights_file(init: object, data_directory: Path) -> Path | None:
    """Return the file that `init` names in DATA/weights or as a path. For a run directory, its checkpoint."""
    paths = (data_directory / "weights" / init, Path(init).expanduser()) if isinstance(init, str) else ()
    files = (RunDirectory(path).checkpoint_path if path.is_dir() else path for path in paths)
    return next((file for file in files if file.is_file()), None)


def find_model_reference(init: str, file: Path, trust_code: bool) -> str | None:
    """Return the model of the run directory `init`. If `init` names `file` itself, execute no code."""
    run = RunDirectory(file.parent)
    if Path(init).name == file.name or not run.record_path.exists():
        return None
    return find_stored_model(run.path, run.read_record(), trust_code).reference


def apply_checkpoint_arguments(file: Path, experiment: Experiment) -> Experiment:
    """Return a built-in `experiment` with the model arguments of `file`, where its own may not fit them."""
    arguments = _read_model_arguments(file, file.stat().st_mtime_ns)
    if arguments is None:
        return experiment
    settings = experiment.resolve_settings().training_settings
    backbones = {key: value for key, value in settings.items() if key.endswith("backbone")}
    if "model.backbone" in arguments:  # the file has no additional backbone that it does not name
        arguments = {key: None for key in backbones if experiment.accepts_setting(key, None)} | arguments
    has_same_backbones = all(
        _get_architecture(arguments.get(key, value)) == _get_architecture(value)
        for key, value in backbones.items()
    )
    if experiment.dataset in DATASETS and has_same_backbones:
        return experiment
    return experiment.apply_overrides(
        {key: arguments[key] for key in arguments if key not in experiment.varies}
    )


def _get_architecture(backbone: object) -> str:
    """Strip the pretrained tag and the weight file from a backbone setting."""
    return re.sub(r"\.[^:]*", "", str(backbone).partition("@")[0])


@lru_cache(maxsize=4)
def _read_model_arguments(file: Path, mtime_ns: int) -> dict[str, Any] | None:
    """Return the `model.` settings of `file` except per-class lists. `mtime_ns` invalidates the cache."""
    checkpoint = read_checkpoint(file)
    if metadata := checkpoint.get("densebench"):
        class_count = len(metadata["data"]["classes"])
        return {
            f"model.{name}": value
            for name, value in metadata["arguments"].items()
            if not (isinstance(value, list) and len(value) == class_count)
        }
    has_backbone = any(".extractor." in str(key) for key in checkpoint.get("state_dict", checkpoint))
    return None if has_backbone else {"model.backbone": None}  # an author's file has the paper's own trunk
