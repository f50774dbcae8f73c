"""A run's identity: its config, with fingerprints of code, data and weights, and its directory."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from backbones.extractors import validate_spec
from backbones.spec import BackboneSpec, select_backbone_arguments
from benchmarks.config.models import ModelEntry
from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.spec import CodeChanges, EvaluationSpec, RunSpec
from benchmarks.utils.file_cache import hash_file
from benchmarks.utils.files import sanitize_file_name
from benchmarks.utils.hashing import hash_json
from datamodules.contract import InputError
from datamodules.datasets.base import DenseDataset

from .experiment import ResolvedExperiment
from .fingerprints.arguments import find_backbone_files, hash_argument_files
from .fingerprints.code import find_evaluation_changes, find_training_changes
from .fingerprints.data import compute_fingerprint, summarize_split
from .run_data import TrainingData
from .stored_runs import StoredRun, StoredRuns

FINGERPRINT_DESCRIPTIONS = {
    "code": "the model's code",
    "data": "the training data",
    "mix": "the mixed-in data",
    "init": "the initial weights",
}
Config = Mapping[str, Any]


def describe_fingerprint(key: str) -> str:
    """Return what the fingerprint `key` covers, for messages."""
    return FINGERPRINT_DESCRIPTIONS.get(key, f"the file of {key}")


def create_config(
    settings: ResolvedExperiment,
    training: TrainingData,
    seed: int,
    init_fingerprint: str | None,
    data_directory: Path,
) -> tuple[dict[str, Any], CodeChanges]:
    """Return a run's config, and the changes that its code fingerprint includes."""
    model = settings.experiment.model
    config = {
        "model": model.name,
        "dataset": training.dataset.name,
        "seed": seed,
        **settings.training_settings,
    }
    if not model.project or any(b"Backbone(" in file.content for file in model.project.files.values()):
        for text in select_backbone_arguments(config).values():
            validate_spec(BackboneSpec.parse(text))
    datasets = [dataset for dataset, _ in training.sources]
    changes = find_training_changes(model, settings.requirements, config, datasets)
    fingerprints = {"code": changes.apply_to(model.fingerprint), "init": init_fingerprint}
    for key, (dataset, splits) in zip(("data", "mix"), training.sources, strict=False):
        fingerprints[key] = summarize_split(dataset, splits).fingerprint
    return config | {"fingerprints": fingerprints | hash_argument_files(config, data_directory)}, changes


def get_splits(config: Config, dataset_key: str) -> str:
    """Return the training splits of the dataset whose fingerprint key is `data` or `mix`."""
    return config["train"] if dataset_key == "data" else "train"


def compute_tag(config: Config, defaults: Config) -> str:
    """Return `<hash of all but the code>-<hash of the code>`.

    Settings that equal their `defaults` are omitted, so that adding a setting keeps the tags of finished
    runs. So are the paths of files whose content has a fingerprint.
    """
    fingerprints = dict(config["fingerprints"])
    code_hash = fingerprints.pop("code")[:6]
    settings = {key: value for key, value in config.items() if key not in defaults or value != defaults[key]}
    backbones = select_backbone_arguments(config)
    for key in (key for key in fingerprints if "." in key):
        settings[key] = BackboneSpec.parse(backbones[key]).network if "@" in backbones.get(key, "") else None
    return f"{hash_json(settings | {'init': None, 'fingerprints': fingerprints})[:10]}-{code_hash}"


class RunDirectories:
    """Assigns directories in `output_directory` to the runs of one plan. `reuse` is `--reuse`."""

    def __init__(self, output_directory: Path, stored_runs: StoredRuns, reuse: bool) -> None:
        self.output_directory = output_directory
        self.reuse = reuse
        self.paths_by_tag = {
            RunDirectory(path).tag: path for path in sorted(output_directory.glob("*_seed*_*"))
        }
        self.runs_by_key: dict[tuple[object, ...], list[StoredRun]] = defaultdict(list)
        for path in self.paths_by_tag.values():
            run = stored_runs.runs.get(path)
            if run and run.record:
                self.runs_by_key[_get_lookup_key(run.record.config)].append(run)

    def find_directory(self, settings: ResolvedExperiment, config: Config) -> tuple[Path, bool]:
        """Return the directory for `config`, and whether `--reuse` accepted one that other code wrote."""
        defaults = settings.defaults
        tag = compute_tag(config, defaults)
        current_tags = {RunDirectory(path): stored_tag for stored_tag, path in self.paths_by_tag.items()}
        for run in self.runs_by_key[_get_lookup_key(config)]:
            if run.updates or run.is_legacy:
                current_tags[run.directory] = compute_tag(run.config, defaults)
        matches = [directory for directory, other in current_tags.items() if other == tag]
        match = max(
            matches, key=lambda run: (run.has_result, run.has_checkpoint, run.tag == tag), default=None
        )
        if self.reuse and not (match and match.has_started):
            prefix = tag.partition("-")[0]
            checkpoints = [
                path
                for directory, other in current_tags.items()
                for path in (directory.checkpoint_path, directory.previous_checkpoint_path)
                if other.startswith(prefix) and path.exists()
            ]
            if checkpoints:
                return max(checkpoints, key=lambda path: path.stat().st_mtime).parent, True
        if match:
            return match.path, False
        name = f"{sanitize_file_name(settings.experiment.name)}_seed{config['seed']}_{tag}"
        return self.paths_by_tag.setdefault(tag, self.output_directory / name), False


def _get_lookup_key(config: Config) -> tuple[object, ...]:
    return config["model"], config["dataset"], config["seed"]


def check_training_inputs(
    spec: RunSpec, model: ModelEntry, datasets: Mapping[str, DenseDataset], is_new: bool
) -> None:
    """Raise `InputError` if an input has changed since `spec` was planned, which can be days earlier.

    `datasets` has the keys `data` and perhaps `mix`. `is_new` means that there is no checkpoint.
    """
    config, planned = spec.config, spec.fingerprints
    current = {
        key: compute_fingerprint(dataset, get_splits(config, key)) for key, dataset in datasets.items()
    }
    files = hash_argument_files(config, spec.data_directory)
    unused = set() if is_new else find_backbone_files(config).keys()  # the checkpoint has those weights
    current |= {key: files.get(key, "") for key in {*files, *planned} - unused if "." in key}
    if is_new and spec.initial_weights and "-" not in planned["init"]:  # a tag identifies another run
        current["init"] = hash_file(spec.initial_weights)[: len(planned["init"])]
    changed = [key for key, value in current.items() if value != planned.get(key)]
    imported = model.project.files if model.project else {}  # the run's copies have other paths
    is_edited = any(
        spec.source_digests.get(path, file.digest) != file.digest for path, file in imported.items()
    )
    code_changes = find_training_changes(model, model.get_requirements(config), config, datasets.values())
    if is_edited or code_changes != spec.code_changes:
        changed.append("code")
    _raise_if_changed([describe_fingerprint(key) for key in changed])


def check_evaluation_inputs(
    spec: RunSpec, model: ModelEntry, dataset: DenseDataset, evaluation: EvaluationSpec
) -> None:
    """Raise `InputError` if the data or the code of `evaluation` has changed since `spec` was planned."""
    changed = []
    if compute_fingerprint(dataset, evaluation.split) != evaluation.config["fingerprint"]:
        changed.append(f"the data of {evaluation.split_label}")
    needs = model.get_requirements(spec.config)
    code_changes = find_evaluation_changes(model, needs, spec.config, dataset, spec.code_changes)
    if code_changes.digest != evaluation.config.get("code", ""):
        changed.append("the evaluation's code")
    _raise_if_changed(changed)


def _raise_if_changed(subjects: list[str]) -> None:
    if subjects:
        raise InputError(f"{' and '.join(subjects)} changed after the run was planned. Repeat the command.")
