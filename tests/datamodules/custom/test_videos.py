"""Custom video datasets."""

from pathlib import Path

import pytest

from datamodules import InputError
from tests.support.datasets.custom import (
    get_split_ids,
    open_custom_dataset,
    read_first_sample,
    write_custom_videos,
)
from tests.support.datasets.segmentation import save_image
from tests.support.datasets.video import create_moving_mask


@pytest.mark.parametrize(
    ("subdirectory", "line"), [("", "{}"), ("480p/", "/JPEGImages/480p/{}/00000.jpg /x.png")]
)
def test_davis_layout_allows_a_video_named_train(subdirectory, line):
    write_custom_videos(["bear", "train"], subdirectory=subdirectory)
    write_custom_videos(["cows"], subdirectory=subdirectory, ids=[255], write_mask=save_image)
    Path("own/ImageSets").mkdir()
    Path("own/ImageSets/val.txt").write_text(line.format("cows"))
    dataset = open_custom_dataset()
    assert get_split_ids(dataset) == {"train": ["bear", "train"], "val": ["cows"]}
    assert (read_first_sample(dataset, "objects") == create_moving_mask([1, 2], 0)).all()
    assert dataset.find_first_appearances(dataset.items("val")[0]) == {"00000": [1]}


def test_masks_must_have_a_constant_frame_stride():
    write_custom_videos(["a", "b"], frames=7, mask_stride=2)
    Path("own/test.txt").write_text("b")
    assert list(open_custom_dataset().items("test")[0].annotated) == ["00000", "00002", "00004", "00006"]
    Path("own/Annotations/a/00004.png").unlink()
    with pytest.raises(InputError, match=r"No mask for own/JPEGImages/a/00004\.jpg"):
        open_custom_dataset()
