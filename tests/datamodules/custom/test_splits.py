"""Split assignment in a custom dataset."""

import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.custom.naming import FileEntry
from datamodules.custom.splits import assign_split_by_hash
from tests.support.datasets.custom import (
    IMAGE_NAMES,
    compute_expected_splits,
    get_split_ids,
    open_custom_dataset,
    write_custom_dataset,
    write_unique_image,
)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{split}/images/{{}}.jpg", "{split}/masks/{{}}.png"),
        ("images/{split}/{{}}.jpg", "masks/{split}/{{}}.png"),
        ("pets_{split}/segmentation/img/{{}}.jpg", "pets_{split}/segmentation/gt/{{}}.png"),
        ("{split}/{{}}.jpg", "{split}annot/{{}}.png"),
        ("images_prepped_{split}/{{}}.jpg", "annotations_prepped_{split}/{{}}.png"),
        ("{split}/{{}}.jpg", "{split}/{{}}_mask.png"),
    ],
)
def test_split_directories_may_repeat_file_names(image, mask):
    for split, count in (("train", 3), ("val", 2), ("test", 1)):
        write_custom_dataset(
            image=image.format(split=split), mask=mask.format(split=split), names=IMAGE_NAMES[:count]
        )
    dataset = open_custom_dataset()
    assert [len(ids) for ids in get_split_ids(dataset).values()] == [3, 2, 1]
    dataset.check_splits_disjoint("train", "test")
    assert all("val" in str(item.image) and "val" in str(item.label) for item in dataset.items("val"))


def test_hash_assigns_splits_if_only_train_has_ground_truth():
    write_custom_dataset(image="images/train/{}.jpg", mask="masks/train/{}.png", names=IMAGE_NAMES[:6])
    write_custom_dataset(image="images/bus/{}.jpg", mask="masks/bus/{}.png", names=IMAGE_NAMES[6:])
    write_unique_image("own/images/test/new.jpg")
    dataset = open_custom_dataset()
    assert {
        s: sorted(i.rpartition("/")[2] for i in ids) for s, ids in get_split_ids(dataset).items()
    } == compute_expected_splits(IMAGE_NAMES)
    assert "The test split has no ground truth, and is excluded." in dataset.notes


def test_adding_files_keeps_existing_assignments():
    write_custom_dataset()
    before = get_split_ids(open_custom_dataset())
    write_custom_dataset(image="images/later/{}.jpg", mask="masks/later/{}.png", names=["a", "b", "c"])
    after = get_split_ids(open_custom_dataset())
    assert all(set(before[split]) <= set(after[split]) for split in before)


@given(st.text("abc012 é", min_size=1), st.text("0123456789abcdef", min_size=4))
def test_roboflow_augmentations_share_a_split(name, tag):
    assert assign_split_by_hash(FileEntry(Path(), f"{name}_jpg.rf.{tag}", None)) == assign_split_by_hash(
        FileEntry(Path(), f"x/{name}_jpg.rf.0", None)
    )


@pytest.mark.parametrize(
    ("file", "text", "encoding"),
    [
        ("test.txt", "p0\nmy café\n", "utf-8"),
        ("splits/test.txt", "\r\np0.jpg \r\n\r\nmy café.jpg\r\n", "utf-8-sig"),
        ("test.txt", "p0\r\nmy café\r\n", "utf-16"),
        ("test_list.txt", "images/p0.jpg masks/p0.png\nimages/my café.jpg masks/my café.png", "utf-8"),
        ("test.txt", '"C:\\data\\images\\P0.JPG"\r"C:\\data\\images\\my café.jpg"\r', "utf-8"),
        ("test.csv", "image;mask\np0.jpg;p0.png\nmy café.jpg;my café.png\n;\n", "utf-8"),
        ("ImageSets/Segmentation/test.txt", "# evaluation\np0\t1\nmy cafe\u0301\t1\n", "utf-8"),
    ],
)
def test_split_lists_accept_common_formats_and_encodings(file, text, encoding):
    write_custom_dataset(names=["p0", "p1", unicodedata.normalize("NFD", "my café")])
    Path("own", file).parent.mkdir(parents=True, exist_ok=True)
    Path("own", file).write_bytes(text.encode(encoding))
    assert get_split_ids(open_custom_dataset()) == {"train": ["p1"], "test": ["my café", "p0"]}


def test_unlisted_images_are_excluded():
    write_custom_dataset(names=IMAGE_NAMES[:3])
    write_unique_image("own/images/unlabeled.jpg")
    for name, text in {
        "train": "p0\np1",
        "val": "p2",
        "trainval": "p0\np1\np2",
        "train_log": "loss 1",
    }.items():
        Path(f"own/{name}.txt").write_text(text)
    dataset = open_custom_dataset()
    assert (get_split_ids(dataset), dataset.get_default_evaluation_split()) == (
        {"train": ["p0", "p1"], "val": ["p2"]},
        "val",
    )
    assert any("unlabeled.jpg" in note for note in dataset.notes)
