"""The paper suite's recipes, where they differ from the authors' code, and how a report states that."""

import csv
from pathlib import Path

import pytest
import torch

from benchmarks.planning.suite import Suite
from benchmarks.report.rows import read_source_notes
from tests.support.datasets import rgbd
from tests.support.fake_runs import create_fake_run
from tests.support.helpers import TINY_DEPTH, get_only_run, read_result_json, write_tiny
from tests.support.planning import (
    DATA,
    create_plan,
)


@pytest.mark.parametrize("suite", ["smoke", "quick", "paper"])
def test_built_in_recipes_do_not_scale_depth_targets(suite):
    rgbd.write_sun_official(rgbd.write_nyu_official(DATA))
    datasets = ["nyuv2", "sunrgbd"] + ["scenes"] * (suite != "paper")
    runs = create_plan(suite, models=["look-deeper", write_tiny(TINY_DEPTH)], datasets=datasets).runs
    assert [run.spec.config["scale"] for run in runs] == [[1, 1]] * 2 * len(datasets)


def test_interpreted_models_list_caveat_and_provenance(cli):
    rgbd.write_sun_official(rgbd.write_nyu_official(DATA))
    runs = create_plan("paper", models=["tcd", "look-deeper"]).runs
    assert {
        run.spec.name: (run.spec.config["steps"], run.spec.evaluations[0].provenance) for run in runs
    } == {
        "tcd_nyuv2": (795 // 8 * 300, "second-hand"),
        "tcd_sunrgbd": (5285 // 8 * 100, "second-hand"),
        "look-deeper_nyuv2": (795 // 12 * 200, "unconfirmed"),
        "look-deeper_sunrgbd": (5285 // 12 * 50, None),
    }
    for evaluation in (evaluation for run in runs for evaluation in run.spec.evaluations):
        assert any("interpretation" in deviation for deviation in evaluation.deviations)
        assert not any("resized" in deviation for deviation in evaluation.deviations)
    small_run = (
        "steps=1",
        "batch_size=2",
        "crop=[32,32]",
        "scoring_size=32",
        "model.backbone=test_resnet@random",
    )
    overrides = [part for override in small_run for part in ("--set", override)]
    table = cli(
        "bench", "paper", "--models", "tcd,look-deeper", "--datasets", "nyuv2", *overrides
    ).assert_success()
    assert all(
        fragments in table for fragments in ("53.1 (second-hand)", "0.329 (unconfirmed)", "first stage mIoU")
    )
    assert "Gap" not in table


def test_pidnet_recipes_match_official_configs():
    rows = {row.name: row.resolve_settings() for row in Suite.load("paper").experiments}
    cityscapes, camvid = (
        rows["pidnet-l_cityscapes"].training_settings,
        rows["pidnet-s_camvid"].training_settings,
    )
    assert [cityscapes[key] for key in ("steps", "lr", "weight_decay", "crop")] == [
        2975 // 12 * 484,
        0.01,
        5e-4,
        [1024, 1024],
    ]
    assert len(cityscapes["model.class_weights"]) == 19
    assert rows["pidnet-s_cityscapes_trainval"].recipe.steps == 3475 // 12 * 484
    assert (camvid["steps"], camvid["steps"] / camvid["schedule_fraction"]) == (
        39 * 121,
        pytest.approx(39 * 200),
    )
    assert [camvid[key] for key in ("data.labels", "train", "model.class_weights")] == [
        "main",
        "train+val",
        None,
    ]
    pascal = [
        entry
        for name, row in rows.items()
        if "pascal" in name
        for entry in row.evaluations
        if entry.published
    ]
    assert [(bool(entry.caveats), entry.standing) for entry in pascal] == [(True, "unconfirmed")] * 4


@pytest.mark.parametrize("suite", ["paper", "ablations"])
def test_feelvos_update_with_mean_loss_matches_official_summed_loss(suite):
    def take_steps(recipe, reduce_losses):
        torch.manual_seed(0)
        weights = torch.nn.Parameter(torch.randn(2, 8, dtype=torch.float64))
        initial = weights.detach().clone()
        optimizer = torch.optim.SGD([weights], recipe[0], momentum=0.9, weight_decay=recipe[1])
        for gradient_scale in (10, 0.1):  # the first gradient is clipped
            optimizer.zero_grad()
            reduce_losses(gradient_scale * torch.randn(3, 8).double() @ weights[0]).backward()
            torch.nn.utils.clip_grad_norm_(weights, recipe[2])
            optimizer.step()
        return weights.detach() - initial  # only weight decay changes the second row

    expected = take_steps((0.0007, 4e-5, 5), torch.sum)
    loaded = Suite.load(suite)
    rows = [
        row for row in loaded.experiments if row.model.name == "feelvos" and row.dataset != "scenes-video"
    ]
    settings = [row.settings for row in rows] + [x for x in loaded.defaults.values() if "clip_norm" in x]
    for recipe in {(x["lr"], x["weight_decay"], x["clip_norm"]) for x in settings}:
        errors = (take_steps(recipe, torch.mean) - expected).norm(dim=1) / expected.norm(dim=1)
        assert errors.max() < 0.005
    assert rows


def test_every_pidnet_value_that_can_have_a_gap_has_the_source_note():
    sources = {
        entry.source
        for suite in ("paper", "ablations")
        for row in Suite.load(suite).experiments
        for entry in row.resolve_settings().evaluations
        if row.model.name.startswith("pidnet") and entry.published and not (entry.standing or entry.caveats)
    }
    assert sources == read_source_notes().keys()


def test_every_report_format_shows_the_source_note_beside_the_gap(cli):
    create_fake_run("pidnet-s", published={"miou": 50.0}, source="the README of XuJiacong/PIDNet")
    gap = read_result_json(get_only_run())["metrics"]["miou"] - 50
    create_fake_run("other", -0.1, published={"miou": 50.0}, source="another paper")
    cli("report").assert_success()
    for suffix in ("md", "html", "tex"):
        text = Path(f"runs/report.{suffix}").read_text()
        assert f"{abs(gap):.1f} (note 2)" in text.replace("\n", " ")
        assert text.count("(note ") == 1
        assert "The authors train in float32 and keep the epoch with the best" in text
    assert "2. The authors train in float32" in Path("runs/report.md").read_text()
    pidnet, other = csv.DictReader(Path("runs/report.csv").read_text("utf-8-sig").splitlines())
    assert (float(pidnet["gap"]), other["source_note"]) == (gap, "")
    assert "float32" in pidnet["source_note"]


def test_the_terminal_shows_the_source_note_beside_the_gap(cli):
    score = "{split: val, published: {miou: 90}, source: the README of XuJiacong/PIDNet}"
    row = f"{{model: pidnet-s, dataset: scenes, steps: 1, crop: [32, 32], validations: 0, score: [{score}]}}"
    Path("mine.yaml").write_text(f"runs: [{row}]")
    table = cli("bench", "mine.yaml").assert_success()
    assert f"{read_result_json(get_only_run())['metrics']['miou'] - 90:+.1f} (note 2)" in table
    assert "2. The authors train in float32" in table
