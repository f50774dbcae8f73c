"""Finding the inputs that have changed since a run was trained, for `evaluate` to report."""

from contextlib import suppress
from operator import itemgetter
from pathlib import Path

from benchmarks.config.models import ModelEntry
from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.record import RunRecord
from benchmarks.runs.spec import CodeChanges, EvaluationSpec
from benchmarks.utils.hashing import hash_source
from datamodules.contract import InputError
from datamodules.datasets.base import DenseDataset

from .fingerprints.arguments import find_backbone_files, hash_argument_files
from .fingerprints.data import summarize_split
from .identity import describe_fingerprint


def find_changed_model_inputs(record: RunRecord, model: ModelEntry, changes: CodeChanges) -> dict[str, str]:
    """Return the code and files that `model` now uses and the run did not: a digest by description."""
    stored = record.fingerprints
    differences = {}
    code = changes.apply_to(model.fingerprint)
    is_same_code = changes.digest == record.code_changes if model.project else code == stored["code"]
    if not is_same_code:
        differences[describe_fingerprint("code")] = code
    for path, source_digest in _find_edited_sources(record).items():
        if model.project and path in model.project.files:
            differences[path.name] = source_digest
    current = hash_argument_files(record.config, Path(record.data_directory))
    for key in stored.keys() - find_backbone_files(record.config).keys():  # the checkpoint has those weights
        if key.startswith("model.") and current.get(key, stored[key]) != stored[key]:
            differences[describe_fingerprint(key)] = current[key]
    return differences


def list_change_notices(
    run: RunDirectory,
    record: RunRecord,
    model: ModelEntry,
    dataset: DenseDataset | None,
    spec: EvaluationSpec,
) -> list[str]:
    """Describe the changes that do not affect `model`. `dataset` is the training dataset, if it is open."""
    notices = [
        f"{path} has changed since the run began. The run's copy of it is evaluated."
        for path in _find_edited_sources(record)
        if model.project and path not in model.project.files
    ]
    with suppress(InputError):  # the training split need not be present
        splits = record.config["train"]
        if dataset and summarize_split(dataset, splits).fingerprint != record.fingerprints["data"]:
            notices.append(f"The training data, {dataset.name} {splits}, has changed since the run began.")
    get_target = itemgetter("dataset", "split", "protocol")
    evaluations = (result.evaluation for result in run.results)
    first = next((other for other in evaluations if get_target(other) == get_target(spec.config)), None)
    if first and first["fingerprint"] != spec.config["fingerprint"]:
        notices.append(f"The data of {spec.split_label} has changed since the run's first evaluation on it.")
    return notices


def _find_edited_sources(record: RunRecord) -> dict[Path, str]:
    """Return the current digest of each of the model's original files that still exists and was edited."""
    edited = {}
    for name, stored_digest in (record.source_files or {}).items():
        path = Path(name)
        with suppress(OSError):
            if path.is_file() and (current := hash_source(path.read_bytes())) != stored_digest:
                edited[path] = current
    return edited
