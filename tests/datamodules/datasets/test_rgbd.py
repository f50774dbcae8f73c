import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from datamodules import NYUDv2, SunRgbd
from tests.support.datasets import rgbd
from tests.support.datasets.samples import list_item_ids
from tests.support.helpers import build_overrides, get_only_run, list_runs, read_result_json

DATA = Path("data")


def test_val_is_the_last_tenth_of_train(cli):
    dataset = NYUDv2(rgbd.write_nyu_official(DATA, frames=1449, written=[1, 3], size=(4, 4)))
    assert {split: len(dataset.items(split)) for split in dataset.official_counts} == dataset.official_counts
    assert list_item_ids(dataset, "fit") + list_item_ids(dataset, "val") == list_item_ids(dataset, "train")
    assert (dataset.find_validation_split("fit"), dataset.find_validation_split("train")) == ("val", "test")
    cli("bench", "smoke", "--models", "pidnet-s", *build_overrides(score="val")).assert_refused(
        "train on fit and evaluate on val"
    )


@pytest.mark.parametrize(
    ("write_dataset", "name", "remedy"),
    [
        (rgbd.write_nyu_dformer, "nyuv2", "nyu_depth_v2_labeled.mat"),
        (partial(rgbd.write_sun_dformer, metric=False), "sunrgbd", "SUNRGBD.zip"),
    ],
)
def test_export_with_8_bit_depth_skips_depth_models_with_a_reason(cli, write_dataset, name, remedy):
    write_dataset(DATA)
    output = cli("bench", "smoke", "--dry-run").assert_success()
    assert all(
        expected in output for expected in (f"Skipped tcd_{name}, look-deeper_{name}", "8 bits", remedy)
    )
    assert remedy in cli("data", "list", name).assert_success()
    cli("bench", "smoke", "--models", "tcd").assert_refused("nothing to run", remedy)
    cli("bench", "smoke", "--models", "tcd", *build_overrides(model__fusion="rgb")).assert_success()
    assert np.load(get_only_run() / "stats.npz")["truth"].sum(0).nonzero()[0].tolist()[:3] == [0, 1, 4]


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def drop_first_line(path):
    path.write_text(path.read_text().partition("\n")[2])


@pytest.mark.parametrize(
    ("write_dataset", "file", "corrupt_file", "expected"),
    [
        (
            rgbd.write_nyu_official,
            "nyuv2/nyu_depth_v2_labeled.mat",
            truncate_file,
            ["labeled.mat", "download complete"],
        ),
        (rgbd.write_nyu_esanet, "nyuv2/train/depth/0005.png", Path.unlink, ["train/depth", "'0005'"]),
        (
            rgbd.write_nyu_esanet,
            "nyuv2/test.txt",
            lambda path: path.write_text(""),
            ["test.txt: lists no names"],
        ),
        (rgbd.write_nyu_esanet, "nyuv2/test/labels_40", shutil.rmtree, ["test/labels_40", "'0001'"]),
        (rgbd.write_nyu_esanet, "nyuv2/train/rgb", shutil.rmtree, ["Expected", "labeled.mat", "Found"]),
        (
            rgbd.write_sun_official,
            "sunrgbd/SUNRGBDtoolbox",
            shutil.rmtree,
            ["Expected", "SUNRGBDtoolbox", "Found"],
        ),
        (
            rgbd.write_sun_official,
            "sunrgbd/SUNRGBD/realsense",
            shutil.rmtree,
            ["realsense/lg", "No such file"],
        ),
        (
            rgbd.write_sun_official,
            "sunrgbd/SUNRGBDtoolbox/Metadata/SUNRGBDMeta.mat",
            truncate_file,
            ["SUNRGBDMeta.mat"],
        ),
        (
            rgbd.write_sun_official,
            "sunrgbd/SUNRGBDtoolbox/Metadata/SUNRGBD2Dseg.mat",
            Path.unlink,
            ["2Dseg.mat"],
        ),
        (rgbd.write_sun_esanet, "sunrgbd/train_depth.txt", drop_first_line, ["train_depth.txt", "align_kv2"]),
    ],
)
def test_missing_or_corrupt_file_is_reported_before_training(
    cli, write_dataset, file, corrupt_file, expected
):
    corrupt_file(write_dataset(DATA) / file)
    cli("bench", "smoke").assert_refused(*expected)
    assert not Path("runs").exists()


def test_frame_in_train_and_test_is_rejected(cli):
    rgbd.write_nyu_dformer(DATA)
    with Path("data/NYUDepthv2/train.txt").open("a") as file:
        file.write("8\n")
    cli("bench", "smoke").assert_refused("8 would be both")


@pytest.mark.parametrize(
    ("write_dataset", "cls"),
    [(rgbd.write_nyu_esanet, NYUDv2), (rgbd.write_nyu_dformer, NYUDv2), (rgbd.write_sun_esanet, SunRgbd)],
)
def test_signature_ignores_windows_split_files_and_system_files(write_dataset, cls):
    expected = cls(write_dataset(DATA)).hash_signatures("train+test")
    for split_file in DATA.glob("*/*.txt"):
        text = split_file.read_text().replace("/", "\\").replace("\n", " \n\n")
        split_file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    for image in list(DATA.rglob("*.png")):
        image.with_name(f"._{image.name}").write_text("system_file")
    assert cls(DATA).hash_signatures("train+test") == expected


@pytest.mark.parametrize(
    ("write_dataset", "models"),
    [
        (rgbd.write_nyu_official, "pidnet-s,tcd,look-deeper"),
        (rgbd.write_nyu_esanet, "look-deeper"),
        (rgbd.write_nyu_dformer, "pidnet-s"),
        (rgbd.write_sun_official, "pidnet-s,tcd,look-deeper"),
        (rgbd.write_sun_esanet, "tcd"),
        (rgbd.write_sun_dformer, "look-deeper"),
    ],
)
def test_every_layout_trains_and_evaluates(cli, write_dataset, models):
    write_dataset(DATA)
    table = cli("bench", "smoke", "--models", models, *build_overrides(steps=2)).assert_success()
    results = [read_result_json(run) for run in list_runs()]
    assert sorted(result["model"] for result in results) == sorted(models.split(","))
    for result in results:
        assert f"{result['metrics']['miou']:.2f}" in table
        assert result["scoring"].get("depth") == ("raw" if "rmse" in result["metrics"] else None)
