"""The fast step inside whole `bench` runs: under DDP, across resumes, and in the measured speed."""

import json
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.strategies import SingleDeviceStrategy

from benchmarks.callbacks import checkpoint
from benchmarks.callbacks.fast_step import FastStepCallback
from benchmarks.engine import fit, worker
from tests.benchmarks.callbacks.test_fast_step import trace_loss
from tests.support.fault_injection import build_bench_command, read_history_rows
from tests.support.helpers import ROOT, TINY, get_only_run, read_result_json, read_state_dict, write_tiny
from tests.support.planning import create_plan

MODEL_SOURCE = f"""
import os, signal, sys
{TINY.replace("nn.Dropout(0.1)", "nn.Identity()")}
    def configure_callbacks(self):
        if "USE_FAST_STEP" not in os.environ:
            return []
        sys.path.append({str(ROOT)!r})
        return __import__("importlib").import_module("{{module}}").create_recording_callback()

    def on_train_batch_start(self, batch, index):
        if self.global_rank == 1 and os.environ.get("STOP_STEP") == str(self.global_step + 1):
            os.kill(os.getpid(), signal.SIGTERM)
""".replace("{module}", "tests.benchmarks.callbacks.test_fast_step_ddp")


def create_recording_callback():
    """Return a callback that appends a line to `replays` for each call of a graph."""

    def capture_loss(*arguments):
        graph = trace_loss(*arguments)

        def replay_graph(batch):
            with Path("replays").open("a") as file:
                print(file=file)
            return graph(batch)

        return replay_graph

    return FastStepCallback(use_compile=False, use_graphs=True, capture=capture_loss)


def test_two_ranks_replay_and_resume_to_the_eager_weights(cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    settings = {"batch_size": 8, "micro_batch": 2, "optimizer": "sgd", "lr": 0.05, "validations": 2}
    command = build_bench_command(write_tiny(MODEL_SOURCE), validation_images=1, **settings)
    cli(*command, "--devices", 2, "--out", "eager").assert_success()
    monkeypatch.setenv("USE_FAST_STEP", "1")
    monkeypatch.setenv("STOP_STEP", "3")
    assert "stopped by a signal" in cli(*command, "--devices", 2).out
    cli(*command, "--devices", 2).assert_success()

    actual, expected = get_only_run(), get_only_run("eager")
    assert read_result_json(actual)["cost"]["resumed_at"] == [3]
    assert "continues without" not in (actual / "log.txt").read_text()
    capture_count = 3  # at the start, at the resume and after the first validation
    eager_count = 2  # the first micro-batch of each attempt
    assert len(Path("replays").read_text()) == 2 * (8 * 2 - eager_count + capture_count)
    torch.testing.assert_close(read_state_dict(actual), read_state_dict(expected), rtol=1e-5, atol=1e-6)
    actual_losses, expected_losses = (
        [float(row["train/loss"]) for row in read_history_rows(run)] for run in (actual, expected)
    )
    assert actual_losses == pytest.approx(expected_losses, rel=1e-5)


@pytest.mark.parametrize("step_count", [1, 4])
def test_measured_speed_excludes_compiling(monkeypatch, step_count):
    """On a simulated clock, each step takes 2 seconds, after 500 seconds of compiling."""
    clock = SimpleNamespace(seconds=time.monotonic())

    class SlowCompiler(Callback):
        def on_train_batch_start(self, *_):
            clock.seconds += 500

        def on_after_backward(self, *_):
            clock.seconds += 2

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(fit, "_select_speedup_callbacks", lambda *_: [SlowCompiler()])
    (run,) = create_plan("smoke", f"steps={step_count}", "scoring_images=1", models=[write_tiny()]).runs
    run.prepare_directory()
    worker.execute_run(run.spec, SingleDeviceStrategy(), lambda _: None)
    speed = json.loads(run.directory.progress_path.read_text())["seconds_a_step"]
    assert speed == (pytest.approx(2) if step_count > 1 else None)
