"""The unit, range and statistics of custom depth maps."""

import numpy as np
import pytest

from datamodules import InputError
from tests.support.datasets.custom import (
    accept_config_draft,
    open_custom_dataset,
    read_first_sample,
    write_custom_dataset,
    write_dataset_config,
    write_depth_maps,
)
from tests.support.datasets.segmentation import get_stripe_values


def test_integer_depth_without_unit_produces_a_valid_config_draft():
    write_custom_dataset(None)
    write_depth_maps((1000, 2000, 0, 65535))
    accept_config_draft("unit of the depth maps is unknown")
    info = open_custom_dataset().info
    assert get_stripe_values(read_first_sample(open_custom_dataset(), "depth_truth"), 4) == [1, 2, 0, 0]
    assert (info.fields, info.depth_cap) == (("image", "depth", "depth_truth"), 3)
    assert (info.depth_mean, info.depth_std) == (1.5, 0.5)


def test_float_depth_is_meters_and_only_inputs_are_clipped_to_max_depth():
    write_custom_dataset()
    write_depth_maps((1.5, np.nan, 9), "depth/{}.tif", dtype=np.float32)
    write_dataset_config("max_depth: 5")
    assert [
        get_stripe_values(read_first_sample(open_custom_dataset(), field), 3)
        for field in ("depth", "depth_truth")
    ] == [
        [1.5, 0, 5],
        [1.5, 0, 9],
    ]


@pytest.mark.parametrize(("dtype", "message"), [(np.uint8, "8 bits"), (np.uint16, "would be 3,000 m")])
def test_implausible_depth_is_rejected(dtype, message):
    write_custom_dataset(None)
    write_depth_maps([30 if dtype == np.uint8 else 3000], dtype=dtype)
    write_dataset_config("units_per_metre: 1")
    with pytest.raises(InputError, match=rf"own/depth/p\d+\.png.*{message}"):
        open_custom_dataset()
