"""Adapter for the private APIs of `wandb` and `wandb-workspaces`, where they have no public equivalent."""

from contextlib import AbstractContextManager, suppress
from pathlib import Path
from threading import Timer
from typing import Any
from unittest import mock

import psutil
import wandb
from wandb.proto import wandb_internal_pb2
from wandb.sdk.lib.gitlib import GitRepo
from wandb.sdk.wandb_config import Config

STOP_TIMEOUT_SECONDS = 10
Record: Any = wandb_internal_pb2.Record  # type: ignore[attr-defined]
"""The protobuf message that a transaction log consists of."""


def set_stream_id(record: Any, run_id: str) -> None:
    """Address the log record `record` to the run `run_id`."""
    record._info.stream_id = run_id


def set_view_id(workspace: Any, view_id: str) -> None:
    """Fix the URL of `workspace`. Otherwise every `save` of a new `Workspace` creates another view."""
    workspace._internal_name = f"nw-{view_id}-v"


def get_git_remote_url(directory: Path) -> str | None:
    """Return the remote URL that the client would log for a run in `directory`."""
    return GitRepo(root=str(directory)).remote_url


def ignore_config_defaults() -> AbstractContextManager[Any]:
    """Stop `wandb.init` from adding ./config-defaults.yaml, unredacted, to the config. No setting does."""
    return mock.patch.object(Config, "_load_defaults")


def stop_service(exit_code: int | None = None) -> None:
    """Call `wandb.teardown`, and kill the service if it has not exited after `STOP_TIMEOUT_SECONDS`.

    `teardown` has no timeout. It waits forever if its request is lost, which happens when the service is
    still answering a query that has timed out.
    """
    timer = Timer(STOP_TIMEOUT_SECONDS, _kill_service)
    timer.start()
    try:
        with suppress(SystemExit):  # wandb exits with the status of a service that was killed
            wandb.teardown(exit_code)
    finally:
        timer.cancel()


def _kill_service() -> None:
    for process in psutil.Process().children():
        with suppress(psutil.Error):
            if process.name() == "wandb-core":
                process.kill()
