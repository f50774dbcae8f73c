"""One logging session of a run, through Lightning's `WandbLogger`. Calls are synchronous and may raise."""

import os
from collections.abc import Collection
from typing import Any, Literal

import wandb
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from benchmarks.runs.result import Result
from benchmarks.utils.console import log_message

from .keys import LEADERBOARD_PREFIX, build_leaderboard_entries
from .media import build_tables, load_saved_media
from .payload import RunPayload
from .redaction import strip_url_credentials
from .state import Destination
from .wandb_internals import get_git_remote_url, ignore_config_defaults, stop_service

INIT_TIMEOUT_SECONDS = 20
FINISH_TIMEOUT_SECONDS = 50
DELETED_RUN_MESSAGE = "previously created and deleted"
MAX_ID_REPLACEMENTS = 10


class RunDeletedError(wandb.Error):
    """The server rejected the id of a deleted run. The run directory now holds a new id."""


class Session:
    """Opens the W&B run of `payload`. `extra_settings` are further `wandb.Settings`."""

    def __init__(
        self,
        payload: RunPayload,
        mode: Literal["online", "offline"],
        resume: bool = True,
        **extra_settings: Any,
    ) -> None:
        self.payload, self.state = payload, payload.state
        self.state.directory.mkdir(exist_ok=True)
        self.state.incomplete_marker.touch()
        os.environ.setdefault("WANDB_DATA_DIR", str(self.state.directory.absolute()))  # stages the tables
        run_id, run_path = self.state.get_run_id(), self.state.run_directory.path
        # The client removes a password from the remote's URL, but not a token in the user name or the query.
        remote_url = get_git_remote_url(run_path)
        settings = wandb.Settings(
            console="off",
            save_code=False,
            sagemaker_disable=True,
            git_remote_url=remote_url and strip_url_credentials(remote_url),
            init_timeout=INIT_TIMEOUT_SECONDS,
            finish_timeout=FINISH_TIMEOUT_SECONDS,
            finish_timeout_raises=True,
            **extra_settings,
        )
        # An inherited RANK or SLURM_PROCID would disable the logger.
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
        self.logger = WandbLogger(
            entity=payload.destination.entity,
            project=payload.destination.project,
            id=run_id,
            name=payload.name,
            group=payload.group,
            job_type="train",
            config=payload.config,
            save_dir=run_path,
            mode=mode,
            resume="allow" if resume else None,
            settings=settings,
        )
        try:
            with ignore_config_defaults():
                self.run: wandb.Run = self.logger.experiment
        except wandb.Error as error:
            stop_service()  # the service would keep run_id reserved
            if DELETED_RUN_MESSAGE not in str(error):
                raise
            self.state.replace_run_id()
            log_message(f"W&B run {run_id} was deleted. Uploading {run_path} as {self.state.get_run_id()}.")
            raise RunDeletedError(str(error)) from error
        destination = Destination(self.run.entity or None, payload.destination.project)
        self.state.write_settings(destination, payload.log_images)

    def log_media(self, result: Result, keys: Collection[str], images: dict[str, Any] | None = None) -> None:
        """Log the tables and images of `result` that are among `keys`. `images` default to the saved ones."""
        media: dict[str, Any] = dict(build_tables(result))
        if self.payload.allows_images(result):
            media |= load_saved_media(result) if images is None else images
        prefix = self.payload.get_prefix(result)
        if row := {key: value for name, value in media.items() if (key := f"{prefix}/{name}") in keys}:
            self.logger.log_metrics(row | build_leaderboard_entries(result), result.config["steps"])

    def finish_run(self, results: list[Result], exit_code: int) -> None:
        """Write the summary of all `results`, since an offline log's summary replaces the previous one."""
        summary = self.payload.build_summary(results)
        for key in set(self.run.summary.keys()) - summary.keys():
            if key.startswith(LEADERBOARD_PREFIX):
                del self.run.summary[key]
        self.run.summary.update(summary)
        self.run.finish(exit_code)
        self.state.incomplete_marker.unlink(missing_ok=True)
