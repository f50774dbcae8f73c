from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datamodules import IGNORE_INDEX, CamVid, InputError
from tests.support.datasets import segmentation
from tests.support.datasets.samples import list_item_ids, read_first_label
from tests.support.datasets.segmentation import (
    CAMVID_SPLITS,
    LANE,
    ROAD,
    SKY,
    get_stripe_values,
    save_image,
    write_random_image,
)

DATA = Path("data")


@pytest.mark.parametrize(
    ("image_directory", "label_directory"),
    [
        ("CamVid/images", "CamVid/labels"),
        ("701_StillsRaw_full", "LabeledApproved_full"),
        ("camvid/train", "camvid/train_labels"),
    ],
)
def test_splits_follow_frame_names_not_directories(image_directory, label_directory):
    dataset = CamVid(segmentation.write_camvid_color(DATA, image_directory, label_directory))
    assert {split: list_item_ids(dataset, split) for split in CAMVID_SPLITS} == CAMVID_SPLITS


def test_main_protocol_ignores_colors_that_grouped_merges():
    segmentation.write_camvid_color(DATA)
    assert get_stripe_values(read_first_label(CamVid(DATA)), 6) == [0, 3, 3, 10, 8, IGNORE_INDEX]
    assert get_stripe_values(read_first_label(CamVid(DATA, labels="main")), 6) == [
        0,
        3,
        IGNORE_INDEX,
        10,
        IGNORE_INDEX,
        IGNORE_INDEX,
    ]


def test_gray_and_palette_color_masks_are_decoded_by_color():
    assert CamVid().read_label(save_image("a_L.png", [[SKY, (0, 0, 0)]])).tolist() == [[0, IGNORE_INDEX]]
    Image.fromarray(np.uint8([[ROAD, SKY, LANE]])).quantize().save("b_L.png")
    assert CamVid().read_label(Path("b_L.png")).tolist() == [[3, 0, 3]]


def test_unknown_colors_warn_unless_they_cover_most_pixels():
    with pytest.warns(UserWarning, match=r"a_L\.png.*\(1, 2, 3\)"):
        assert CamVid().read_label(save_image("a_L.png", [[SKY, ROAD, (1, 2, 3)]])).tolist() == [
            [0, 3, IGNORE_INDEX]
        ]
    with pytest.raises(InputError, match=r"b_L\.png: is mostly"):
        CamVid().read_label(save_image("b_L.png", [[1, 2, 3]]))


def test_segnet_layout_ignores_id_11_and_rejects_main_protocol():
    assert get_stripe_values(read_first_label(CamVid(segmentation.write_camvid_segnet(DATA))), 4) == [
        0,
        3,
        10,
        IGNORE_INDEX,
    ]
    with pytest.raises(InputError, match="already grouped"):
        CamVid(DATA, labels="main").items("train")


def test_frame_in_two_directories_is_rejected():
    write_random_image(segmentation.write_camvid_segnet(DATA) / "camvid/test/0006R0_f00930.png")
    with pytest.raises(InputError, match="'0006R0_f00930' occurs twice"):
        CamVid(DATA).items("train")


def test_real_splits_match_segnet_directories(shared):
    dataset = CamVid(shared / "data")
    for split, count in (("train", 367), ("val", 101), ("test", 233)):
        assert [item.image.parent.name for item in dataset.items(split)] == [split] * count
    assert set(np.unique(read_first_label(dataset))) <= {*range(11), IGNORE_INDEX}
    assert dataset.list_deviations("test") == ["frames of 480x360 instead of 960x720"]
