"""Loading the model of a finished run from its directory alone."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from backbones import skip_pretrained_weights
from benchmarks.config.models import find_stored_model
from benchmarks.runs.directory import RunDirectory, read_result
from benchmarks.runs.record import RunRecord
from benchmarks.runs.result import RESULT_FILE
from benchmarks.runs.spec import EvaluationSpec
from datamodules.contract import DatasetInfo, InputError, format_list
from lightning_modules.base.checkpoint import (
    CorruptCheckpointError,
    get_saved_dataset_info,
    load_state,
    read_checkpoint,
)
from lightning_modules.base.module import BenchmarkModule


def load_model(path: Path, trust_code: bool = False) -> BenchmarkModule:
    """Return the model of the run at `path`, on the CPU and in evaluation mode.

    It has the size and the views of the first evaluation. `trust_code` allows the run's code to execute.
    """
    run, record, checkpoint = read_finished_run(path)
    entry = find_stored_model(run.path, record, trust_code)
    info = get_saved_dataset_info(checkpoint)
    assert info
    with skip_pretrained_weights():
        model = entry.cls(info, **entry.parse_arguments(record.config))
    load_state(model, checkpoint["state_dict"], run.checkpoint_path)
    model.scoring_size = checkpoint["densebench"]["scoring_size"]
    if run.has_result:
        evaluation = EvaluationSpec(read_result(run.path / RESULT_FILE).evaluation)
        size = evaluation.config["size"]
        model.scoring_size = (size[0], size[1]) if isinstance(size, list) else size
        model.scoring_views = evaluation.views
    model.setup("predict")
    return model.eval()


def locate_run(path: Path) -> RunDirectory:
    """Return the run at `path`, which is its directory or a file in it."""
    return RunDirectory(path.parent if path.is_file() else path)


def read_finished_run(path: Path) -> tuple[RunDirectory, RunRecord, dict[str, Any]]:
    """Return the directory, record and last checkpoint of a run. `path` is the directory or a file in it."""
    run = locate_run(path)
    for required_file in (run.record_path, run.checkpoint_path):
        if not required_file.is_file():
            nested_runs = sorted(file.parent for file in run.path.glob(f"*/{RESULT_FILE}"))
            hint = f" Specify one of the runs in it: {format_list(nested_runs)}." if nested_runs else ""
            raise InputError(f"{run.path}: not a trained run. It has no {required_file.name}.{hint}")
    if path.is_file() and ".ckpt" in path.suffixes and path != run.checkpoint_path:
        raise InputError(f"{path}: a run is loaded from {run.checkpoint_path.name}. Specify {run.path}.")
    return run, *_read_final_checkpoint(run, run.checkpoint_path)


def check_weights_finished(weights: Path) -> None:
    """Raise `InputError` if `weights` is a checkpoint of a run that is unfinished or corrupt."""
    run = RunDirectory(weights.resolve().parent)
    if run.record_path.exists() and weights.resolve() in (run.checkpoint_path, run.previous_checkpoint_path):
        _read_final_checkpoint(run, weights)


def apply_depth_statistics(info: DatasetInfo, checkpoint: Mapping[str, Any] | None) -> DatasetInfo:
    """Return `info` with the depth mean, standard deviation and cap that `checkpoint` was trained with."""
    saved = get_saved_dataset_info(checkpoint or {})
    if not (saved and {"depth", "depth_truth"} & set(saved.fields)):
        return info
    return replace(info, depth_mean=saved.depth_mean, depth_std=saved.depth_std, depth_cap=saved.depth_cap)


def _read_final_checkpoint(run: RunDirectory, path: Path) -> tuple[RunRecord, dict[str, Any]]:
    """Return the run's record and its checkpoint at `path`, after checking that both are complete."""
    run.validate_files()
    record = run.read_record()
    remedy = "Run the same `densebench bench` again to finish it."
    try:
        checkpoint = read_checkpoint(path)
    except CorruptCheckpointError as error:
        raise CorruptCheckpointError(f"{error} {remedy}") from error
    if not {"global_step", "densebench"} <= checkpoint.keys():
        raise InputError(f"{path}: was not saved by densebench.")
    step, total_steps = checkpoint["global_step"], record.config["steps"]
    if step < total_steps:
        raise InputError(f"{path}: training stopped at step {step} of {total_steps}. {remedy}")
    return record, checkpoint
