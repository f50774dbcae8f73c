"""Behavior shared by the commands that take a run directory."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.datasets import custom
from tests.support.helpers import build_overrides, get_only_run, list_runs, read_result_json, write_tiny
from tests.support.planning import (
    DATA,
)


@pytest.mark.parametrize("error", ["unfinished", "truncated", "changed byte", "corrupt record"])
def test_every_command_refuses_the_weights_of_an_unusable_run(cli, error):
    command = ("bench", "smoke", "--models", write_tiny(), *build_overrides(checkpoint_every=2))
    cli(*command).assert_success()
    run, image = get_only_run(), custom.write_unique_image("image.png")
    checkpoint, content = run / "last.ckpt", (run / "last.ckpt").read_bytes()
    cli("evaluate", run / "previous.ckpt").assert_refused("previous.ckpt", "last.ckpt")
    if error == "unfinished":
        (run / "previous.ckpt").replace(checkpoint)
    elif error == "corrupt record":
        (run / "run.json").write_text("{")
    else:
        checkpoint.write_bytes(content[:1000] if error == "truncated" else content.replace(b"head", b"Head"))
    for arguments in (
        ("evaluate", run),
        ("evaluate", "--model", "tiny.py:Tiny", "--weights", checkpoint, "--dataset", "scenes"),
        ("predict", run, image, "--out", "predictions"),
        ("export", run),
        ("speed", run),
        ("bench", "smoke", *build_overrides(init=run)),
        ("bench", "smoke", "--models", "tiny.py:Tiny", *build_overrides(init=checkpoint)),
    ):
        cli(*arguments).assert_refused(run.name)
    assert list_runs() == [run]
    if error != "corrupt record":
        outcome = cli(*command)
        assert (outcome.status, "last.ckpt is corrupt or unfinished" in outcome.err) == (0, True)
        cli("evaluate", run).assert_success()
        assert read_result_json(run / "scores/test")["metrics"] == read_result_json(run)["metrics"]


def test_options_are_applied_or_rejected(cli):
    cli(
        "bench", "smoke", "--models", write_tiny(), "--datasets", custom.write_custom_dataset()
    ).assert_success()
    run = get_only_run()
    DATA.mkdir()
    cli("evaluate", run, "--data", DATA).assert_refused("data/own")
    shutil.move("own", DATA)
    cli("evaluate", run, "--data", DATA, "--out", "elsewhere").assert_success()
    assert read_result_json(get_only_run("elsewhere"))["metrics"] == read_result_json(run)["metrics"]
    assert not (run / "scores").exists()
    assert json.loads((run / "run.json").read_text())["model_file"] == "tiny.py"
    cli("sync", run, "--out", "elsewhere").assert_refused("--out")
    cli("speed", run, "--objects", "2").assert_refused("--objects", "video")


def test_export_replaces_only_its_own_unmodified_file(cli):
    import onnx

    cli("bench", "smoke", "--models", write_tiny()).assert_success()
    command, path = ("export", get_only_run(), "--size", "32,32", "--out", "model.onnx"), Path("model.onnx")
    cli(*command).assert_success()
    cli(*command).assert_success()
    edited = onnx.load(path)
    edited.graph.input[0].doc_string = "edited"
    for content in (edited.SerializeToString(), b"user data", b""):
        path.write_bytes(content)
        cli(*command).assert_refused("model.onnx", "--out")
        assert path.read_bytes() == content
