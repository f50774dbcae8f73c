import shutil
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import loadmat

from datamodules import InputError, NYUDv2
from datamodules.contract import RGBD_FIELDS
from datamodules.datasets.nyuv2_tables import CLASSES_40, RAW_TO_40, TEST_FRAMES
from tests.support.datasets import rgbd
from tests.support.datasets.samples import convert_to_millimeters, list_item_ids
from tests.support.datasets.segmentation import create_stripes, get_stripe_values, save_image
from tests.support.helpers import build_overrides, get_only_run, read_result_json, write_tiny

DATA = Path("data")


def read_all_samples(dataset):
    return [dataset.read(item, dataset.info.fields) for item in dataset.items("train+test")]


def test_tables_match_the_official_files(shared):
    split = loadmat(shared / "reference/nyuv2/splits.mat")
    assert sorted(TEST_FRAMES) == split["testNdxs"].ravel().tolist()
    assert sorted(set(range(1, 1450)) - TEST_FRAMES) == split["trainNdxs"].ravel().tolist()
    mapping = loadmat(shared / "reference/nyuv2/classMapping40.mat", squeeze_me=True)
    assert list(RAW_TO_40.values()) == mapping["mapClass"].tolist()
    assert list(CLASSES_40) == [name.replace("refridg", "refrig") for name in mapping["className"]]


def test_real_data_has_official_splits_and_statistics(shared):
    dataset = NYUDv2(shared / "data")
    assert {split: len(dataset.items(split)) for split in dataset.official_counts} == dataset.official_counts
    assert {int(name) for name in list_item_ids(dataset, "test")} == TEST_FRAMES
    assert dataset.list_deviations("test") == ["frames of 320x240 instead of 640x480"]
    samples = [dataset.read(item, RGBD_FIELDS) for item in dataset.items("train")[::8]]
    depth, label = (np.stack([sample[field] for sample in samples]) for field in ("depth", "label"))
    assert (depth.mean(), depth.std()) == pytest.approx((2.842, 1.417), abs=0.15)
    assert (label == 255).mean() == pytest.approx(0.17, abs=0.02)
    assert dataset.info.classes[np.bincount(label[label < 255]).argmax()] == "wall"


@pytest.mark.parametrize(
    "write_dataset",
    [
        rgbd.write_nyu_official,
        partial(rgbd.write_nyu_official, directory="."),
        partial(rgbd.write_nyu_official, directory="NYU_Depth_V2/downloads"),
        rgbd.write_nyu_esanet,
        partial(rgbd.write_nyu_esanet, labels="semantic_40"),
    ],
)
@pytest.mark.parametrize(("classes", "labels"), [(40, [255, 0, 1, 4, 39]), (13, [255, 11, 4, 3, 6])])
def test_official_file_and_esanet_export_give_equal_samples(write_dataset, classes, labels):
    dataset = NYUDv2(write_dataset(DATA), classes)
    assert (list_item_ids(dataset, "train")[:4], list_item_ids(dataset, "test")) == (
        ["0003", "0004", "0005", "0006"],
        ["0001", "0002", "0009"],
    )
    frame = dataset.items("test")[-1]
    sample = dataset.read(frame, RGBD_FIELDS)
    assert np.array_equal(sample["image"], rgbd.create_image(9))
    assert get_stripe_values(sample["label"], 5) == labels
    assert [dataset.info.classes[n] for n in labels[1:4]] == ["wall", "floor", "chair"]
    assert np.array_equal(convert_to_millimeters(sample["depth"]), rgbd.create_depth_millimeters(9))
    assert np.array_equal(
        convert_to_millimeters(sample["depth_truth"]), rgbd.create_depth_millimeters(9, raw=True)
    )
    assert np.array_equal(dataset.read_for_training(frame, ["depth_truth"])["depth_truth"], sample["depth"])
    assert dataset.get_depth_target_kind("test") == "raw"


@pytest.mark.parametrize(("removed", "kind"), [("depth_raw", "in-painted"), ("depth", "raw")])
def test_single_depth_kind_is_input_and_target_without_split_files(removed, kind):
    rgbd.write_nyu_esanet(DATA)
    for split in rgbd.NYU_SPLITS:
        shutil.rmtree(DATA / "nyuv2" / split / removed)
        (DATA / f"nyuv2/{split}.txt").unlink()
    dataset = NYUDv2(DATA)
    sample = dataset.read(dataset.items("test")[0], RGBD_FIELDS)
    assert np.array_equal(
        convert_to_millimeters(sample["depth"]), rgbd.create_depth_millimeters(1, raw=kind == "raw")
    )
    assert np.array_equal(sample["depth"], sample["depth_truth"])
    assert dataset.get_depth_target_kind("test") == kind


def test_official_file_takes_precedence_over_dformer_export():
    assert "depth" in NYUDv2(rgbd.write_nyu_official(rgbd.write_nyu_dformer(DATA), "NYUDepthv2")).info.fields


@pytest.mark.parametrize(
    ("change", "dtype", "expected"),
    [
        (lambda depth: depth // 40, np.uint8, ["8 bits", "normalized"]),
        (rgbd.normalize_depth_to_8_bits, np.uint8, ["8 bits", "normalized"]),
        (lambda depth: depth * 10, np.uint16, ["tenths of a millimeter"]),
        (lambda depth: depth // 10, np.uint16, ["centimeters"]),
        (lambda depth: depth // 1000, np.uint16, ["meters or centimeters read as millimeters"]),
        (lambda depth: depth // 40, np.uint16, ["8-bit values"]),
    ],
)
def test_wrong_depth_unit_is_rejected_before_training(cli, change, dtype, expected):
    rgbd.write_nyu_esanet(DATA)
    save_image("data/nyuv2/train/depth/0003.png", change(rgbd.create_depth_millimeters(3)), dtype)
    cli("bench", "smoke", "--models", "tcd").assert_refused("train/depth/0003.png", *expected)
    assert not Path("runs").exists()
    cli("bench", "smoke", "--models", "pidnet-s", "--dry-run").assert_success()


def test_invalid_depth_becomes_zero_and_millimeter_floats_are_rejected():
    dataset = NYUDv2(rgbd.write_nyu_official(DATA))
    with h5py.File("data/nyuv2/nyu_depth_v2_labeled.mat", "r+") as file:
        file["depths"][0, :3, 0] = [np.nan, np.inf, -1]
        file["depths"][1] *= 1000
    first, second, _ = dataset.items("test")
    assert dataset.read(first, ["depth"])["depth"][0, :3].tolist() == [0, 0, 0]
    with pytest.raises(InputError, match=r"depths of frame 2.*millimeters read as meters"):
        dataset.read(second, ["depth"])


@pytest.mark.parametrize(
    ("file", "pixels", "dtype", "message"),
    [
        ("labels_40/0004.png", create_stripes([1, 41], rgbd.SIZE), np.uint8, r"0004\.png.*41.*0-40"),
        (
            "depth/0004.png",
            rgbd.create_depth_millimeters(4, (24, 32)),
            np.uint16,
            r"64x48.*depth/0004\.png is 32x24",
        ),
    ],
)
def test_out_of_range_label_and_depth_size_mismatch_name_the_file(file, pixels, dtype, message):
    save_image(rgbd.write_nyu_esanet(DATA) / "nyuv2/train" / file, pixels, dtype)
    with pytest.raises(InputError, match=message):
        read_all_samples(NYUDv2(DATA))


def test_results_name_the_13_class_protocol(cli):
    rgbd.write_nyu_official(DATA)
    assert (
        "13 classes"
        in cli(
            "bench", "smoke", "--models", write_tiny(), *build_overrides(data__classes=13)
        ).assert_success()
    )
    assert len(read_result_json(get_only_run())["breakdown"]["iou"]) == 13
