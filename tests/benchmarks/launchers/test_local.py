"""The local launcher: dependent runs, several launchers on one directory, and cleanup."""

import os
import re
import signal
from pathlib import Path

import psutil
import pytest
import torch

from tests.support.fault_injection import (
    AT_STEP_4,
    CLEAR_FAULT,
    CRASH,
    FAULT_PATH,
    WAIT_FOR_STOP_REQUEST,
    build_bench_command,
    inject_fault,
    is_alive,
    kill_launcher,
    start_forked_launcher,
    wait_until,
    write_fault_model,
)
from tests.support.helpers import EXECUTABLE, get_only_run, read_result_json


@pytest.mark.parametrize(
    ("condition", "child_runs"), [("self.training", False), ("self.trainer.testing", True)]
)
def test_child_of_failed_run_starts_only_if_training_finished(cli, condition, child_runs):
    row = f"{{model: '{write_fault_model()}', dataset: scenes, steps: 2, crop: [32, 32], scoring_images: 2"
    Path("suite.yaml").write_text(f"runs: [{row}}}, {row}, name: child, init: Tiny_scenes}}]")
    inject_fault(condition, CLEAR_FAULT + CRASH)
    outcome = cli("bench", "suite.yaml")
    assert outcome.status == 1
    assert ("its init run Tiny_scenes failed" not in outcome.out) == child_runs
    assert len(list(Path("runs").glob("child*/result.json"))) == child_runs


def test_two_launchers_start_each_run_once():
    inject_fault(
        "self.training and self.global_step == 0",
        "print(os.getppid(), self.head.bias[0].item(), file=open('starts', 'a'), flush=True)\n"
        "while len(Path('starts').read_text().splitlines()) < 2: time.sleep(0.01)\n"
        "assert Path('starts').read_text().split()[1] != str(self.head.bias[0].item())",  # fails one run
    )
    command = (*build_bench_command(steps=4), "--seeds", "0,1,2,3")
    launchers = [start_forked_launcher(command, f"{name}.log") for name in "ab"]
    wait_until(lambda: not any(map(is_alive, launchers)))
    pids, biases = zip(*(line.split() for line in Path("starts").read_text().splitlines()), strict=True)
    assert len(biases) == len(set(biases)) == 4
    assert set(map(int, pids)) == {launcher.pid for launcher in launchers}
    for name in "ab":
        last_table = Path(f"{name}.log").read_text().rpartition("Seeds")[2]
        assert "3 of 4" in last_table
        assert re.search("failed +AssertionError", last_table)


def test_launcher_resumes_run_of_killed_launcher(cli):
    command = build_bench_command(steps=6, checkpoint_every=2)
    inject_fault(AT_STEP_4, CLEAR_FAULT + "time.sleep(600)")
    first = start_forked_launcher(command, "a.log")
    wait_until(lambda: not FAULT_PATH.exists())
    assert "running at step 2" in cli(*command, "--dry-run").assert_success()
    second = start_forked_launcher(command, "b.log")
    wait_until(lambda: "is running in another process" in Path("b.log").read_text())
    kill_launcher(first)
    wait_until(lambda: not is_alive(second))
    assert read_result_json(get_only_run())["cost"]["resumed_at"] == [2]


@pytest.mark.parametrize("output_kind", ["terminal", "pipe"])
def test_run_saves_after_launcher_output_is_closed(output_kind):
    if output_kind == "terminal":
        reader, writer = os.openpty()
        log_path = os.ttyname(writer)
    else:  # as when Ctrl-C also ends `tee`
        log_path = "pipe"
        os.mkfifo(log_path)
        reader = os.open(log_path, os.O_RDONLY | os.O_NONBLOCK)
    inject_fault(AT_STEP_4, f"{CLEAR_FAULT}{WAIT_FOR_STOP_REQUEST}\nprint('output'); time.sleep(0.2)")
    launcher = start_forked_launcher(build_bench_command(), log_path)
    wait_until(lambda: not FAULT_PATH.exists())
    os.close(reader)
    kill_launcher(launcher, signal.SIGHUP)
    assert torch.load(get_only_run() / "last.ckpt")["global_step"] == 4


def test_killing_installed_command_ends_ranks_workers_and_wandb(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    inject_fault(AT_STEP_4, "Path('blocked').touch(); time.sleep(600)")
    command = build_bench_command(steps=100, micro_batch=1, workers=1)
    launcher = psutil.Popen([EXECUTABLE, *command, "--devices", "2"])
    wait_until(lambda: Path("blocked").exists() or not is_alive(launcher))
    names = [process.name() for process in launcher.children(recursive=True)]
    assert any(name.startswith("wandb") for name in names)
    assert len(kill_launcher(launcher, signal.SIGKILL)) >= 6
