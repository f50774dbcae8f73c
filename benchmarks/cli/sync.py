"""`densebench sync`: upload what W&B lacks of each run."""

import os
from contextlib import suppress
from pathlib import Path

import wandb

from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.discovery import find_runs
from benchmarks.tracking.environment import sanitize_process
from benchmarks.tracking.state import UploadState
from benchmarks.tracking.upload import sync_run
from benchmarks.tracking.wandb_internals import stop_service
from benchmarks.tracking.workspace_process import publish_workspace
from benchmarks.utils.console import log_message
from datamodules.contract import InputError


def main(run_directory: Path | None, output_directory: Path) -> int:
    """Upload `run_directory`, or else the runs in `output_directory`. Return 1 if an upload failed."""
    root = run_directory or output_directory
    runs = [run for run in find_runs(root, max_depth=1) if run.record_path.exists()]
    if not runs:
        raise InputError(f"{root}: contains no run.")
    sanitize_process()
    os.environ["WANDB_MODE"] = "online"
    tracked_runs = [run for run in runs if UploadState(run).is_tracked()]
    upload_count = failure_count = 0
    try:
        if tracked_runs:
            _verify_login()
        for position, run in enumerate(tracked_runs, 1):
            try:
                upload_count += _sync_unless_running(run)
            except Exception as error:  # the errors of wandb's service process share no base class
                failure_count += 1
                log_message(f"{run.path} could not be uploaded: {error}. Run the same command again.")
                if (remaining_count := len(tracked_runs) - position) and not _is_server_reachable():
                    log_message(f"W&B is unreachable, so the other {remaining_count} runs were not checked.")
                    break
    finally:
        stop_service()
    total_count = upload_count + failure_count
    log_message(f"Uploaded {upload_count} of {total_count} runs that W&B lacked.", stderr=False)
    publish_workspace(root)
    return int(bool(failure_count))


def _verify_login() -> None:
    try:
        if not wandb.login(prompt=False, verify=True):
            raise InputError("Uploading needs a login: run `wandb login`, or set WANDB_API_KEY.")
    except wandb.Error as error:
        raise InputError(f"W&B is unreachable, or rejected the login: {error}") from error


def _is_server_reachable() -> bool:
    with suppress(InputError):
        _verify_login()
        return True
    return False


def _sync_unless_running(run: RunDirectory) -> bool:
    """Return whether anything was uploaded."""
    if not (lock := run.try_lock()):
        log_message(f"{run.path} is running, and was skipped.")
        return False
    try:
        return sync_run(run)
    finally:
        lock.release()
