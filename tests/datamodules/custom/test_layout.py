"""Classifying and pairing the files of a custom dataset."""

import shutil
from pathlib import Path

import pytest

from datamodules import InputError, own_folder
from tests.support.datasets.custom import (
    IMAGE_NAMES,
    IMAGE_SIZE,
    compute_expected_splits,
    get_split_ids,
    open_custom_dataset,
    write_custom_dataset,
    write_dataset_config,
    write_unique_image,
)
from tests.support.datasets.segmentation import create_stripes, save_image


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("Unpacked/data/Images/{}.JPG", "Unpacked/data/GroundTruth/{}.PNG"),
        ("PNGImages/{}.png", "PedMasks/{}_mask.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("images/{}.jpg", "labels/{}.jpg.png"),
        ("img/{}.tif", "1st_manual/{}_manual1.gif"),
        ("images/{}.jpg", "masks/{}_L.bmp"),
        ("{}.jpg", "masks/mask_{}.png"),
        ("{}.jpg", "{}_mask.png"),
        ("{}.jpg", "{}_1stHO.png"),
        ("images/{}.jpg", "images/{}_mask.png"),
    ],
)
def test_files_are_paired_in_common_directory_layouts(image, mask):
    write_custom_dataset(image=image, mask=mask)
    for system_file in (
        "images/._p0.jpg",
        "__MACOSX/images/p0.jpg",
        "masks/.DS_Store",
        "Thumbs.db",
        "README.txt",
    ):
        Path("own", system_file).parent.mkdir(parents=True, exist_ok=True)
        Path("own", system_file).write_bytes(b"\0")
    dataset = open_custom_dataset()
    assert {split: sorted(ids) for split, ids in get_split_ids(dataset).items()} == compute_expected_splits(
        IMAGE_NAMES
    )
    assert all(item.label == Path("own", mask.format(item.id)) for item in dataset.items("train+val+test"))


def test_files_are_paired_in_one_directory_per_sample():
    write_custom_dataset(image="{}/image.png", mask="{}/label.png")
    dataset = open_custom_dataset()
    assert all(item.label.parent == item.image.parent for item in dataset.items("train+test"))
    assert sum(map(len, get_split_ids(dataset).values())) == 12


@pytest.mark.parametrize("subdirectory", ["raw", "labels", "test_tube"])
def test_subdirectory_of_images_sets_neither_role_nor_split(subdirectory):
    write_custom_dataset(names=IMAGE_NAMES[:6])
    write_custom_dataset(
        image=f"images/{subdirectory}/{{}}.jpg", mask=f"masks/{subdirectory}/{{}}.png", names=IMAGE_NAMES[6:]
    )
    assert {
        s: sorted(i.rpartition("/")[2] for i in ids)
        for s, ids in get_split_ids(open_custom_dataset()).items()
    } == compute_expected_splits(IMAGE_NAMES)


@pytest.mark.parametrize(
    ("corrupt_dataset", "message"),
    [
        (lambda: Path("own/masks/p1.png").unlink(), "No mask for own/images/p1.jpg"),
        (lambda: Path("own/images/p1.jpg").unlink(), "No image for own/masks/p1.png"),
        (lambda: write_unique_image("own/images/p1.png"), "'p1' exists twice"),
        (lambda: shutil.copy("own/masks/p1.png", "own/masks/p1_mask.png"), "has both"),
        (lambda: Path("own/test.txt").write_text("p0\nq\n"), "test.txt: there is no image for 'q'"),
        (lambda: Path("own/test.txt").write_bytes("pé".encode("cp1252")), "test.txt: is not Unicode"),
        (
            lambda: [
                Path(f"own/{s}.txt").write_text(f"p0\n{n}") for s, n in (("train", "p1"), ("test", "p2"))
            ],
            "p0.jpg is in both",
        ),
        (lambda: Path("own/test.csv").write_text("image,mask\n"), "test.csv: lists no names"),
        (lambda: shutil.rmtree("own/masks"), "(?s)Expected.*Found.*images/"),
        (
            lambda: Path("own/test.txt").write_text("\n".join(IMAGE_NAMES)),
            "test 12. That leaves no training split",
        ),
    ],
)
def test_layout_errors_name_the_file(corrupt_dataset, message):
    write_custom_dataset()
    corrupt_dataset()
    with pytest.raises(InputError, match=message):
        open_custom_dataset()


def test_two_mask_directories_produce_a_draft_that_selects_one():
    write_custom_dataset((0, 1, 2), mask="labels/{}.png")
    write_custom_dataset((0, 255), mask="masks/{}.png")
    with pytest.raises(InputError, match="labels, masks") as error:
        open_custom_dataset()
    write_dataset_config(str(error.value).partition("dataset.yaml:")[2])
    assert open_custom_dataset().info.num_classes == 3


def test_densebench_output_directories_are_skipped(monkeypatch):
    write_custom_dataset()
    for marker, file in (
        ("runs/a/run.json", "runs/a/pictures/x.png"),
        ("new/predictions.json", "new/masks/x.png"),
    ):
        write_unique_image(Path("own", file))
        Path("own", marker).write_text("{}")
    monkeypatch.chdir("own")
    dataset = own_folder(".")
    assert (dataset.name, len(dataset.items("train+val+test"))) == ("own", 12)


def test_transposed_mask_error_mentions_exif_orientation():
    write_custom_dataset()
    dataset = open_custom_dataset()
    save_image(dataset.items("train")[0].label, create_stripes([0, 255], IMAGE_SIZE[::-1]))
    with pytest.raises(InputError, match=r"32x24, but .* 24x32.*EXIF"):
        dataset.read(dataset.items("train")[0], ["image", "label"])
