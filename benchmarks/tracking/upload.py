"""Uploading what the server lacks of one run, until the server confirms that it has all of it."""

import time
from contextlib import suppress
from dataclasses import replace

import wandb

from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.history import HistoryRows, recover_history
from benchmarks.runs.result import Result

from .payload import RunPayload
from .remote import RunDifference, compare_run, count_history_rows, fetch_run
from .replay import replay_logs
from .session import MAX_ID_REPLACEMENTS, RunDeletedError, Session
from .transaction_log import read_records
from .wandb_internals import stop_service

UPLOAD_ATTEMPTS = 3
POLL_DELAYS_SECONDS = (1, 2, 4, 8)
"""The server indexes an upload asynchronously, so missing data is queried again before it is resent."""


class UploadError(Exception):
    """The server still lacks part of a run after the last attempt."""


def sync_run(run_directory: RunDirectory) -> bool:
    """Complete the server's copy, and return whether anything was uploaded. The caller holds the lock."""
    for _ in range(MAX_ID_REPLACEMENTS):
        with suppress(RunDeletedError):
            return _upload_run(RunPayload.from_run_directory(run_directory))
    raise UploadError(f"the server rejected {MAX_ID_REPLACEMENTS} run ids as deleted")


def _upload_run(payload: RunPayload) -> bool:
    """Replay the offline logs, then upload the remaining difference from the run directory."""
    state, remote_run = payload.state, fetch_run(payload)
    is_incomplete = state.incomplete_marker.exists()
    results = _select_logged_results(payload, set(remote_run.summary_metrics) if remote_run else set())
    rows = recover_history(state.run_directory.history_path)
    logs = state.list_pending_logs() if count_history_rows(remote_run) else state.list_offline_logs()
    # An incomplete log may have rows past the last checkpoint, so it is never replayed.
    has_uploaded = bool(logs) and not is_incomplete
    if has_uploaded:
        replay_logs(payload, logs)
        difference = _poll_difference(payload, rows, results)
    else:
        difference = compare_run(remote_run, payload, rows, results)

    if remote_run and not has_uploaded:  # the user may have renamed or regrouped it
        group = payload.redactor.redact_value(remote_run.group)
        payload = replace(payload, name=remote_run.name or payload.name, group=group)
    for _ in range(UPLOAD_ATTEMPTS):
        if not (difference or state.incomplete_marker.exists()):
            break
        _upload_difference(payload, rows, results, difference)
        has_uploaded = True
        difference = _poll_difference(payload, rows, results, until_equal=True)
    if difference:
        raise UploadError(f"after {UPLOAD_ATTEMPTS} attempts, {difference}")
    state.mark_synced(state.list_pending_logs())
    state.write_settings(payload.destination, payload.log_images)
    return has_uploaded


def _select_logged_results(payload: RunPayload, remote_keys: set[str]) -> list[Result]:
    """Exclude results of `densebench evaluate` and of WANDB_MODE=disabled, which appear in no log."""
    state = payload.state
    results = payload.select_results(remote_keys, include_unlogged=False)
    if len(results) == len(state.run_directory.result_files):
        return results
    local_keys, is_truncated = set[str](), True
    for log in state.list_logs():
        records = list(read_records(log))
        local_keys.update(item.key for record in records for item in record.summary.update)
        is_truncated = not any(record.HasField("exit") for record in records)  # the latest log decides
    return payload.select_results(
        remote_keys | local_keys, include_unlogged=is_truncated or state.incomplete_marker.exists()
    )


def _poll_difference(
    payload: RunPayload, rows: HistoryRows, results: list[Result], until_equal: bool = False
) -> RunDifference:
    """Wait for missing rows and files, and with `until_equal` for outdated values too."""
    for delay in (0, *POLL_DELAYS_SECONDS):
        time.sleep(delay)
        remote_run = fetch_run(payload)
        difference = compare_run(remote_run, payload, rows, results)
        is_missing_data = difference.missing_steps or difference.missing_media_keys
        if remote_run is None or not (difference if until_equal else is_missing_data):
            break
    return difference


def _upload_difference(
    payload: RunPayload, rows: HistoryRows, results: list[Result], difference: RunDifference
) -> None:
    state = payload.state
    was_incomplete = state.incomplete_marker.exists()
    try:
        # This machine's metadata and load would be attributed to the training.
        session = Session(
            payload, "online", x_disable_meta=True, x_disable_stats=True, x_save_requirements=False
        )
    except wandb.Error:
        if not was_incomplete:  # nothing was logged, so the offline logs can still be replayed
            state.incomplete_marker.unlink()
        raise
    try:
        state.mark_synced(state.list_pending_logs())  # replaying them now would duplicate rows
        for step in difference.missing_steps:
            session.logger.log_metrics(rows[step], step)
        for result in results:
            session.log_media(result, difference.missing_media_keys)
        session.finish_run(results, exit_code=int(not state.run_directory.has_result))
    finally:
        stop_service(exit_code=1)  # applies only to a session that has not finished
