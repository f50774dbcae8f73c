"""DDP on two CPU processes, compared with one process."""

import os
import zipfile
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer

from benchmarks.launchers.server import get_process_context
from datamodules import Augmentation, ScenesVideoDataModule
from tests.support.datasets.video import write_davis2017
from tests.support.fault_injection import (
    AT_STEP_4,
    CLEAR_FAULT,
    CRASH,
    FAULT_MODEL_SOURCE,
    WAIT_FOR_STOP_REQUEST,
    assert_evaluations_equal,
    build_bench_command,
    clear_fault,
    inject_fault,
    read_history_rows,
)
from tests.support.helpers import (
    QUIET_TRAINER_OPTIONS,
    TINY,
    build_overrides,
    get_only_run,
    read_result_json,
    read_state_dict,
    write_tiny,
)
from tests.support.video_models import COPY_MASK_MODEL, load_class

STATELESS_TINY = TINY.replace("nn.BatchNorm2d(width), ", "").replace(", nn.Dropout(0.1)", "")


def has_close_weights(actual, expected):
    """Batch norm statistics are excluded, because DDP keeps those of rank 0."""
    keys = [key for key in actual if "running" not in key and "tracked" not in key]
    return all(torch.allclose(actual[key], expected[key], rtol=1e-5, atol=1e-6) for key in keys)


def read_losses(run_directory):
    return [float(row["train/loss"]) for row in read_history_rows(run_directory)]


@pytest.mark.parametrize("source", [STATELESS_TINY, TINY], ids=["stateless", "batch norm and dropout"])
def test_two_ranks_train_to_same_weights_as_one(cli, source):
    settings = build_overrides(batch_size=8, micro_batch=2, optimizer="sgd", lr=0.05, validation_images=1)
    command = (*build_bench_command(write_tiny(source), steps=12), *settings)
    cli(*command, "--devices", 2).assert_success()
    cli(*command, "--out", "single").assert_success()
    cli(*command, "--out", "one_step", "--set", "steps=1").assert_success()
    actual, expected = get_only_run(), get_only_run("single")
    assert actual.name == expected.name
    assert has_close_weights(read_state_dict(actual), read_state_dict(expected))
    assert not has_close_weights(read_state_dict(actual), read_state_dict(get_only_run("one_step")))
    assert read_losses(actual) == pytest.approx(read_losses(expected), rel=1e-5)
    assert [read_result_json(run)["environment"]["devices"] for run in (actual, expected)] == [2, 1]


@pytest.mark.parametrize(
    ("source", "item_count"),
    [(TINY, 5), (TINY, 1), (COPY_MASK_MODEL, 3), (COPY_MASK_MODEL, 1)],
    ids=["5 images", "1 image", "3 videos", "1 video"],
)
def test_two_ranks_evaluate_exactly_as_one(cli, source, item_count):
    command = build_bench_command(write_tiny(source), steps=4, micro_batch=1, scoring_images=item_count)
    cli(*command, "--devices", 2).assert_success()
    cli("evaluate", get_only_run()).assert_success()
    assert_evaluations_equal(get_only_run(), get_only_run() / "scores/test")
    assert len(list(get_only_run().glob("pictures/*"))) == item_count


def test_two_ranks_write_same_submission_as_one(cli):
    model = write_tiny(COPY_MASK_MODEL)
    command = build_bench_command(model, steps=4, micro_batch=1, score="test-dev", scoring_images="null")
    cli(*command, "--data", write_davis2017(Path("data")), "--devices", 2).assert_success()
    cli("evaluate", get_only_run()).assert_success()
    actual = zipfile.ZipFile(get_only_run() / "submission.zip")
    (expected,) = map(zipfile.ZipFile, get_only_run().glob("scores/*/submission.zip"))
    assert sorted(actual.namelist()) == sorted(expected.namelist()) != []
    assert all(actual.read(name) == expected.read(name) for name in expected.namelist())


def test_run_stopped_on_its_last_rank_resumes_with_another_device_count(cli):
    model = write_tiny(FAULT_MODEL_SOURCE.replace("nn.BatchNorm2d(width), ", ""))
    settings = build_overrides(batch_size=4, micro_batch=1, optimizer="sgd", lr=0.05, validations=3)
    command = (*build_bench_command(model, steps=12), *settings)
    for devices, step in ((2, 5), (1, 8)):
        condition = f"self.training and self.global_rank == {devices - 1} and self.global_step == {step - 1}"
        inject_fault(condition, "os.kill(os.getpid(), signal.SIGTERM)")
        assert "stopped by a signal" in cli(*command, "--devices", devices).out
    clear_fault()
    cli(*command, "--devices", 2).assert_success()
    cli(*command, "--out", "single").assert_success()
    assert read_result_json(get_only_run())["cost"]["resumed_at"] == [5, 8]
    assert has_close_weights(read_state_dict(get_only_run()), read_state_dict(get_only_run("single")))
    rows = read_history_rows(get_only_run())
    assert [row["step"] for row in rows] == [str(step) for step in range(1, 13)]
    assert [row["step"] for row in rows if row["val/miou"]] == ["4", "8", "12"]


@pytest.mark.parametrize(("action", "cause"), [(CRASH, "ZeroDivisionError"), ("os.abort()", "Aborted")])
def test_cause_comes_from_the_failing_rank(cli, action, cause):
    inject_fault(f"{AT_STEP_4} and self.global_rank == 1", action)
    outcome = cli(*build_bench_command(micro_batch=1), "--devices", 2)
    assert outcome.status == 1
    assert cause in outcome.out


def test_stop_during_evaluation_is_not_a_failure_of_the_waiting_rank(cli):
    action = f"{CLEAR_FAULT}time.sleep(0.5); os.kill({os.getpid()}, signal.SIGTERM){WAIT_FOR_STOP_REQUEST}"
    inject_fault("self.trainer.testing and self.global_rank == 1", action)
    command = (*build_bench_command(micro_batch=1, scoring_images=4), "--devices", 2)
    assert cli(*command).status == 143
    assert not (get_only_run() / "error.txt").exists()
    assert "training" not in cli(*command).err.partition("[1/1]")[2]
    assert read_result_json(get_only_run())["metrics"]


@pytest.mark.parametrize("model", ["pidnet-s", "tcd", "look-deeper", "feelvos"])
def test_built_in_model_trains_under_ddp(cli, model):
    command = build_bench_command(
        model, steps=2, batch_size=4, micro_batch=2, scoring_images=1, validations=1
    )
    cli(*command, "--devices", 2).assert_success()
    assert read_result_json(get_only_run())["metrics"]


def run_plain_trainer(devices):
    torch.manual_seed(0)
    data = ScenesVideoDataModule(batch_size=1, test_images=3, augmentation=Augmentation(crop=(64, 64)))
    model = load_class(COPY_MASK_MODEL.replace("0.1", "0"), "Tiny")(data.info)
    options = {"strategy": "ddp_fork", "devices": 2} if devices > 1 else {"accumulate_grad_batches": 2}
    trainer = Trainer(
        max_steps=3, limit_val_batches=0, enable_checkpointing=False, **QUIET_TRAINER_OPTIONS, **options
    )
    trainer.fit(model, data)
    torch.save((model.state_dict(), trainer.test(model, data, verbose=False)), f"{devices}.pt")


def test_plain_trainer_under_ddp_matches_one_process():
    for devices in (1, 2):
        process = get_process_context().Process(target=run_plain_trainer, args=[devices])
        process.start()
        process.join()
    expected_weights, expected_metrics = torch.load("1.pt")
    actual_weights, actual_metrics = torch.load("2.pt")
    assert has_close_weights(actual_weights, expected_weights)
    assert actual_metrics == expected_metrics
