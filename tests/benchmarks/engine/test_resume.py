"""Repeating the command of an interrupted run gives the result of an uninterrupted one."""

import os
import signal
from pathlib import Path

import pytest
import torch

from tests.support.datasets import segmentation
from tests.support.fault_injection import (
    AT_STEP_4,
    CLEAR_FAULT,
    CRASH,
    FAULT_MODEL_SOURCE,
    assert_runs_equal,
    build_bench_command,
    clear_fault,
    inject_fault,
    inject_signal,
    kill_at_random_times,
    kill_launcher,
    read_history_rows,
    start_forked_launcher,
    wait_until,
)
from tests.support.helpers import (
    build_overrides,
    get_only_run,
    has_equal_weights,
    read_result_json,
    read_state_dict,
    write_tiny,
)

LAUNCHER_PID = os.getpid()


def assert_resumes_exactly(cli, command, resumed_at):
    """Finish the interrupted `command`, compare it with an uninterrupted run, and return its outcome."""
    clear_fault()
    outcome = cli(*command)
    outcome.assert_success()
    cli(*command, "--out", "uninterrupted").assert_success()
    assert_runs_equal("runs", "uninterrupted")
    assert read_result_json(get_only_run())["cost"]["resumed_at"] == resumed_at
    return outcome


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGHUP, signal.SIGUSR2])
def test_signal_saves_current_step_and_resume_runs_its_validation(cli, signal_number):
    command = build_bench_command(batch_size=4, micro_batch=2)
    inject_signal(AT_STEP_4, signal_number)
    assert cli(*command).status == 128 + signal_number
    assert "resumable at step 4" in cli(*command, "--dry-run").assert_success()
    assert_resumes_exactly(cli, command, resumed_at=[4])
    assert [row["step"] for row in read_history_rows(get_only_run()) if row["val/miou"]] == ["4", "8"]


def test_sigterm_to_all_processes_does_not_kill_dataloader_workers(cli):
    """SLURM signals every process of a job. torch tolerates only a SIGTERM from the worker's parent."""
    action = f"os.system('kill -TERM {LAUNCHER_PID} 0'); time.sleep(0.3)"
    inject_fault(AT_STEP_4, action)
    assert cli(*build_bench_command(workers=2)).status == 143
    assert_resumes_exactly(cli, build_bench_command(), resumed_at=[4])


def test_second_sigint_stops_without_finishing_the_step(cli):
    action = f"for seconds in (0.6, 600): os.kill({LAUNCHER_PID}, signal.SIGINT); time.sleep(seconds)"
    inject_fault(AT_STEP_4, action)
    assert cli(*build_bench_command(checkpoint_every=2)).status == 130
    assert_resumes_exactly(cli, build_bench_command(), resumed_at=[2])


@pytest.mark.parametrize("stage", ["validating", "testing"])
def test_run_stopped_after_last_step_does_not_train_again(cli, stage):
    command = build_bench_command(validations=1)
    inject_signal(f"self.trainer.{stage}", signal.SIGTERM)
    assert cli(*command).status == 143
    assert not (get_only_run() / "result.json").exists()
    inject_fault("self.training", CRASH)
    cli(*command).assert_success()
    assert_resumes_exactly(cli, command, resumed_at=[])


def test_resume_reproduces_numpy_and_python_random_numbers(cli):
    forward = "self.head(self.body(image * (np.random.rand() + random.random() if self.training else 1)))"
    source = "import random, numpy as np\n" + FAULT_MODEL_SOURCE.replace(
        "self.head(self.body(image))", forward
    )
    command = build_bench_command(write_tiny(source), checkpoint_every=2)
    inject_fault(AT_STEP_4, CRASH)
    assert cli(*command).status == 1
    assert_resumes_exactly(cli, command, resumed_at=[2])


def test_elapsed_time_triggers_checkpoint(cli):
    remove_interval = (
        "from benchmarks.callbacks import checkpoint; checkpoint.CHECKPOINT_INTERVAL_SECONDS = 0"
    )
    inject_fault("self.training", f"{remove_interval}\nassert self.global_step < 3")
    assert cli(*build_bench_command()).status == 1
    cli("evaluate", get_only_run()).assert_refused("stopped at step 3 of 8")
    assert_resumes_exactly(cli, build_bench_command(), resumed_at=[3])


@pytest.mark.parametrize("model", ["pidnet-s", "tcd", "look-deeper", "feelvos"])
def test_built_in_model_resumes_after_sigkill_with_another_worker_count(cli, model):
    command = build_bench_command(model, steps=5, scoring_images=1, validations=1)
    launcher = start_forked_launcher([*command, *build_overrides(checkpoint_every=2, workers=0)], "bench.log")
    wait_until(lambda: any(Path("runs").glob("*/last.ckpt")))
    kill_launcher(launcher)
    step = torch.load(get_only_run() / "last.ckpt")["global_step"]
    assert step < 5
    cli(*command, "--set", "workers=2").assert_success()
    cli(*command, "--out", "uninterrupted").assert_success()
    assert_runs_equal("runs", "uninterrupted")
    assert read_result_json(get_only_run())["cost"]["resumed_at"] == [step]


def test_sweep_killed_at_random_times_equals_uninterrupted_sweep(cli):
    Path("suite.yaml").write_text(
        "defaults: {scenes: {steps: 60, batch_size: 4, micro_batch: 2, crop: [32, 32], checkpoint_every: 1,\n"
        "  validation_images: 2, scoring_images: 3, score: [test, val]}}\n"
        f"runs: [{{model: '{write_tiny()}', dataset: scenes, variants: {{tuned: {{init: Tiny_scenes}}}}}}]\n"
        "other_pairs: false"
    )
    command = ("bench", "suite.yaml")
    kills = kill_at_random_times(start_forked_launcher, command, kill_count=6, get_max_delay=lambda _: 0.8)
    assert len(list(kills)) >= 3
    cli(*command).assert_success()
    cli(*command, "--out", "uninterrupted").assert_success()
    assert_runs_equal("runs", "uninterrupted")


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-200])


def flip_weight_bit(path):
    weight = torch.load(path)["state_dict"]["head.bias"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weight, bytes([weight[0] ^ 1]) + weight[1:]))


@pytest.mark.parametrize(
    ("corrupt_file", "names", "resumed_at"),
    [
        (truncate_file, ["last.ckpt"], [4]),
        (flip_weight_bit, ["last.ckpt"], [4]),
        (lambda path: path.write_bytes(b""), ["last.ckpt", "previous.ckpt"], []),
    ],
)
def test_corrupt_checkpoint_is_renamed_and_previous_one_is_used(cli, corrupt_file, names, resumed_at):
    inject_fault("self.global_step == 7", CRASH)
    assert cli(*build_bench_command(checkpoint_every=2)).status == 1
    for name in names:
        corrupt_file(get_only_run() / name)
    expected_files = {f"{name}.damaged": (get_only_run() / name).read_bytes() for name in names}
    outcome = assert_resumes_exactly(cli, build_bench_command(), resumed_at)
    for name, content in expected_files.items():
        assert (get_only_run() / name).read_bytes() == content
        assert name in outcome.err
        assert name in (get_only_run() / "log.txt").read_text()


def test_checkpoint_of_newer_format_is_not_renamed(cli):
    inject_fault(AT_STEP_4, CRASH)
    cli(*build_bench_command(checkpoint_every=1))
    path = get_only_run() / "last.ckpt"
    torch.save(torch.load(path) | {"densebench": {"format": 2}}, path)
    cli(*build_bench_command()).assert_refused("last.ckpt", "format 2")
    assert not list(get_only_run().glob("*.damaged"))


@pytest.mark.parametrize("convert_text", [lambda text: "\ufeff" + text, lambda text: text.replace(",", ";")])
def test_history_saved_by_spreadsheet_does_not_block_resume(cli, convert_text):
    inject_fault(AT_STEP_4, CRASH)
    cli(*build_bench_command(checkpoint_every=3))
    path = get_only_run() / "history.csv"
    path.write_text(convert_text(path.read_text()))
    clear_fault()
    outcome = cli(*build_bench_command())
    outcome.assert_success()
    assert len(read_history_rows(get_only_run())) == (5 if "history.csv.damaged" in outcome.err else 8)


def test_finished_run_with_corrupt_weights_is_retrained_for_dependent_run(cli):
    row = f"{{model: '{write_tiny()}', dataset: scenes, steps: 4, crop: [32, 32], scoring_images: 2"
    Path("suite.yaml").write_text(f"runs: [{row}, checkpoint_every: 3}}]")
    cli("bench", "suite.yaml").assert_success()
    parent = get_only_run()
    expected_weights, expected_result = read_state_dict(parent), read_result_json(parent)
    truncate_file(parent / "last.ckpt")
    Path("suite.yaml").write_text(f"runs: [{row}}}, {row}, name: child, init: Tiny_scenes}}]")
    cli("bench", "suite.yaml").assert_success()
    assert has_equal_weights(read_state_dict(parent), expected_weights)
    assert read_result_json(parent) == expected_result
    assert "were retrained" in cli("bench", "suite.yaml", "--set", "score=val").assert_success()


def test_run_is_rejected_if_data_changes_after_planning(cli):
    data_directory = segmentation.write_camvid_segnet(Path("data"))
    segmentation.save_image("other.png", segmentation.create_stripes([1]))
    replace_mask = "os.rename('other.png', 'data/camvid/trainannot/0016E5_08190.png')"
    inject_fault("self.trainer.testing", CLEAR_FAULT + replace_mask)
    outcome = cli(*build_bench_command(), "--data", data_directory, "--seeds", "0,1")
    outcome.assert_refused("the training data changed after the run was planned")
    assert len(list(Path("runs").glob("*/last.ckpt"))) == 1
