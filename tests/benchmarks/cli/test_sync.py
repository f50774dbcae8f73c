"""`densebench sync` and `log_images`, with the real W&B client, a fake server and fake runs."""

import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import wandb
from lightning.pytorch.utilities import rank_zero_only
from PIL import Image

from benchmarks.cli import sync
from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.history import write_history
from benchmarks.runs.recipe import RunOptions
from benchmarks.tracking import replay, session, upload
from benchmarks.tracking.wandb_logger import track_run
from tests.support.fake_runs import create_fake_run
from tests.support.fake_wandb import serve_in_process_client

STEP, STEPS, RUN_ID = "trainer/global_step", [1, 5, 10], "0123456789abcdef"
ROWS = {step: {"train/loss": 1 / step} for step in STEPS}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(upload, "POLL_DELAYS_SECONDS", ())
    monkeypatch.setattr(sync, "publish_workspace", lambda _: None)  # covered in test_wandb_logger.py
    with serve_in_process_client(monkeypatch) as fake_server:
        yield fake_server


def update_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def write_run(dataset="camvid", name="net", **options):
    directory = create_fake_run(
        name, scoring={"dataset": dataset}, split="test", config=options.pop("config", ())
    )
    update_json(directory / "run.json", options=options)
    write_history(directory / "history.csv", ROWS)
    (directory / "pictures").mkdir()
    Image.new("RGB", (8, 8), "red").save(directory / "pictures/a_segmentation.png")
    Image.new("RGB", (8, 8), "blue").save(directory / "pictures/b.gif")
    return directory


def add_evaluation(directory, name, dataset, **fields):
    shutil.copytree(directory / "pictures", directory / "scores" / name / "pictures")
    result_file = Path(shutil.copy(directory / "result.json", directory / "scores" / name))
    evaluation = json.loads(result_file.read_text())["scoring"] | {"dataset": dataset, "split": name}
    update_json(result_file, scoring=evaluation, **fields)


def log_run(directory, mode, **options):
    """Log the stored history and results, as a worker does that finds them complete."""
    wandb.teardown()
    spec = SimpleNamespace(directory=directory, options=RunOptions(**options))
    with mock.patch.dict(os.environ, WANDB_MODE=mode), track_run(spec, active=True) as logger:
        for step, row in ROWS.items():
            logger.log_metrics(row, step)


def write_legacy_log(directory, project="densebench", config=None, **settings):
    """Write an unfiltered offline log with the calls that 0.8.0 made."""
    (directory / "wandb-id.txt").write_text(RUN_ID)
    options = {"id": RUN_ID, "project": project, "config": config, "settings": {"console": "off"} | settings}
    with wandb.init(mode="offline", dir=directory, **options) as run:
        for step, row in ROWS.items():
            run.log(row | {STEP: step})
        masks = {"truth": {"mask_data": np.ones((8, 8), np.uint8)}}
        media = {
            "test/pictures": [wandb.Image(np.full((8, 8, 3), 99, np.uint8), masks=masks)],
            "test/clips": [wandb.Video(str(directory / "pictures/b.gif"), format="gif")],
            "test/iou_by_class": wandb.Table(["class", "iou"], data=[["a", 1.0]]),
        }
        run.summary.update({"test/split": "test", "boards/outdated/miou": 1.0})
        run.log(media | {STEP: 10})
    wandb.teardown()
    (log_file,) = directory.glob("wandb/offline-run-*/*.wandb")
    return log_file


def assert_complete(run, directory, has_images=True):
    result = json.loads((directory / "result.json").read_text())
    assert run.id == (directory / "wandb-id.txt").read_text()
    assert run.list_steps("train/loss") == STEPS
    assert run.summary["test/miou"] == result["metrics"]["miou"]
    history = {key: value for line in run.lines.values() for key, value in json.loads(line).items()}
    assert history["test/iou_by_class"]["path"] in run.files
    assert run.exit_code == 0
    if has_images:
        assert history["test/pictures"]["filenames"][0] in run.files
        assert history["test/clips"]["videos"][0]["path"] in run.files
    else:
        assert run.list_images() == run.list_steps("test/pictures") == run.list_steps("test/clips") == []
        assert not run.summary.keys() & {"test/pictures", "test/clips"}


def test_sync_uploads_a_legacy_log_that_is_falsely_marked_synced(cli, server):
    directory = write_run(config={"model.note": "x" * 100_000})  # the run record spans four blocks
    write_legacy_log(directory).with_suffix(".wandb.synced").touch()
    assert "1 of 1" in cli("sync").assert_success()
    assert_complete(run := server.get_only_run(), directory)
    assert not [key for key in run.summary if key.startswith("boards/outdated")]
    assert run.summary["test/pictures"]["all_masks"][0]["truth"]["path"] in run.files
    assert "0 of 0" in cli("sync").assert_success()
    assert len(run.lines) == len(STEPS) + 1


@pytest.mark.parametrize("endpoint", ["file_stream", "/storage/"])
def test_sync_fails_until_the_server_has_the_rows_and_the_files(cli, server, monkeypatch, endpoint):
    monkeypatch.setattr(upload, "UPLOAD_ATTEMPTS", 1)
    log_run(directory := write_run(), "offline")
    server.reject_request = lambda path: endpoint in path
    outcome = cli("sync")
    assert (outcome.status, "0 of 1" in outcome.out) == (1, True), outcome.err
    assert list(directory.glob("wandb/offline-run-*/*.synced"))
    server.reject_request = lambda _: False
    assert "1 of 1" in cli("sync").assert_success()
    assert_complete(server.get_only_run(), directory)


def test_sync_retries_a_failed_upload_within_one_command(cli, server):
    log_run(directory := write_run(), "offline")
    rejections = iter([True])
    server.reject_request = lambda path: "file_stream" in path and next(rejections, False)
    assert "1 of 1" in cli("sync").assert_success()
    assert_complete(server.get_only_run(), directory)


def test_sync_uploads_rows_that_are_missing_before_the_last_step(cli, server):
    log_run(directory := write_run(), "online")
    run = server.get_only_run()
    run.lines = dict(enumerate([run.lines[0], run.lines[3]]))
    assert "1 of 1" in cli("sync").assert_success()
    assert_complete(run, directory)
    assert run.list_steps("test/pictures") == [10]


def test_sync_obeys_and_remembers_the_project_and_the_entity(cli, server):
    write_legacy_log(directory := write_run(), project="logged")
    cli("sync").assert_success()
    with mock.patch.dict(os.environ, WANDB_PROJECT="requested", WANDB_ENTITY="team"):
        cli("sync").assert_success()
    assert list(server.runs) == [("me", "logged", RUN_ID), ("team", "requested", RUN_ID)]
    assert_complete(server.runs["team", "requested", RUN_ID], directory)
    del server.runs["me", "logged", RUN_ID]
    assert "0 of 0" in cli("sync").assert_success()


def test_sync_times_out_on_a_stalled_upload_and_keeps_the_log(cli, server, monkeypatch):
    log_run(directory := write_run(), "offline")
    server.stall_request = lambda path: "file_stream" in path
    server.responding.clear()
    monkeypatch.setattr(replay, "REPLAY_TIMEOUT_SECONDS", 3)
    outcome = cli("sync")
    assert (outcome.status, "timed out after 3 seconds" in outcome.err) == (1, True), outcome.err
    (log_file,) = directory.glob("wandb/offline-run-*/*.wandb")
    assert not log_file.with_suffix(".wandb.synced").exists()


def test_sync_times_out_on_an_unresponsive_server(cli, server):
    log_run(write_run(), "offline")
    server.responding.clear()
    os.environ["WANDB_HTTP_TIMEOUT"] = "1"
    cli("sync").assert_refused("unreachable")


@pytest.mark.parametrize(("mode", "status"), [("offline", 410), ("online", 409)])
def test_sync_uploads_a_deleted_run_completely_under_a_new_id(cli, server, monkeypatch, mode, status):
    log_run(directory := write_run(), mode)
    cli("sync").assert_success()
    shutil.copytree("runs", "copy", symlinks=True)
    server.delete_run(deleted_run := server.get_only_run())
    server.deleted_run_status = status
    monkeypatch.setattr(session, "INIT_TIMEOUT_SECONDS", 3)
    assert "1 of 1" in cli("sync").assert_success()
    assert server.get_only_run().id != deleted_run.id
    assert_complete(server.get_only_run(), directory)
    cli("sync", "--out", "copy").assert_success()
    assert_complete(server.get_only_run(), directory)


def test_sync_removes_private_images_credentials_and_the_sweep_from_a_legacy_log(cli, server):
    secrets = ["slurm-jwt-0123", "git-token-0123", "model-token-0123", "argument-0123", "default-0123"]
    directory = write_run("patients", config={"model.hub_token": secrets[2]})
    sys.argv[1:] = ["--slurm", f"setup=export X={secrets[3]}"]
    with mock.patch.dict(os.environ, SLURM_JWT=secrets[0], WANDB_SWEEP_ID="sweep", WANDB_RUN_ID="merged"):
        log_file = write_legacy_log(
            directory,
            config={"model_hub_token": secrets[2], "login": secrets[4]},
            git_remote_url=f"https://{secrets[1]}:@git.invalid/a.git",
        )
    original_content = log_file.read_bytes()
    assert log_file.name == "run-merged.wandb"
    assert all(secret.encode() in original_content for secret in secrets)

    cli("sync").assert_success()
    assert_complete(run := server.get_only_run(), directory, has_images=False)
    assert (run.id, run.project, run.fields.get("sweep")) == (RUN_ID, "densebench", None)
    assert "wandb-metadata.json" in run.files
    uploaded_content = b"".join(server.request_bodies)
    assert [secret for secret in secrets if secret.encode() in uploaded_content] == []
    assert log_file.read_bytes() == original_content


@pytest.mark.parametrize(
    ("log_images", "expected_keys"), [(None, {"test"}), (True, {"test", "scores/private"}), (False, set())]
)
@pytest.mark.parametrize("uploader", ["logger", "sync"])
def test_log_images_applies_to_the_dataset_of_each_result(cli, server, uploader, log_images, expected_keys):
    directory = write_run(log_images=log_images)
    add_evaluation(directory, "private", "patients")
    if uploader == "logger":
        log_run(directory, "online", log_images=log_images)
    else:
        (directory / "wandb").mkdir()
        (directory / "wandb/incomplete").touch()
    assert ("1 of 1" if uploader == "sync" else "0 of 0") in cli("sync").assert_success()
    run = server.get_only_run()
    assert "scores/private/iou_by_class" in run.summary
    for kind in ("images", "videos"):
        directories = [Path(name).parent for name in run.files if name.startswith(f"media/{kind}/")]
        assert {path.relative_to(f"media/{kind}").as_posix() for path in directories} == expected_keys


@pytest.mark.parametrize(("dataset", "values"), [("patients", [True, None]), ("camvid", [None, False, None])])
def test_later_attempt_withdraws_the_images_of_a_pending_log(cli, server, dataset, values):
    directory = write_run(dataset, log_images=values[0])
    for log_images in values:
        log_run(directory, "offline", log_images=log_images)
    assert list(directory.glob("wandb/offline-run-*/files/media/images/test/*.png"))
    cli("sync").assert_success()
    assert_complete(server.get_only_run(), directory, has_images=False)


def test_online_attempt_after_two_offline_logs_duplicates_no_row(cli, server):
    log_run(directory := write_run(), "offline")
    log_run(directory, "offline")
    cli("sync").assert_success()
    log_run(directory, "online")
    assert not (directory / "wandb/incomplete").exists()
    assert_complete(run := server.get_only_run(), directory)
    assert len(run.lines) == len(STEPS) + 1


def test_sync_sends_no_run_or_result_that_was_never_logged(cli, server):
    log_run(write_run(name="disabled"), "disabled")
    directory = write_run()
    add_evaluation(directory, "evaluated", "secret-a", command=["densebench", "evaluate"])
    log_run(directory, "offline")
    add_evaluation(directory, "disabled", "secret-b")
    log_run(directory, "disabled")
    assert "1 of 1" in cli("sync").assert_success()
    assert_complete(server.get_only_run(), directory)
    assert b"secret-" not in b"".join(server.request_bodies)


def test_sync_updates_the_config_and_the_summary_after_a_fingerprint_upgrade(cli, server, monkeypatch):
    log_run(directory := write_run(), "online")
    run = server.get_only_run()
    run.fields |= {"displayName": "renamed by the user", "groupName": "moved by the user"}
    old_row, old_lines = run.config["row"], dict(run.lines)
    old_entries = {key: value for key, value in run.summary.items() if key.startswith("boards/")}
    record, (result,) = RunDirectory(directory).read_record(), RunDirectory(directory).results
    record.fingerprints["data"] = result.evaluation["fingerprint"] = "upgraded"
    monkeypatch.setattr(RunDirectory, "read_record", lambda _: record)
    monkeypatch.setattr(RunDirectory, "results", [result])

    assert "1 of 1" in cli("sync").assert_success()
    assert (run.config["fingerprints_data"], run.config["row"] != old_row) == ("upgraded", True)
    new_entries = {key: value for key, value in run.summary.items() if key.startswith("boards/")}
    assert not new_entries.keys() & old_entries.keys()
    assert sorted(new_entries.values()) == sorted(old_entries.values()) != []
    assert run.lines == old_lines
    assert (run.fields["displayName"], run.fields["groupName"]) == (
        "renamed by the user",
        "moved by the user",
    )
    assert_complete(run, directory)
    assert "0 of 0" in cli("sync").assert_success()


def test_sync_completes_a_truncated_log_from_the_run_directory(cli, server):
    log_run(directory := write_run(), "offline")
    (log_file,) = directory.glob("wandb/offline-run-*/*.wandb")
    os.truncate(log_file, log_file.stat().st_size // 2)
    cli("sync").assert_success()
    assert_complete(server.get_only_run(), directory)


def test_sync_rejects_a_directory_without_runs(cli):
    cli("sync", "--out", "elsewhere").assert_refused("elsewhere", "no run")


def test_sync_uploads_from_a_process_with_an_inherited_nonzero_rank(cli, server, monkeypatch):
    directory = write_run()
    (directory / "wandb").mkdir()
    (directory / "wandb/incomplete").touch()
    monkeypatch.setattr(rank_zero_only, "rank", 1)
    assert "1 of 1" in cli("sync").assert_success()
    assert_complete(server.get_only_run(), directory)
