import pytest

from datamodules import DATASETS
from datamodules.contract import create_unknown_name_error


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("camvd", "camvid"),
        ("SCENES", "scenes"),
        ("city", "cityscapes"),
        ("nyu", "nyuv2"),
        ("davis17", "davis2017"),
    ],
)
def test_near_match_is_suggested(name, expected):
    assert f"Did you mean '{expected}'?" in str(create_unknown_name_error("dataset", name, DATASETS))


@pytest.mark.parametrize("name", ["ade20k", "coco", "kitti", "voc2012", "scannet", ""])
def test_unrelated_name_lists_choices_without_a_suggestion(name):
    message = str(create_unknown_name_error("dataset", name, DATASETS))
    assert "Did you mean" not in message
    assert "cityscapes" in message


def test_shared_namespace_is_not_a_near_match():
    assert "Did you mean" not in str(create_unknown_name_error("setting", "model.foo", ["model.ohem"]))
