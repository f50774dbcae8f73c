from tests.support.datasets import segmentation
from tests.support.planning import (
    DATA,
    create_plan,
    write_official_data,
)


def test_pascal_context_published_value_belongs_to_multi_scale_evaluation():
    segmentation.write_pascal_context(DATA)
    for run in create_plan("paper", "init=null", models=["pidnet-m", "pidnet-l"]).runs:
        assert [(str(entry.views), bool(entry.published)) for entry in run.spec.evaluations] == [
            ("", False),
            ("multi-scale + flip", True),
            ("multi-scale + flip, sliding 520x520", False),
        ]
        assert "scored at one scale (paper: multi-scale + flip)" in run.spec.evaluations[0].deviations
        assert not any(deviation.startswith("scored at") for deviation in run.spec.evaluations[1].deviations)


def test_paper_suite_has_no_deviations_with_official_data_and_weights(monkeypatch):
    write_official_data(monkeypatch)
    plan = create_plan("paper", models=["pidnet-s"])
    actual = {
        run.spec.name: (run.spec.evaluations[0].published, run.spec.evaluations[0].deviations)
        for run in plan.runs
    }
    assert actual == {
        "pidnet-s_cityscapes": ({"miou": 78.8}, []),
        "pidnet-s_cityscapes_trainval": ({"miou": 78.6}, []),
        "pidnet-s_camvid": ({"miou": 80.1}, []),
    }
    assert plan.pending_downloads == {}


def test_deviations_are_computed_from_settings_and_data(monkeypatch):
    write_official_data(monkeypatch)
    (DATA / "CamVid/images/0001TP_008520.png").unlink()
    (DATA / "CamVid/labels/0001TP_008520_L.png").unlink()
    overrides = (
        "steps=10",
        "init=null",
        "data.labels=grouped",
        "model.backbone=resnet18",
        "scoring_images=1",
    )
    (run,) = create_plan("paper", *overrides, models=["pidnet-s"], datasets=["camvid"]).runs
    assert sorted(run.spec.evaluations[0].deviations) == [
        "5 train+val images instead of 6",
        "data.labels grouped (paper: main)",
        "init none (paper: PIDNet_S_Cityscapes_test.pt)",
        "model.backbone resnet18 (paper: default)",
        "scored on 1 of 2 images",
        "steps 10 (paper: 4719)",
    ]
