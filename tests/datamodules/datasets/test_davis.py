from pathlib import Path

import numpy as np
import pytest

from benchmarks.config.datasets import list_installed_datasets
from datamodules import Davis2016, Davis2017, InputError
from tests.support.datasets.samples import find_batch_ids, load_frame_batches
from tests.support.datasets.video import create_moving_mask, write_davis2016, write_davis2017

DATA = Path("data")


def test_davis2016_masks_have_one_object_in_any_image_mode():
    write_davis2016(DATA / "DAVIS")
    assert list_installed_datasets(DATA) == ["davis2016"]
    batches = load_frame_batches(Davis2016(), "train")
    assert [batch["id"] for batch in batches[3:5]] == [["bear/00003"], ["boat/00000"]]
    assert [find_batch_ids(batch, "given") for batch in batches[:5]] == [[1], None, None, None, [1]]
    assert np.array_equal(batches[1]["objects"][0], create_moving_mask([1], 1))  # the gray one with alpha
    assert Davis2016().list_deviations("val") == [
        "2 val videos instead of 20",
        "frames of 64x48 instead of 854x480",
    ]


def test_davis2017_keeps_ids_and_finds_separate_test_dev_download():
    write_davis2017(DATA / "DAVIS-2017-trainval-480p/DAVIS", test_dev=DATA / "DAVIS-2017-test-dev-480p/DAVIS")
    assert list_installed_datasets(DATA) == ["davis2017"]
    assert find_batch_ids(load_frame_batches(Davis2017(), "val")[0], "objects") == [1, 2, 255]
    private_batches = load_frame_batches(Davis2017(), "test-dev")
    assert [
        (find_batch_ids(batch, "given"), find_batch_ids(batch, "objects")) for batch in private_batches
    ] == [([1, 2, 255], None)] + [(None, None)] * 3
    assert "frames of 70x48 instead of 480 rows" in Davis2017().list_deviations("val")


def test_overwritten_year_in_shared_directory_is_rejected():
    write_davis2016(write_davis2017(DATA / "DAVIS"))
    with pytest.raises(InputError, match=r"camel/00000.png.*overwrite"):
        load_frame_batches(Davis2017(), "val")
    write_davis2017(DATA / "DAVIS")
    with pytest.raises(InputError, match=r"camel/00000.png.*overwrite"):
        load_frame_batches(Davis2016(), "val")


def test_real_davis2016_has_official_splits(shared):
    dataset = Davis2016(shared / "data")
    assert {split: len(dataset.items(split)) for split in dataset.official_counts} == dataset.official_counts
    assert sum(len(video.frames) for video in dataset.items("val")) == 690
    assert all(
        dataset.find_first_appearances(video) == {"00000": [1]} for video in dataset.items("train+val")
    )
