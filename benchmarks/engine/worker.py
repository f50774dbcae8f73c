"""The work of one rank: the remaining training steps of a run, then its pending evaluations."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace

from lightning.pytorch.strategies import Strategy

from backbones import skip_pretrained_weights
from benchmarks.callbacks.progress import ProgressReporter
from benchmarks.callbacks.seeding import seed_generators
from benchmarks.config.datasets import open_dataset
from benchmarks.config.models import ModelEntry, find_stored_model
from benchmarks.inference.model_loading import apply_depth_statistics
from benchmarks.planning.fingerprints.data import find_unreadable_samples
from benchmarks.planning.identity import check_evaluation_inputs, check_training_inputs, get_splits
from benchmarks.runs.checkpoints import Checkpoint, recover_checkpoint
from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.failure import Failure
from benchmarks.runs.schema import write_json
from benchmarks.runs.spec import RunSpec
from benchmarks.tracking.wandb_logger import track_run
from benchmarks.utils.console import log_message
from benchmarks.utils.hardware import Hardware, disable_malloc_trim
from benchmarks.utils.kernel_cache import enable_kernel_cache
from benchmarks.utils.progress import ProgressUpdate
from benchmarks.utils.signals import STOPPED_EXIT_CODE, StopRequested, is_stop_requested
from benchmarks.utils.user_code.trust import trust_digests
from datamodules.contract import DatasetInfo, InputError, format_list
from datamodules.datasets.base import DenseDataset
from lightning_modules.base.checkpoint import load_state, read_checkpoint
from lightning_modules.base.module import BenchmarkModule
from lightning_modules.base.weights import load_weights

from .evaluate import evaluate_split
from .failures import FAILED_EXIT_CODE, describe_exception
from .fit import fit_model
from .trainer import init_strategy


def main(spec: RunSpec, process_count: int, send_message: Callable[[ProgressUpdate | Failure], None]) -> int:
    """Execute `spec` as one of `process_count` processes on this machine, and return the exit code."""
    try:
        disable_malloc_trim()
        enable_kernel_cache()
        hardware = Hardware.detect()
        hardware.limit_thread_count(process_count)
        options = replace(
            spec.options, workers=hardware.get_worker_count(spec.options.workers, process_count)
        )
        execute_run(replace(spec, options=options), init_strategy(hardware), send_message)
    except StopRequested:
        return STOPPED_EXIT_CODE
    except (Exception, SystemExit) as error:
        send_message(describe_exception(error, spec))
        return FAILED_EXIT_CODE
    return 0


def execute_run(spec: RunSpec, strategy: Strategy, report_progress: ProgressReporter) -> None:
    """Verify that the inputs of `spec` are unchanged since planning, then train and evaluate."""
    directory = RunDirectory(spec.directory)
    dataset = open_run_dataset(spec)
    training_datasets = {"data": dataset}
    if spec.recipe.mix:
        training_datasets["mix"] = open_run_dataset(spec, spec.recipe.mix)
    evaluations = [
        (evaluation, open_run_dataset(spec, name) if (name := evaluation.transfer_dataset) else dataset)
        for evaluation in strategy.broadcast(directory.list_pending_evaluations(spec))
    ]
    trust_digests(spec.source_digests.values())
    model_entry = find_stored_model(spec.directory, directory.read_record(), spec.trust_code)
    checkpoint = _load_checkpoint(directory, strategy)
    if strategy.is_global_zero:
        check_training_inputs(spec, model_entry, training_datasets, is_new=not checkpoint)
        for evaluation, evaluation_dataset in evaluations:
            check_evaluation_inputs(spec, model_entry, evaluation_dataset, evaluation)
    model = _build_model(model_entry, spec, dataset.info, checkpoint, verbose=strategy.is_global_zero)
    if is_stop_requested():
        raise StopRequested

    with track_run(spec, active=strategy.is_global_zero) as tracker:
        try:
            cost = fit_model(model, training_datasets, spec, checkpoint, strategy, tracker, report_progress)
        except InputError:
            if directory.has_checkpoint:
                _record_unreadable_samples(spec, training_datasets, model.requirements.fields)
            raise
        for evaluation, evaluation_dataset in evaluations:
            if strategy.is_global_zero:  # again, because training can take days
                check_evaluation_inputs(spec, model_entry, evaluation_dataset, evaluation)
            outputs = evaluate_split(
                model,
                evaluation_dataset,
                spec,
                evaluation,
                directory.choose_result_directory(evaluation.directory_name),
                command=spec.command,
                workers=spec.options.workers,
                training_cost=cost,
                report_progress=report_progress,
            )
            if outputs:
                tracker.log_result(*outputs)


def open_run_dataset(spec: RunSpec, name: str | None = None) -> DenseDataset:
    """Open the training dataset of `spec` with its `data.` settings, or the dataset `name` without them."""
    reference = spec.get_dataset_reference(name or spec.dataset_name)
    return open_dataset(reference, spec.data_directory, {} if name else spec.config)


def _load_checkpoint(directory: RunDirectory, strategy: Strategy) -> Checkpoint | None:
    """Only rank 0 renames corrupt checkpoints. The other ranks then read the intact one."""
    checkpoint = recover_checkpoint(directory) if strategy.is_global_zero else None
    if strategy.broadcast(checkpoint is not None) and not strategy.is_global_zero:
        return read_checkpoint(directory.checkpoint_path)
    return checkpoint


def _build_model(
    entry: ModelEntry, spec: RunSpec, info: DatasetInfo, checkpoint: Checkpoint | None, verbose: bool
) -> BenchmarkModule:
    seed_generators(spec.config["seed"], Hardware.detect().accelerator)
    with skip_pretrained_weights() if checkpoint or spec.initial_weights else nullcontext():
        model = entry.cls(apply_depth_statistics(info, checkpoint), **entry.parse_arguments(spec.config))
    if checkpoint:
        load_state(model, checkpoint["state_dict"], RunDirectory(spec.directory).checkpoint_path)
        if verbose:
            log_message(f"Resuming from step {checkpoint['global_step']} of {spec.recipe.steps}.")
    elif spec.initial_weights:
        new_keys = load_weights(model, spec.initial_weights, for_training=True)
        if new_keys and verbose:
            layers = format_list(dict.fromkeys(key.rpartition(".")[0] for key in new_keys), 12)
            log_message(f"Loaded {spec.initial_weights}. Newly initialized layers: {layers}.")
    model.optimisation = spec.recipe
    model.scoring_size = spec.options.scoring_size
    return model


def _record_unreadable_samples(
    spec: RunSpec, datasets: dict[str, DenseDataset], fields: tuple[str, ...]
) -> None:
    """Repairing these samples changes the data's fingerprint, but must not invalidate the checkpoint."""
    log_message("Reading all training samples, so that the run can resume after they are repaired.")
    with suppress(InputError, OSError):  # must not replace the error that stopped training
        samples = {
            key: find_unreadable_samples(dataset, get_splits(spec.config, key), fields)
            for key, dataset in datasets.items()
        }
        if sample_names := [name for unreadable in samples.values() for name in unreadable]:
            log_message(f"Unreadable training samples: {format_list(sample_names, 20)}.")
            write_json(RunDirectory(spec.directory).unreadable_samples_path, {"samples": samples})
