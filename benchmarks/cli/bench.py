"""`densebench bench`: plan the runs, then execute each in its own process, so that a crash is isolated."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.config.datasets import (
    CUSTOM_DATASET_KINDS,
    get_dataset_name,
    list_installed_datasets,
    open_dataset,
    resolve_data_directory,
    resolve_dataset_reference,
)
from benchmarks.launchers.local import LocalLauncher, get_device_groups
from benchmarks.launchers.slurm import SlurmLauncher
from benchmarks.launchers.slurm_options import SlurmOptions
from benchmarks.planning.planner import Plan
from benchmarks.planning.selection import BenchRequest
from benchmarks.planning.weight_downloads import download_weights
from benchmarks.report.terminal import print_results
from benchmarks.report.writer import refresh_report
from benchmarks.tracking.workspace_process import publish_workspace
from benchmarks.utils.console import log_message
from benchmarks.utils.hardware import Hardware
from benchmarks.utils.progress import OUTPUT_ERRORS
from datamodules.contract import InputError
from datamodules.datasets.registry import DATASETS

from .plan_table import print_plan, print_skipped


def main(
    suite: str | None,
    data_directory: Path | None,
    datasets: list[str] | None,
    devices: int,
    launcher: str,
    slurm: list[str],
    dry_run: bool,
    use_cpu: bool,
    **arguments: Any,
) -> int:
    """Plan, launch and report. Return the exit status. `arguments` are further fields of `BenchRequest`."""
    if slurm and launcher != "slurm":
        raise InputError("--slurm sets options of --launcher slurm. Add --launcher slurm.")
    data_directory = resolve_data_directory(data_directory)
    hardware = Hardware.detect(use_cpu)
    slurm_options = SlurmOptions.from_arguments(slurm, devices, use_cpu) if launcher == "slurm" else None
    device_groups = [] if slurm_options else get_device_groups(hardware, devices)
    installed = list_installed_datasets(data_directory)
    references = [resolve_dataset_reference(name, Path(), data_directory) for name in datasets or []]
    references = list(dict.fromkeys(references))
    if not suite:
        has_gpus = (bool(slurm_options) and not use_cpu) or hardware.accelerator == "cuda"
        candidates = [name for name in references or installed if name in installed]
        suite = choose_default_suite(has_gpus, data_directory, candidates)
    for reference in (name for name in references if name not in DATASETS):
        log_message(f"Reading {get_dataset_name(reference)}.")
    plan = Plan(BenchRequest(suite, data_directory, datasets=references, devices=devices, **arguments))

    stderr = not dry_run  # the plan is the result of a dry run
    device = f"{devices} x {hardware.device_model}" if devices > 1 else hardware.device
    # The GPUs of a SLURM job are unknown here, so its worker checks the precision.
    precisions = _resolve_precisions(plan, hardware) if use_cpu or not slurm_options else []
    target = slurm_options or f"{device}, precision {' and '.join(precisions)}"
    log_message(f"Suite {plan.suite.name} on {target}.", stderr)
    if not (installed or references or plan.dataset_notes):
        log_message(
            f"No dataset is in {data_directory}. `densebench data list` says how to get them.", stderr
        )
    if slurm_options:
        print_plan(plan, stderr, queued=SlurmLauncher(plan, slurm_options).get_job_states())
    else:
        print_plan(plan, stderr, device=hardware.device_model, concurrent_runs=len(device_groups))
    if dry_run:
        return 2 if plan.has_errors else 0

    _prepare_launch(plan)
    if slurm_options:
        failures = SlurmLauncher(plan, slurm_options).submit_missing_runs()
    else:
        local_launcher = LocalLauncher(plan, device_groups)
        if signal_number := local_launcher.execute_plan():
            with suppress(*OUTPUT_ERRORS):
                log_message("densebench: interrupted. Repeat the command to resume.")
            return 128 + signal_number
        failures = local_launcher.failures
    output_directory = plan.request.output_directory
    print_results([run.spec for run in plan.runs], failures)
    refresh_report(output_directory)
    publish_workspace(output_directory)
    log_message(f"Checkpoints, histories, sample images and logs are in {output_directory}.")
    return 2 if plan.has_errors else max((failure.exit_status for failure in failures.values()), default=0)


def _resolve_precisions(plan: Plan, hardware: Hardware) -> list[str]:
    """Return the precisions of the unfinished runs. Raise `InputError` if `hardware` lacks one."""
    names = {run.spec.recipe.precision for run in plan.runs}
    if names != {None}:  # reading the states takes time
        names = {run.spec.recipe.precision for run in plan.runs if run.state != "done"}
    return sorted({hardware.apply_precision(name).precision for name in names or {None}})


def _prepare_launch(plan: Plan) -> None:
    """Download initial weights and create the output directory. Raise `InputError` if no run remains."""
    if not plan.runs:
        message = "There is nothing to run: no requested model and dataset are available and compatible."
        supported = [
            get_dataset_name(name) for name in plan.suite.defaults if name not in CUSTOM_DATASET_KINDS
        ]
        if supported and not plan.skipped:
            message += f" The suite has recipes for {', '.join(supported)}."
        raise InputError(message)
    print_skipped(download_weights(plan))
    if not plan.runs:
        raise InputError("There is nothing to run: the initial weights could not be downloaded.")
    plan.request.output_directory.mkdir(parents=True, exist_ok=True)
    plan.stored_runs.save_updates()


def choose_default_suite(has_gpus: bool, data_directory: Path, datasets: list[str]) -> str:
    """Return `paper` if `has_gpus` and one of `datasets` is official and full-size, and otherwise `quick`."""
    for name in datasets if has_gpus else []:
        with suppress(InputError, OSError):  # the plan reports a dataset's errors
            if not open_dataset(name, data_directory, {}).list_deviations("train"):
                return "paper"
    return "quick"
