import shutil
from pathlib import Path

import pytest

from datamodules import InputError, YouTubeVos, YouTubeVosDataModule
from datamodules.datasets.base import DataUnavailableError
from tests.support.datasets.samples import find_batch_ids, load_frame_batches
from tests.support.datasets.video import (
    create_moving_mask,
    write_palette_mask,
    write_valid_all_frames,
    write_youtube_vos,
)

DATA = Path("data")


@pytest.mark.parametrize("has_ground_truth", [False, True])
@pytest.mark.parametrize("frame_stride", [5, 1])
def test_initial_mask_is_provided_once_at_first_appearance(has_ground_truth, frame_stride):
    write_youtube_vos(DATA / "YouTube-VOS/2019", has_ground_truth, frame_stride)
    batches = {batch["id"][0][-2:]: batch for batch in load_frame_batches(YouTubeVos(), "valid")}
    assert len(batches) == len(range(0, 26, frame_stride))
    assert {n: find_batch_ids(batch, "given") for n, batch in batches.items() if "given" in batch} == {
        "05": [1],
        "15": [5],
    }
    listed = ["05", "10", "15", "20", "25"]
    assert [n for n, batch in batches.items() if batch["submitted"]] == listed
    assert [n for n, batch in batches.items() if "objects" in batch] == listed * has_ground_truth
    assert batches["25"]["unseen"] == {5}


@pytest.mark.parametrize(
    ("root", "all_frames_parent"),
    [("ytvos", "ytvos"), ("ytvos/2019", "ytvos/2019/all_frames"), ("ytvos/2019", "ytvos/valid_all_frames")],
)
def test_valid_all_frames_are_tracked_and_only_listed_frames_are_submitted(root, all_frames_parent):
    write_youtube_vos(DATA / root)
    train_fingerprint, valid_fingerprint = map(YouTubeVos().hash_signatures, ("train", "valid"))
    write_valid_all_frames(DATA / all_frames_parent)
    batches = {int(batch["id"][0][-5:]): batch for batch in load_frame_batches(YouTubeVos(), "valid")}
    assert list(batches) == list(range(28))
    assert [index for index, batch in batches.items() if batch["submitted"]] == [5, 10, 15, 20, 25]
    assert [index for index, batch in batches.items() if "given" in batch] == [5, 15]
    assert YouTubeVos().hash_signatures("train") == train_fingerprint
    assert YouTubeVos().hash_signatures("valid") != valid_fingerprint


def test_incomplete_valid_all_frames_is_rejected():
    (write_valid_all_frames(write_youtube_vos(DATA / "ytvos")) / "00010.jpg").unlink()
    with pytest.raises(InputError, match="valid_all_frames/JPEGImages: has no image for 0062f687f1/00010"):
        YouTubeVos().items("valid")


@pytest.mark.parametrize(("absent", "requested"), [("train", "fit"), ("valid", "valid")])
def test_absent_download_raises_unavailable_error(absent, requested):
    shutil.rmtree(write_youtube_vos(DATA / "ytvos") / absent)
    with pytest.raises(DataUnavailableError, match=f"{absent} is a separate download"):
        YouTubeVos().items(requested)


def test_object_without_initial_mask_warns():
    write_palette_mask(
        write_youtube_vos(DATA / "ytvos") / "valid/Annotations/0062f687f1/00015.png",
        create_moving_mask([], 0),
    )
    with pytest.warns(UserWarning, match="0062f687f1 shows object 5"):
        load_frame_batches(YouTubeVos(), "valid")


def test_tune_and_fit_partition_train():
    write_youtube_vos(DATA / "youtube-vos")
    data = YouTubeVosDataModule()
    assert [[v.id for v in data.dataset.items(split)] for split in (data.train_split, data.test_split)] == [
        ["003234408d", "0044fa5fba"],
        ["0043f083b5"],
    ]
    with pytest.raises(InputError, match="train on fit and evaluate on tune"):
        data.dataset.check_splits_disjoint("train", "tune")
