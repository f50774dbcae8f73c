"""Writes and opens every built-in and custom dataset layout, for tests that compare their samples."""

from contextlib import chdir
from functools import partial
from pathlib import Path

import torch

from benchmarks.config.datasets import open_dataset, resolve_dataset_reference
from benchmarks.runs.recipe import Recipe
from tests.support.datasets import custom, rgbd, segmentation, video
from tests.support.helpers import (
    read_examples,
)

RECIPE = Recipe(crop=(24, 24), scale=(0.8, 1.2), colour_jitter=0.3)


def write_youtube_vos_all_frames(data):
    video.write_valid_all_frames(video.write_youtube_vos(data / "ytvos"))


BUILT_IN_LAYOUTS = {
    "scenes": lambda data: None,
    "scenes-video": lambda data: None,
    "cityscapes": segmentation.write_cityscapes,
    "camvid/segnet": segmentation.write_camvid_segnet,
    "camvid/color": segmentation.write_camvid_color,
    "pascal-context/official": segmentation.write_pascal_context,
    "pascal-context/mmseg": segmentation.write_mmseg_pascal_context,
    "nyuv2/official": rgbd.write_nyu_official,
    "nyuv2/esanet": rgbd.write_nyu_esanet,
    "nyuv2/dformer": rgbd.write_nyu_dformer,
    "sunrgbd/official": rgbd.write_sun_official,
    "sunrgbd/esanet": rgbd.write_sun_esanet,
    "sunrgbd/dformer": rgbd.write_sun_dformer,
    "sunrgbd/dformer-8-bit": partial(rgbd.write_sun_dformer, metric=False),
    "davis2016": lambda data: video.write_davis2016(data / "DAVIS"),
    "davis2017": lambda data: video.write_davis2017(data / "DAVIS"),
    "youtube-vos/official": lambda data: video.write_youtube_vos(data / "ytvos"),
    "youtube-vos/all-frames": write_youtube_vos_all_frames,
}

CUSTOM_ITEMS = """
from dataclasses import dataclass

@dataclass(frozen=True)
class Tile(Item):
    brightness: int

class Tiles(Discs):
    def list_split(self, split):
        return [Tile(item.id, index) for index, item in enumerate(super().list_split(split))]

    def read(self, item, fields):
        sample = super().read(item, fields)
        return sample | {"image": sample["image"] // 2 + item.brightness}
"""


def write_depth_directory(label_values):
    custom.write_depth_maps()
    custom.write_dataset_config("units_per_metre: 1000")
    return custom.write_custom_dataset(label_values)


def write_coco_directory():
    files = [f"{name}.jpg" for name in custom.IMAGE_NAMES]
    triangle = {"category_id": 1, "segmentation": [[2, 2, 20, 4, 10, 18]]}
    custom.write_coco_file("annotations.json", files, [{"id": 1, "name": "leaf"}], [triangle])
    return custom.write_custom_dataset(None)


def write_dataset_class(class_name, extra_source=CUSTOM_ITEMS):
    Path("discs.py").write_text(read_examples("docs/custom-data.md")[0] + extra_source)
    return f"discs.py:{class_name}"


CUSTOM_LAYOUTS = {
    "masks": custom.write_custom_dataset,
    "coco": write_coco_directory,
    "depth": partial(write_depth_directory, None),
    "rgbd": partial(write_depth_directory, (0, 255)),
    "video": partial(custom.write_custom_videos, custom.IMAGE_NAMES),
    "dataset-class": partial(write_dataset_class, "Discs"),
    "datamodule-class": partial(write_dataset_class, "DiscsModule"),
    "item-class": partial(write_dataset_class, "Tiles"),
}


def open_all_layouts():
    datasets = {}
    for layout, write_layout in BUILT_IN_LAYOUTS.items():
        write_layout(Path(layout))
        datasets[layout] = open_dataset(layout.partition("/")[0], Path(layout), {})
    for layout, write_layout in CUSTOM_LAYOUTS.items():
        Path(layout).mkdir()
        with chdir(layout):
            reference = resolve_dataset_reference(str(write_layout()))
        datasets[layout] = open_dataset(reference, Path("data"), {})
    return datasets


def assert_same_sample(actual, expected, description):
    assert actual.keys() == expected.keys(), description
    for key, value in expected.items():
        is_equal = torch.equal(actual[key], value) if torch.is_tensor(value) else actual[key] == value
        assert is_equal, f"{description}: {key}"
