"""`densebench data check`."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datamodules.validation import parallel, validator
from tests.support.datasets.custom import (
    IMAGE_NAMES,
    IMAGE_SIZE,
    write_custom_dataset,
    write_custom_videos,
    write_dataset_config,
    write_depth_maps,
    write_unique_image,
)
from tests.support.datasets.segmentation import create_stripes, save_image, write_camvid_segnet
from tests.support.datasets.video import write_davis2016, write_palette_mask


def inject_ten_errors(root, names, test_name):
    """Corrupt `images/NAME.jpg`, `masks/` and `depth/` in `root`, and return the expected messages."""
    files = [
        [
            root / f"{kind}/{name}.{'jpg' if kind == 'images' else 'png'}"
            for kind in ("images", "masks", "depth")
        ]
        for name in names
    ]
    files[0][1].unlink()
    files[1][0].unlink()
    Image.open(files[2][1]).resize((20, 10), Image.Resampling.NEAREST).save(files[2][1])
    files[3][0].write_bytes(files[3][0].read_bytes()[:-150])
    save_image(files[4][1], np.full_like(Image.open(files[4][1]), 77))
    Image.open(files[5][1]).save(files[5][1], "JPEG")
    save_image(files[6][2], np.array(Image.open(files[6][2])) // 1000, np.uint16)
    save_image(files[7][2], np.array(Image.open(files[7][2])) >> 6)
    Image.open(files[8][0]).save(root / f"images/{test_name}.jpg", quality=60)
    return [
        f"No mask for {files[0][0]}",
        f"No image for {files[1][1]}",
        f"but {files[2][1]} is 20x10",
        f"{files[3][0]}: cannot be read",
        f"{files[4][1]}: contains 77",
        f"{files[5][1]}: a mask saved as JPEG",
        f"{files[6][2]}: its median depth would be 0.00",
        f"{files[7][2]}: has 8 bits",
        f"{test_name}.jpg (test) is a near duplicate of {files[8][0]} (train)",
        "'unicorn' never occurs",
    ]  # fmt: skip


@pytest.mark.parametrize("min_samples_to_fork", [256, 1], ids=["threads", "processes"])
def test_ten_injected_errors_are_reported_in_one_pass(cli, monkeypatch, min_samples_to_fork):
    monkeypatch.setattr(parallel, "MIN_SAMPLES_TO_FORK", min_samples_to_fork)
    write_custom_dataset((0, 1, 1, 255), size=(240, 320))
    write_depth_maps(size=(240, 320))
    write_dataset_config("classes: [floor, wall, unicorn]\nunits_per_metre: 1000")
    Path("own/test.txt").write_text("p10\np11")
    expected_messages = inject_ten_errors(Path("own"), IMAGE_NAMES, "p11")
    result = cli("data", "check", "own")
    assert result.status == 2
    for text in (result.out, Path("runs/checks/own/faults.txt").read_text()):
        assert [message for message in expected_messages if message not in text] == []
    assert "own has 10 errors" in result.out  # the deleted image leaves two files unpaired


def test_valid_dataset_gets_frequencies_and_contact_sheet_from_one_read_per_file(cli, monkeypatch):
    write_custom_dataset((0, 1, 1, 255))
    write_depth_maps()
    write_dataset_config("classes: ['[red]floor', wall]\nunits_per_metre: 1000")
    output = " ".join(cli("data", "check", "own").assert_success().split())
    assert "[red]floor 25.00% 25.00% 25.00% 12 wall 50.00% 50.00% 50.00% 12 (ignored) 25.00%" in output
    assert "own has no errors" in output
    assert Image.open("runs/checks/own/sheet.jpg").width == 1440

    open_counts, open_image = Counter(), Image.open
    monkeypatch.setattr(
        Image, "open", lambda path, **options: open_counts.update([path]) or open_image(path, **options)
    )
    monkeypatch.setattr(validator, "PREVIEW_COUNT", 0)
    cli("data", "check", "own").assert_success()
    assert (len(open_counts), set(open_counts.values())) == (36, {1})


def test_ambiguous_encoding_hides_no_other_error(cli):
    write_custom_dataset((0, 128, 255))
    write_depth_maps()
    write_unique_image("own/images/p2.jpg", (10, 10))
    save_image("own/depth/p4.png", create_stripes([200], IMAGE_SIZE), np.uint16)
    output = cli("data", "check", "own").out
    assert all(
        fragment in output
        for fragment in ("128: class 128", "units_per_metre: 1000", "p2.jpg is 10x10", "p4.png has a median")
    )


def test_built_in_dataset_reports_every_error(cli):
    data = write_camvid_segnet(Path("data"))
    (data / "camvid/trainannot/0001TP_008520.png").unlink()
    (data / "camvid/train/0006R0_f00930.png").write_bytes(b"")
    save_image(data / "camvid/testannot/Seq05VD_f00000.png", create_stripes([0, 40]))
    result = cli("data", "check")
    fragments = (
        "camvid has 3 errors",
        "No label for",
        "f00930.png: cannot",
        "values 40",
        "3 train images instead of 367",
    )
    assert (result.status, [fragment for fragment in fragments if fragment not in result.out]) == (2, [])


def test_video_errors_are_reported(cli):
    write_davis2016(Path("data/davis2016"))
    for missing in ("Annotations/480p/bear/00002.png", "JPEGImages/480p/cows/00001.jpg"):
        Path("data/davis2016", missing).unlink()
    assert "davis2016 has 2 errors" in cli("data", "check", "davis2016").out

    write_custom_videos(["a", "b", "c"])
    write_custom_videos(["empty"], ids=[0])
    Path("own/test.txt").write_text("c")
    (
        write_unique_image("own/JPEGImages/a/00002.jpg", IMAGE_SIZE),
        write_palette_mask("own/Annotations/a/00002.png", np.ones(IMAGE_SIZE)),
    )
    shutil.copy("own/JPEGImages/b/00000.jpg", "own/JPEGImages/c/00000.jpg")
    output = cli("data", "check", "own").out
    assert all(
        fragment in output
        for fragment in ("3 errors", "a/00002.jpg is 32x24", "No mask of empty", "near duplicate")
    )


def test_shared_camvid_copy_has_no_errors(cli, shared):
    output = cli("data", "check", "camvid", "--data", shared / "data").assert_success()
    assert "frames of 480x360 instead of 960x720" in output


@pytest.mark.parametrize(
    ("name", "fragment"),
    [("camvid", "is not in data"), ("camvdi", "Did you mean"), ("a/b", "no such directory")],
)
def test_missing_dataset_is_reported(cli, name, fragment):
    result = cli("data", "check", name)
    assert (result.status, fragment in result.out + result.err) == (2, True)
