"""Live logging of a run: online with a login, offline without one, and never with a prompt."""

import math
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import wandb
from lightning.pytorch.loggers import Logger

from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.recipe import RunOptions
from benchmarks.runs.result import RESULT_FILE, Result
from benchmarks.runs.spec import RunSpec
from benchmarks.utils.console import log_message
from benchmarks.utils.signals import StopRequested, is_stop_requested
from benchmarks.visualization.images import SampleImage
from benchmarks.visualization.videos import SampleVideo

from .environment import sanitize_process
from .keys import STEP_KEY
from .media import convert_to_media
from .payload import RunPayload
from .session import MAX_ID_REPLACEMENTS, RunDeletedError, Session
from .wandb_internals import stop_service

OPEN_TIMEOUT_SECONDS = 10
CLOSE_TIMEOUT_SECONDS = 60
KILLED_EXIT_CODE = 255


class AsyncWandbLogger(Logger):
    """Drives a `WandbLogger` from one background thread. Used directly, it would block or fail the training.

    A failure is reported once and ends the logging, never the run. `densebench sync` uploads the remainder.
    Before `open_session`, all calls are ignored.
    """

    name = "wandb"
    version = None

    def __init__(self, run_directory: RunDirectory) -> None:
        self.run_directory = run_directory
        self.executor = ThreadPoolExecutor(1)
        self.session: Session | None = None
        self.last_logged_step: float = 0
        self.logged_keys: set[str] = set()
        """Media keys that the server or a log already has."""

    def open_session(self, options: RunOptions) -> Future[None]:
        """Start logging. A run that is resumed or evaluated again continues under the same id."""
        sanitize_process()
        result_files = self.run_directory.result_files
        return self.executor.submit(self._call_guarded, self._open_session, options, result_files)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Ignore `params`: the config is read from `run.json`, and redacted."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Enqueue the history row of `step`. It is dropped if W&B had that step when the session opened."""

        def log_row(session: Session) -> None:
            if step is None or step > self.last_logged_step:
                session.logger.log_metrics(metrics, step)

        self._submit_action(log_row)

    def log_result(self, result: Result, samples: Sequence[SampleImage | SampleVideo]) -> None:
        """Enqueue the summary and the tables of `result`, and its `samples` if `log_images` allows them."""

        def log_summary_and_media(session: Session) -> None:
            session.run.summary.update(session.payload.build_summary([result]))
            allowed_samples = samples if session.payload.allows_images(result) else []
            self._log_new_media(session, result, convert_to_media(allowed_samples, result.metric_specs))

        self._submit_action(log_summary_and_media)

    def close_session(self, exit_code: int) -> Future[None]:
        """Log the stored results that W&B lacks, finish the run with `exit_code`, and stop the service."""

        def finish_session(session: Session) -> None:
            results = session.payload.select_results(session.run.summary.keys(), include_unlogged=True)
            for result in results:
                self._log_new_media(session, result)
            session.finish_run(results, exit_code)

        self._submit_action(finish_session)
        return self.executor.submit(self._call_guarded, stop_service)

    def _log_new_media(self, session: Session, result: Result, images: dict[str, Any] | None = None) -> None:
        if new_keys := set(session.payload.list_media_keys(result)) - self.logged_keys:
            session.log_media(result, new_keys, images)
            self.logged_keys |= new_keys

    def _submit_action(self, action: Callable[[Session], object]) -> None:
        self.executor.submit(self._call_guarded, lambda: self.session and action(self.session))

    def _call_guarded(self, action: Callable[..., object], *arguments: Any) -> None:
        try:
            action(*arguments)
        except Exception as error:  # the errors of wandb's service process share no base class
            self.session = None
            log_message(f"W&B logging failed. Upload this run later with `densebench sync`: {error!r}")

    def _open_session(self, options: RunOptions, previous_result_files: list[Path]) -> None:
        stop_service()  # a service that user code has started has the unsanitized environment
        if (mode := wandb.setup().settings.mode) == "disabled":
            return log_message("W&B is disabled.")
        payload = RunPayload.from_run_directory(self.run_directory, options)
        state = payload.state
        # A log that is truncated or has no result is replaced by one that starts at the first row.
        appends = bool(previous_result_files and state.list_logs()) and not state.incomplete_marker.exists()
        state.write_settings(payload.destination, payload.log_images)
        state.incomplete_marker.touch()
        if not appends:
            for log in state.list_offline_logs():
                shutil.rmtree(log)
        # Pending offline logs must reach the server before any later row.
        is_online = mode not in ("offline", "dryrun") and not state.list_pending_logs()
        if is_online and (session := _open_online_session(payload)):
            self.last_logged_step = session.run.summary.get(STEP_KEY, 0)
            self.logged_keys = set(session.run.summary.keys())
            appends = appends and session.run.resumed  # False for a new id or a new project
            log_message(f"W&B: {session.run.url}")
        else:
            session = Session(payload, "offline", resume=appends)
            log_message("W&B is offline.")
        if appends:
            self.last_logged_step = math.inf
            for result in self.run_directory.results:
                if result.directory / RESULT_FILE in previous_result_files:
                    self.logged_keys.update(payload.list_media_keys(result))
        self.session = session


def _open_online_session(payload: RunPayload) -> Session | None:
    try:
        if wandb.login(prompt=False, verify=False):
            for _ in range(MAX_ID_REPLACEMENTS):
                with suppress(RunDeletedError):
                    return Session(payload, "online")
    except wandb.Error as error:
        log_message(f"W&B is unreachable, so this run is logged offline: {error}")
    return None


@contextmanager
def track_run(spec: RunSpec, active: bool) -> Iterator[AsyncWandbLogger]:
    """Yield the logger of `spec`, and close it within a timeout. `active` is True on global rank 0 only."""
    logger = AsyncWandbLogger(RunDirectory(spec.directory))
    if not active:
        yield logger
        return
    wait([logger.open_session(spec.options)], OPEN_TIMEOUT_SECONDS)
    exit_code = 1
    try:
        yield logger
        exit_code = 0
    except StopRequested:
        exit_code = KILLED_EXIT_CODE
        raise
    finally:
        closing, start_time = logger.close_session(exit_code), time.monotonic()
        while wait([closing], 0.2).not_done:
            timeout = OPEN_TIMEOUT_SECONDS if is_stop_requested() else CLOSE_TIMEOUT_SECONDS
            if time.monotonic() - start_time > timeout:
                log_message(f"W&B timed out after {timeout} seconds. Upload the rest with `densebench sync`.")
                break
