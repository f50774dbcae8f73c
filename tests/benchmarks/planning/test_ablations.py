from pathlib import Path

import torch

from benchmarks.planning.suite import Suite
from lightning_modules import load_weights
from lightning_modules.pidnet import PIDNetS
from lightning_modules.pidnet.authors import TRUNK_PREFIX, to_official_key
from tests.support.datasets import segmentation
from tests.support.helpers import make_dataset_info
from tests.support.planning import (
    create_plan,
)

EXPERIMENTS = Suite.load("ablations").experiments


def test_full_models_match_paper_suite_and_variants_are_distinct():
    paper = {row.name: row.resolve_settings() for row in Suite.load("paper").experiments}
    official = [
        row.resolve_settings() for row in EXPERIMENTS if row.dataset in ("cityscapes", "nyuv2", "davis2017")
    ]
    for actual in (settings for settings in official if not settings.experiment.variant):
        expected = paper[actual.experiment.name]
        assert (actual.training_settings, actual.options) == (expected.training_settings, expected.options)
        assert (actual.evaluations[0].published, actual.evaluations[0].standing) == (
            expected.evaluations[0].published,
            expected.evaluations[0].standing,
        )
    assert len(
        {repr((row.model.name, row.dataset, row.resolve_settings().training_settings)) for row in EXPERIMENTS}
    ) == len(EXPERIMENTS)


def test_variant_settings_are_not_deviations_from_its_published_value():
    segmentation.write_cityscapes(Path("data"))
    plan = create_plan("ablations", "init=null", "model.min_kept=9")
    evaluations = {run.spec.variant: run.spec.evaluations[0] for run in plan.runs}
    assert (evaluations["l2"].published, evaluations["l2"].provenance) == ({"miou": 78.6}, "unconfirmed")
    for evaluation in evaluations.values():
        assert [x for x in evaluation.deviations if x.startswith("model.")] == [
            "model.min_kept 9 (paper: 131072)"
        ]


def test_only_scenes_variants_are_planned_without_data():
    plan = create_plan("ablations")
    assert [run.spec.name for run in plan.runs] == [
        row.name for row in EXPERIMENTS if row.dataset.startswith("scenes")
    ]


def test_every_pidnet_variant_loads_official_imagenet_weights():
    trunk = {
        to_official_key(k): v
        for k, v in PIDNetS(make_dataset_info(3)).state_dict().items()
        if k.startswith(TRUNK_PREFIX)
    }
    torch.save({"state_dict": trunk | {"linear.bias": torch.zeros(1000)}}, "start.pth.tar")
    for row in (row for row in EXPERIMENTS if row.dataset == "camvid"):
        model = PIDNetS(make_dataset_info(3), **row.resolve_settings().model_arguments)
        load_weights(model, "start.pth.tar", for_training=True)
        assert torch.equal(model.state_dict()[TRUNK_PREFIX + "conv1.0.weight"], trunk["conv1.0.weight"])


def test_claim_variants_change_one_setting_and_have_no_published_value():
    rows = Suite.load("claims").experiments
    assert {row.model.name for row in rows if row.variant} == {"pidnet-s", "tcd", "look-deeper", "feelvos"}
    full = {row.name: row.resolve_settings().training_settings for row in rows if not row.variant}
    for row in (row for row in rows if row.variant):
        actual, expected = row.resolve_settings(), full[row.name.partition("+")[0]]
        assert len([key for key, value in actual.training_settings.items() if value != expected[key]]) == 1
        assert not actual.evaluations[0].published


def test_claims_suite_lists_required_datasets_without_data(cli):
    cli("bench", "claims").assert_refused("camvid, nyuv2, davis2016")
