"""Each private W&B API that the adapter relies on."""

import subprocess
from pathlib import Path

import psutil
import pytest
import wandb
from wandb_workspaces.workspaces import Workspace

from benchmarks.tracking import wandb_internals
from tests.support.fake_wandb import serve_in_process_client


@pytest.fixture
def server(monkeypatch):
    with serve_in_process_client(monkeypatch) as fake_server:
        yield fake_server


def test_service_that_ignores_teardown_is_killed(server, monkeypatch):
    monkeypatch.setattr(wandb_internals, "STOP_TIMEOUT_SECONDS", 0.2)
    wandb.setup()
    (process,) = (child for child in psutil.Process().children() if child.name() == "wandb-core")
    process.suspend()
    wandb_internals.stop_service()
    assert not process.is_running()


def test_config_defaults_are_ignored_inside_the_context_only():
    Path("config-defaults.yaml").write_text("login:\n  value: secret\n")
    with wandb_internals.ignore_config_defaults():
        assert "login" not in wandb.Config()
    assert "login" in wandb.Config()


def test_git_remote_url_is_read_from_the_enclosing_repository():
    for command in ("init", "remote add origin https://git.invalid/a.git"):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    Path("run").mkdir()
    assert wandb_internals.get_git_remote_url(Path("run")) == "https://git.invalid/a.git"


def test_view_id_determines_the_workspace_url(server):
    workspace = Workspace(entity="me", project="densebench")
    wandb_internals.set_view_id(workspace, "0123456789a")
    assert workspace.url.endswith("/me/densebench?nw=0123456789a")


def test_stream_id_is_serialized():
    record = wandb_internals.Record()
    wandb_internals.set_stream_id(record, "run-id")
    assert b"run-id" in record.SerializeToString()
