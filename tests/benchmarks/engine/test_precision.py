"""The `precision` setting: its effect, its part in identities, and the loss scale across a resume."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import SingleDeviceStrategy

from benchmarks import Predictor
from benchmarks.engine import trainer, worker
from benchmarks.runs.directory import RunDirectory
from benchmarks.utils.hardware import Hardware
from tests.support.fault_injection import (
    AT_STEP_4,
    CRASH,
    build_bench_command,
    clear_fault,
    inject_fault,
    write_fault_model,
)
from tests.support.helpers import get_only_run, has_equal_weights, read_result_json
from tests.support.planning import create_plan, plan_specs, write_official_data


def test_precision_applies_to_training_evaluation_and_prediction(cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    inject_fault("torch.is_autocast_enabled('cpu')", "Path(f'autocast-{self.training}').touch()")
    outcome = cli(*build_bench_command(steps=2, validations=0, precision="bf16"))
    outcome.assert_success()
    assert "precision bf16-mixed" in outcome.err
    assert {path.name for path in Path().glob("autocast-*")} == {"autocast-True", "autocast-False"}

    run = get_only_run()
    for overrides in ([], ["--set", "precision=float32"], ["--set", "precision=null"]):
        cli("evaluate", run, *overrides).assert_success()
    results = [read_result_json(run / name) for name in ("", "scores/test", "scores/test-2", "scores/test-3")]
    assert [result["config"]["precision"] for result in results] == ["bf16"] * 4
    assert [result["scoring"].get("precision") for result in results] == ["bf16", "bf16", "float32", None]
    assert [result["environment"]["precision"] for result in results] == ["bf16-mixed"] * 2 + ["32-true"] * 2
    assert results[0]["metrics"] == results[1]["metrics"] != results[2]["metrics"] == results[3]["metrics"]
    cli("report").assert_success()
    assert "(evaluation_precision float32)" in Path("runs/report.csv").read_text()
    assert len(Path("runs/report.csv").read_text().splitlines()) == 1 + 3

    cli("evaluate", run, "--set", "precision=fp16").assert_refused("precision=fp16 is not supported")
    cli("evaluate", run, "--set", "precision=16").assert_refused("'float32', 'bf16' or 'fp16'")
    Path("autocast-False").unlink()
    Predictor(run)(np.zeros((32, 32, 3), np.uint8))
    assert Path("autocast-False").exists()
    monkeypatch.setattr(Hardware, "supported_precisions", ("float32",))
    assert Predictor(run).hardware.precision == "32-true"


def test_unsupported_precision_is_refused_before_any_run(cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    cli(*build_bench_command(precision="fp16")).assert_refused("fp16 is not supported", "float32, bf16")
    cli(*build_bench_command(precision="half")).assert_refused("'float32', 'bf16' or 'fp16'")
    assert not Path("runs").exists()


def test_only_an_explicit_precision_changes_the_identity():
    default, null, float32, bf16 = (
        plan_specs(*overrides, models=["pidnet-s"])["pidnet-s_scenes"]
        for overrides in ([], ["precision=null"], ["precision=float32"], ["precision=bf16"])
    )
    assert default.directory == null.directory
    assert len({default.directory, float32.directory, bf16.directory}) == 3
    assert "precision" not in default.evaluations[0].config


def test_precision_deviates_only_from_a_row_that_sets_it(monkeypatch):
    write_official_data(monkeypatch)
    runs = create_plan("paper", "precision=float32", models=["pidnet-s"]).runs
    assert [run.spec.evaluations[0].deviations for run in runs] == [[]] * 3
    score = "[{split: test, published: {miou: 1}}]"
    row = f"{{model: '{write_fault_model()}', dataset: scenes, precision: float32, score: {score}}}"
    Path("suite.yaml").write_text(f"runs: [{row}]\nother_pairs: false")
    (run,) = create_plan("suite.yaml", "precision=bf16").runs
    assert "precision bf16 (paper: float32)" in run.spec.evaluations[0].deviations


def create_fp16_trainer(precision, plugins, **options):
    """Lightning would use bf16 on a CPU. The scale starts too high, so the first steps lower it."""
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24, growth_interval=3)
    return Trainer(plugins=[*plugins, MixedPrecision(precision, "cpu", scaler)], **options)


def test_fp16_resumes_with_its_loss_scale(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(Hardware, "supported_precisions", ("fp16",))
    monkeypatch.setattr(trainer, "Trainer", create_fp16_trainer)
    overrides = ("precision=fp16", "steps=10", "crop=[16,16]", "validations=0", "checkpoint_every=3")
    (run,) = create_plan("smoke", *overrides, models=[write_fault_model()]).runs

    def train_model(directory):
        spec = replace(run.spec, directory=Path(directory), evaluations=[])
        replace(run, spec=replace(spec, evaluations=run.spec.evaluations)).prepare_directory()
        worker.execute_run(spec, SingleDeviceStrategy(), lambda _: None)
        return torch.load(RunDirectory(spec.directory).checkpoint_path, weights_only=True)

    expected = train_model("uninterrupted")
    inject_fault(AT_STEP_4, CRASH)
    with pytest.raises(ZeroDivisionError):
        train_model("resumed")
    clear_fault()
    actual = train_model("resumed")
    assert actual["MixedPrecision"] == expected["MixedPrecision"]
    assert actual["MixedPrecision"]["scale"] < 2.0**21
    assert has_equal_weights(actual["state_dict"], expected["state_dict"])
    assert any(state["step"] > 0 for state in actual["optimizer_states"][0]["state"].values())
