from pathlib import Path

import pytest

from benchmarks.inference.inputs import find_sources
from benchmarks.inference.pairing import find_depth_maps
from datamodules import InputError
from tests.support.datasets.custom import write_unique_image


def test_depth_map_of_another_directory_is_not_paired():
    for path in ("in/hall/rgb/1.jpg", "in/loft/rgb/2.jpg", "d/hall/depth/1_depth.png", "d/hall/depth/2.png"):
        write_unique_image(path)
    hall, loft = find_sources([Path("in")], Path("out"), as_videos=False)
    assert find_depth_maps([hall], Path("d")) == [Path("d/hall/depth/1_depth.png")]
    with pytest.raises(InputError, match=r"loft/rgb/2\.jpg needs one depth map"):
        find_depth_maps([loft], Path("d"))
