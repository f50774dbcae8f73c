from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules import SunRgbd
from datamodules.contract import RGBD_FIELDS
from tests.support.datasets import rgbd
from tests.support.datasets.samples import convert_to_millimeters, list_item_ids
from tests.support.datasets.segmentation import get_stripe_values, save_image

DATA = Path("data")


def is_upright(image):
    return image[:8, :8, 0].min() > 230 and image[:8, :8, 1:].max() < 30


@pytest.mark.parametrize(
    "write_dataset",
    [rgbd.write_sun_official, partial(rgbd.write_sun_official, directory="."), rgbd.write_sun_esanet],
)
def test_official_archives_and_esanet_export_give_equal_samples(write_dataset):
    dataset = SunRgbd(write_dataset(DATA))
    for split in ("train", "test"):
        assert list_item_ids(dataset, split) == [
            name for name, (frame_split, _) in rgbd.SUN_FRAMES.items() if frame_split == split
        ]
    for frame in dataset.items("train+test"):
        n = list(rgbd.SUN_FRAMES).index(frame.id)
        _, size = rgbd.SUN_FRAMES[frame.id]
        sample = dataset.read(frame, RGBD_FIELDS)
        assert is_upright(sample["image"])
        assert get_stripe_values(sample["label"], 5) == [255, 0, 1, 4, 36]
        assert np.array_equal(convert_to_millimeters(sample["depth"]), rgbd.create_depth_millimeters(n, size))
        assert np.array_equal(
            convert_to_millimeters(sample["depth_truth"]), rgbd.create_depth_millimeters(n, size, raw=True)
        )


def test_dformer_export_with_16_bits_has_raw_depth():
    dataset = SunRgbd(rgbd.write_sun_dformer(DATA))
    sample = dataset.read(dataset.items("test")[0], RGBD_FIELDS)
    assert get_stripe_values(sample["label"], 5) == [255, 0, 1, 4, 36]
    assert np.array_equal(
        convert_to_millimeters(sample["depth"]), rgbd.create_depth_millimeters(0, (53, 73), raw=True)
    )
    assert (list_item_ids(dataset, "test"), dataset.get_depth_target_kind("test")) == (
        ["test_0", "test_2"],
        "raw",
    )


def test_depth_is_unrotated_and_input_is_clipped_at_8_meters():
    dataset = SunRgbd(rgbd.write_sun_dformer(DATA))
    save_image("data/SUNRGBD/Depth/test_0.png", [[16000, 6465, 0, 20200, 30264, 1]], np.uint16)
    sample = dataset.read(dataset.items("test")[0], ["depth", "depth_truth"])
    assert convert_to_millimeters(sample["depth_truth"]).tolist() == [[2000, 9000, 0, 2525, 3783, 8192]]
    assert convert_to_millimeters(sample["depth"]).tolist() == [[2000, 8000, 0, 2525, 3783, 8000]]


@given(st.lists(st.integers(100, 16000), min_size=1, max_size=20))
def test_bit_rotation_round_trips(values):
    depth = np.array([values])
    assert np.array_equal(
        convert_to_millimeters(SunRgbd().decode_depth(rgbd.rotate_depth_bits(depth), Path())), depth
    )


def test_unrotated_depth_is_rejected(cli):
    rgbd.write_sun_dformer(DATA)
    save_image("data/SUNRGBD/Depth/test_0.png", rgbd.create_depth_millimeters(0, (53, 73)), np.uint16)
    cli("bench", "smoke", "--models", "look-deeper").assert_refused("test_0.png", "plain millimeters")
