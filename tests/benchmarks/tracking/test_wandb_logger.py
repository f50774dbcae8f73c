"""Live logging from `densebench bench`, with the real W&B client and a fake server."""

import json
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from wandb_workspaces.workspaces import Workspace

from benchmarks.runs.directory import RunDirectory
from benchmarks.tracking.workspace import build_sections
from benchmarks.tracking.workspace_process import publish_workspace
from tests.support.fake_runs import create_fake_run
from tests.support.fake_wandb import API_KEY, parse_record_items, read_log_records, serve_fake_wandb
from tests.support.fault_injection import AT_STEP_4, clear_fault, inject_fault, wait_until, write_fault_model
from tests.support.helpers import (
    TINY,
    build_overrides,
    get_only_run,
    list_runs,
    read_result_json,
    run_densebench,
    write_tiny,
)

KILL_STATEMENT = "os.kill(os.getpid(), signal.SIGKILL)"
ALL_STEPS = list(range(1, 9))


def assert_panels_match_keys(keys):
    """Assert which models each panel displays. `keys` maps each model to the keys that it has logged."""
    view = Workspace(
        entity="me", project="densebench", sections=build_sections(map(RunDirectory, list_runs()))
    )._to_model()
    spec = json.loads(view.spec.model_dump_json(by_alias=True, exclude_none=True))
    models_by_title = {}
    for section in spec["section"]["panelBankConfig"]["sections"]:
        for config in (panel["config"] for panel in section["panels"]):
            panel_keys = {*config.get("metrics", []), *config.get("mediaKeys", [])}
            panel_keys |= {config[key] for key in ("xAxis", "yAxis", "groupBy") if key in config}
            assert panel_keys and panel_keys <= set().union(*keys.values()), config
            models_by_title[config["chartTitle"]] = sorted(
                model for model in keys if panel_keys <= keys[model]
            )
    segmentation_models, depth_models, video_models = ["look-deeper", "tcd"], ["look-deeper"], ["feelvos"]
    expected = dict.fromkeys(("train/loss", "train/lr"), video_models + segmentation_models)
    for metric, name, media_key, models in (
        ("miou", "mIoU", "pictures", segmentation_models),
        ("rmse", "RMSE", "depth_pictures", depth_models),
        ("jf", "J&F", "clips", video_models),
    ):
        titles = (f"Leaderboard: {name}", f"{name} against FPS", f"{name} against GFLOPs")
        expected |= dict.fromkeys((*titles, f"val/{metric}", f"test/{media_key}"), models)
    assert models_by_title == expected | {"IoU by class": segmentation_models, "RMSE by range": depth_models}


def test_offline_logs_of_all_tasks_contain_every_workspace_key(cli, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    outcome = cli("bench", "smoke", "--models", "tcd,look-deeper,feelvos")
    outcome.assert_success()
    logged, keys = {}, {}
    for path in Path("runs").glob("*/wandb/offline-run-*/*.wandb"):
        log, result = list(read_log_records(path)), read_result_json(path.parents[2])
        rows = {k: v for record in log for k, v in parse_record_items(record.history.item).items()}
        summary = {k: v for record in log for k, v in parse_record_items(record.summary.update).items()}
        assert {name: summary[f"test/{name}"] for name in result["metrics"]} == result["metrics"]
        assert [summary[f"test/{k}_{end}"] for k in result["intervals"] for end in ("low", "high")] == [
            end for bounds in result["intervals"].values() for end in bounds
        ]
        logged[result["model"]] = rows, path.parent / "files", result
        config = parse_record_items(
            next(record.run for record in log if record.HasField("run")).config.update
        )
        assert not any(isinstance(value, dict) for key, value in config.items() if key != "_wandb")
        keys[result["model"]] = {*(key.partition(".")[0] for key in rows), *(f"{k}.value" for k in config)}
        keys[result["model"]] |= {f"summary:{key}" for key in summary}
    assert_panels_match_keys(keys)
    assert {"val/miou", "val/first_stage_miou", "train/fp", "train/hp"} <= logged["tcd"][0].keys()

    rows, files, result = logged["feelvos"]
    assert {"val/jf", "train/bootstrapped"} <= rows.keys()
    assert [Image.open(files / video["path"]).n_frames for video in rows["test/clips.videos"]] == [10, 10]
    table = json.loads((files / rows["test/jf_by_video.path"]).read_text())
    assert dict(table["data"]) == result["breakdown"]["jf_by_video"]

    rows, files, result = logged["look-deeper"]
    assert {"val/rmse", "val/miou", "train/l_da", "train/l_jg", "train/l_sf"} <= rows.keys()
    assert len([key for key in rows if key.startswith("train/lsu")]) == 12
    assert [Image.open(files / name).width for name in rows["test/depth_pictures.filenames"]] == [5 * 480] * 6
    table = json.loads((files / rows["test/rmse_by_range.path"]).read_text())
    assert dict(table["data"]) == {k: v for k, v in result["breakdown"]["rmse_by_range"].items() if v}


def test_run_without_login_is_logged_offline(cli, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    outcome = cli("bench", "smoke", "--models", "pidnet-s", *build_overrides(lr=0.002, workers=0))
    outcome.assert_success()
    assert "W&B is offline" in outcome.err
    (path,) = get_only_run().glob("wandb/offline-run-*/*.wandb")
    log, result = list(read_log_records(path)), read_result_json(get_only_run())

    run = next(record.run for record in log if record.HasField("run"))
    config = parse_record_items(run.config.update)
    assert (run.project, run.run_group, config["sweep"]) == ("densebench", "smoke lr=0.002", "smoke lr=0.002")
    assert "workspace" not in outcome.out + outcome.err
    assert [config[key] for key in ("model", "dataset", "steps", "model_lateral")] == [
        "pidnet-s",
        "scenes",
        4,
        "pag",
    ]

    rows = [parse_record_items(record.history.item) for record in log if record.HasField("history")]
    for key in ("train/l0", "train/l1", "train/l2", "train/l3", "train/loss", "train/lr"):
        assert [row["trainer/global_step"] for row in rows if key in row] == [1, 2, 3, 4]
    assert [row["trainer/global_step"] for row in rows if "val/miou" in row] == [2, 4]

    summary = {k: v for record in log for k, v in parse_record_items(record.summary.update).items()}
    assert {name: summary[f"test/{name}"] for name in result["metrics"]} == result["metrics"]
    assert summary["test/iou/ball"] == result["breakdown"]["iou"]["ball"]
    masks = rows[-1]["test/pictures.all_masks"]
    assert [sorted(image_masks) for image_masks in masks] == [["prediction", "truth"]] * 6
    assert np.asarray(Image.open(path.parent / "files" / masks[0]["truth"]["path"])).shape == (96, 128)
    table = json.loads((path.parent / "files" / rows[-1]["test/iou_by_class.path"]).read_text())
    assert dict(table["data"]) == result["breakdown"]["iou"]


@pytest.fixture
def server(monkeypatch):
    with serve_fake_wandb(monkeypatch) as fake_server:
        yield fake_server


def build_bench_arguments(**settings):
    return (
        "bench",
        "smoke",
        "--models",
        write_fault_model(),
        *build_overrides(steps=8, scoring_images=2, **settings),
    )


def run_sync(*arguments):
    process = run_densebench("sync", *arguments)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_resumed_online_run_logs_each_row_once(cli, server):
    def signal_upload():
        wait_until(
            lambda: any(run.summary.get("trainer/global_step") == 5 for run in [*server.runs.values()])
        )
        Path("sent").touch()

    threading.Thread(target=signal_upload, daemon=True).start()
    inject_fault(
        "self.global_step == 5", f"while not Path('sent').exists(): time.sleep(0.01)\n{KILL_STATEMENT}"
    )
    assert cli(*build_bench_arguments(checkpoint_every=3)).status == 1
    clear_fault()
    outcome = cli(*build_bench_arguments())
    outcome.assert_success()
    assert f"127.0.0.1:{server.server_port}/me/densebench/runs/" in outcome.err, outcome.err
    assert read_result_json(get_only_run())["cost"]["resumed_at"] == [3]
    run = server.get_only_run()
    assert (run.list_steps("train/loss"), run.list_steps("val/miou")) == (ALL_STEPS, [4, 8])
    assert run.summary["test/miou"] == read_result_json(get_only_run())["metrics"]["miou"]

    (view,) = server.views.values()
    assert f"/me/densebench?nw={view['name'][3:-2]}" in outcome.out
    spec = json.loads(view["spec"])
    sections = spec["section"]["panelBankConfig"]["sections"]
    expected_counts = {section["name"]: len(section["panels"]) for section in sections}
    expected_counts[sections[0]["name"]] += 1
    expected_counts["Mine"] = expected_counts["Predictions"]
    sections[0]["panels"].append({"viewType": "Markdown Panel", "config": {"value": "user notes"}})
    predictions = sections.pop([section["name"] for section in sections].index("Predictions"))
    sections.append({"name": "Mine", "panels": predictions["panels"]})
    view["spec"] = json.dumps(spec)
    create_fake_run("kept offline", scoring={"dataset": "secret"}, command=["densebench", "bench"])
    sync_output = run_sync()
    assert "0 of 0" in sync_output and outcome.out.splitlines()[-1] in sync_output
    assert "secret" not in json.dumps(server.views)
    (view,) = server.views.values()
    sections = json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]
    assert {section["name"]: len(section["panels"]) for section in sections} == expected_counts
    assert len(sections) == len(expected_counts)


def test_killed_and_reevaluated_offline_run_is_uploaded_completely(cli, server, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "offline")
    inject_fault(AT_STEP_4, KILL_STATEMENT)
    assert cli(*build_bench_arguments(checkpoint_every=2)).status == 1
    clear_fault()
    cli(*build_bench_arguments()).assert_success()
    assert len(list(get_only_run().glob("wandb/offline-run-*"))) == 1
    monkeypatch.delenv("WANDB_MODE")
    time.sleep(1)  # W&B names its directories with a resolution of one second
    cli(*build_bench_arguments(score="[test,val]")).assert_success()
    assert not server.runs
    assert "1 of 1" in run_sync()
    assert len(server.views) == 1
    run = server.get_only_run()
    assert (run.list_steps("train/loss"), run.list_steps("val/miou")) == (ALL_STEPS, [4, 8])
    assert run.list_steps("test/pictures") == run.list_steps("scores/val/pictures") == [8]
    assert run.summary["test/miou"] == read_result_json(get_only_run())["metrics"]["miou"]
    assert len([name for name in run.files if "/mask/test/" in name]) >= 2
    assert "0 of 0" in run_sync(get_only_run())
    server.status = 401
    publish_workspace(get_only_run())
    assert "workspace could not be saved" in capsys.readouterr().err


def test_unresponsive_server_times_out_and_sync_uploads_the_rest(cli, server, monkeypatch):
    server.responding.clear()
    for name in (
        "OPEN_TIMEOUT_SECONDS",
        "CLOSE_TIMEOUT_SECONDS",
    ):  # the plan also executes the model's file here
        monkeypatch.setattr(f"benchmarks.tracking.wandb_logger.{name}", 0.5)
    timeouts = "from benchmarks.tracking import wandb_logger\n"
    timeouts += "wandb_logger.OPEN_TIMEOUT_SECONDS = wandb_logger.CLOSE_TIMEOUT_SECONDS = 0.5\n"
    outcome = cli("bench", "smoke", "--models", write_tiny(timeouts + TINY), "--set", "steps=8")
    outcome.assert_success()
    assert "W&B timed out after 0.5 seconds" in outcome.err
    server.responding.set()
    assert "1 of 1" in run_sync()
    run = server.get_only_run()
    assert (run.list_steps("train/loss"), run.list_steps("test/pictures")) == (ALL_STEPS, [8])
    assert run.summary["test/miou"] == read_result_json(get_only_run())["metrics"]["miou"]


def test_failed_file_upload_does_not_fail_the_run(cli, server):
    server.accepts_files = False
    cli(*build_bench_arguments()).assert_success()
    assert read_result_json(get_only_run())["metrics"]


def test_rejected_api_key_falls_back_to_offline_logging(cli, server):
    server.status = 401
    outcome = cli(*build_bench_arguments())
    outcome.assert_success()
    assert "logged offline" in outcome.err
    process = run_densebench("sync")
    assert (process.returncode, "rejected the login" in process.stderr) == (2, True), process.stderr
    assert list(get_only_run().glob("wandb/offline-run-*/*.wandb"))


def test_bench_in_an_inherited_environment_logs_separate_runs_without_credentials(server, monkeypatch):
    secrets = [
        "slurm-jwt-0123",
        "exported-0123",
        "git-token-0123",
        "model-token-0123",
        "default-0123",
        API_KEY,
    ]
    for name, value in {
        "WANDB_SWEEP_ID": "sweep",
        "WANDB_RUN_ID": "inherited",
        "WANDB_NAME": "inherited",
        "WANDB_RESUME": "must",
        "WANDB_SERVICE": "invalid",
        "WANDB_LAUNCH": "true",
        "WANDB_CONFIG": '{"steps": -1}',
        "WANDB_PROJECT": "requested",
        "WANDB_TAGS": "kept",
        "SLURM_JWT": secrets[0],
        "SLURM_EXPORT_ENV": f"ALL,X={secrets[1]}",
        "SLURM_JOB_ID": "4711",
    }.items():
        monkeypatch.setenv(name, value)
    for command in (
        "init",
        "-c user.name=a -c user.email=a@a.invalid commit --allow-empty -m a",
        f"remote add origin https://{secrets[2]}:x-oauth-basic@git.invalid/a.git",
    ):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    Path("config-defaults.yaml").write_text(f"login:\n  value: {secrets[4]}\n")
    model = write_tiny(TINY.replace("width: int = 8", "width: int = 8, hub_token: str = ''"))
    settings = build_overrides(steps=2, scoring_images=1, workers=0, **{"model.hub_token": secrets[3]})
    process = run_densebench("bench", "smoke", "--models", model, "--seeds", "0,1", *settings)
    assert process.returncode == 0, process.stderr

    run_ids = {(directory / "wandb-id.txt").read_text() for directory in list_runs()}
    assert server.runs.keys() == {("me", "requested", run_id) for run_id in run_ids} and len(run_ids) == 2
    for run in server.runs.values():
        assert run.fields["displayName"] == f"{run.config['name']} seed {run.config['seed']}"
        assert (run.list_steps("train/loss"), run.config["steps"]) == ([1, 2], 2)
        assert (run.fields["tags"], run.fields.get("sweep")) == (["kept"], None)
        assert run.fields["groupName"] == "smoke model.hub_token=[redacted] steps=2"
        metadata = json.loads(run.files["wandb-metadata.json"])
        assert metadata["slurm"] == {"job_id": "4711"}
        assert metadata["git"]["remote"] == "https://git.invalid/a.git"
    assert [view["projectName"] for view in server.views.values()] == ["requested"]
    log_files = [path for path in Path("runs").glob("*/wandb/**/*") if path.is_file()]
    content = b"".join([*server.request_bodies, *(path.read_bytes() for path in log_files)])
    assert [secret for secret in secrets if secret.encode() in content] == []


def test_bench_uploads_a_deleted_run_completely_under_a_new_id(cli, server):
    cli(*build_bench_arguments()).assert_success()
    server.delete_run(deleted_run := server.get_only_run())
    cli(*build_bench_arguments(score="[test,val]")).assert_success()
    run = server.get_only_run()
    assert deleted_run.id != run.id == (get_only_run() / "wandb-id.txt").read_text()
    assert (run.list_steps("train/loss"), run.list_steps("val/miou")) == (ALL_STEPS, [4, 8])
    assert run.list_steps("test/pictures") == run.list_steps("scores/val/pictures") == [8]
    assert run.summary["test/miou"] == read_result_json(get_only_run())["metrics"]["miou"]
    assert "0 of 0" in run_sync()
