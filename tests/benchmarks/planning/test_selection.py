from pathlib import Path

import pytest

from tests.support.datasets import rgbd, segmentation
from tests.support.helpers import TINY, write_tiny
from tests.support.planning import (
    DATA,
    SUITE,
    create_plan,
    list_run_names,
)


@pytest.mark.parametrize("suite", ["smoke", "quick"])
def test_plans_compatible_pairs_and_uses_scenes_only_without_data(suite):
    models = ["look-deeper", "pidnet-l", "pidnet-m", "pidnet-s", "tcd"]
    assert sorted(list_run_names(create_plan(suite))) == [
        "feelvos_scenes-video",
        *(f"{model}_scenes" for model in models),
    ]
    assert create_plan(suite).skipped == {}
    segmentation.write_pascal_context(segmentation.write_cityscapes(segmentation.write_camvid_segnet(DATA)))
    expected = [
        f"pidnet-{size}_{name}" for size in "lms" for name in ("camvid", "cityscapes", "pascal-context")
    ]
    assert sorted(list_run_names(create_plan(suite))) == expected
    rgbd.write_sun_official(rgbd.write_nyu_official(DATA))
    expected += [f"{model}_{name}" for model in models for name in ("nyuv2", "sunrgbd")]
    assert sorted(list_run_names(create_plan(suite))) == sorted(expected)


def test_model_is_paired_only_with_datasets_that_have_its_inputs():
    model = write_tiny(TINY + '    inputs = ("image", "depth")\n')
    segmentation.write_camvid_segnet(DATA)
    assert list_run_names(create_plan(models=[model], datasets=["camvid", "scenes"])) == ["Tiny_scenes"]


def test_other_pairs_false_plans_only_listed_rows():
    Path("mine.yaml").write_text(SUITE + "other_pairs: false\n")
    assert list_run_names(create_plan("mine.yaml")) == ["pidnet-s_scenes", "pidnet-s_scenes+dappm"]


def test_named_model_gets_new_pair_only_with_named_dataset():
    rgbd.write_nyu_official(segmentation.write_camvid_segnet(Path("data")))
    for datasets, expected in ((None, {"camvid"}), (["nyuv2"], {"nyuv2"})):
        plan = create_plan("claims", models=["pidnet-s"], datasets=datasets)
        assert {run.spec.config["dataset"] for run in plan.runs} == expected
