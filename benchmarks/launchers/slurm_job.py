"""The body of a SLURM job: one task per node starts that node's ranks, and node 0 requeues the job."""

import time
from contextlib import nullcontext

import submitit
import torch

from benchmarks.report.writer import refresh_report
from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.failure import EARLY_EXIT_MESSAGE, STOPPED_MESSAGE
from benchmarks.runs.spec import RunSpec
from benchmarks.utils.console import log_message
from benchmarks.utils.cpu import hide_gpus
from benchmarks.utils.locking import Lock
from benchmarks.utils.progress import ProgressBars
from benchmarks.utils.signals import TIME_LIMIT_SIGNAL, SignalHandler

from .process import DeviceGroup, RunProcess, wait_for_activity
from .slurm_options import run_slurm_command


class RunIncompleteError(Exception):
    """Fails the job, so that dependent jobs do not start. submitit does not handle `SystemExit`."""


def run_slurm_job(spec: RunSpec, devices: int, has_gpus: bool, use_cpu: bool = False) -> None:
    """Execute `spec` on this node's `devices`. Every job updates the report, so the last one completes it."""
    directory = RunDirectory(spec.directory)
    if use_cpu:  # SLURM resets the submitter's CUDA_VISIBLE_DEVICES
        hide_gpus()
    is_first_node = submitit.JobEnvironment().node == 0
    try:
        # Replaces submitit's handlers, which requeue before the run has saved, and at most three times.
        with (
            SignalHandler() as signals,
            _wait_for_lock(directory, signals) if is_first_node else nullcontext(),
        ):
            _supervise_run(spec, devices, has_gpus, signals)
    finally:
        if is_first_node and (directory.has_result or directory.last_failure):
            refresh_report(spec.directory.parent)


def _wait_for_lock(directory: RunDirectory, signals: SignalHandler) -> Lock:
    while not (lock := directory.try_lock()):
        if signals.received_signals:
            raise RunIncompleteError("the run is locked by another process.")
        time.sleep(1)
    directory.remove_stale_files()
    return lock


def _supervise_run(spec: RunSpec, devices: int, has_gpus: bool, signals: SignalHandler) -> None:
    job = submitit.JobEnvironment()
    directory = RunDirectory(spec.directory)
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if has_gpus and gpu_count < devices:
        raise _record_failure(directory, f"torch detects {gpu_count} of {devices} GPUs on {job.hostname}.")

    initial_progress = _read_progress(directory)
    process = RunProcess(spec, _create_device_group(job, devices), ProgressBars())
    while not process.poll_process():
        wait_for_activity([process])
        if signals.received_signals:
            process.request_stop()
    if process.failure:
        raise RunIncompleteError(process.failure.cause)
    # A run that retrains lost weights has steps left but no pending evaluation.
    has_steps_left = process.was_stopped and directory.saved_step < spec.recipe.steps
    if job.node > 0 or not (directory.list_pending_evaluations(spec) or has_steps_left):
        return
    if not process.was_stopped:
        raise _record_failure(directory, EARLY_EXIT_MESSAGE)
    if TIME_LIMIT_SIGNAL not in signals.received_signals:
        raise RunIncompleteError(STOPPED_MESSAGE)
    if _read_progress(directory) == initial_progress:
        raise _record_failure(directory, "no progress within the time limit. Increase --slurm time.")
    log_message(f"Requeuing job {job.job_id} at step {directory.saved_step}, before its time limit.")
    run_slurm_command("scontrol", "requeue", job.job_id)
    raise RunIncompleteError("the run resumes in the next allocation.")


def _create_device_group(job: submitit.JobEnvironment, devices: int) -> DeviceGroup:
    if job.num_nodes == 1:
        return DeviceGroup(devices)
    rendezvous = {"MASTER_ADDR": job.hostnames[0], "MASTER_PORT": str(20_000 + int(job.raw_job_id) % 10_000)}
    return DeviceGroup(devices, node_count=job.num_nodes, node_rank=job.node, environment=rendezvous)


def _read_progress(directory: RunDirectory) -> tuple[int, int]:
    return directory.saved_step, len(directory.results)


def _record_failure(directory: RunDirectory, message: str) -> RunIncompleteError:
    directory.write_failure(message)
    return RunIncompleteError(message)
