"""Training computes a frozen backbone's features once per image, with unchanged results."""

from pathlib import Path

import numpy as np
import pytest

from datamodules import Augmentation
from tests.support.fault_injection import assert_runs_equal, build_bench_command
from tests.support.helpers import get_only_run, read_result_json, write_tiny

COUNTING_MODEL_SOURCE = """
from pathlib import Path
from torch import nn
from backbones import Backbone
from lightning_modules import SegmentationModule

class Tiny(SegmentationModule):
    def __init__(self, data, backbone: str = "test_vit:1+2@random"):
        super().__init__(data)
        self.backbone = Backbone(backbone, [8])
        self.head = nn.Conv2d(self.backbone.channels[0], data.num_classes, 1)
        self.backbone.extractor.register_forward_hook(self.count_images)

    def count_images(self, network, inputs, features):
        with Path("computed").open("a") as file:
            file.write("x" * len(features[0]) * self.training)

    def forward(self, image):
        if self.training and self.global_step == 10 and Path("crash").exists():
            raise RuntimeError
        return self.head(self.backbone(image)[0])
"""
CACHEABLE_RECIPE = {"train": "val", "crop": [96, 128], "backbone_lr_factor": 0, "flip": False}
"""The split `val` of `scenes` has 16 images."""


def build_counting_command(**overrides):
    settings = CACHEABLE_RECIPE | {"steps": 12, "batch_size": 4, "validations": 0} | overrides
    return build_bench_command(write_tiny(COUNTING_MODEL_SOURCE), **settings)


@pytest.mark.parametrize(
    ("overrides", "expected_count"),
    [({}, 16), ({"backbone_lr_factor": 0.1}, 48), ({"model.backbone": "test_resnet@random"}, 48)],
)
def test_features_are_cached_unless_backbone_trains_or_has_batch_norm(cli, overrides, expected_count):
    cli(*build_counting_command(**overrides)).assert_success()
    assert len(Path("computed").read_text()) == expected_count


def test_run_resumed_with_empty_cache_equals_uninterrupted_run(cli):
    command = build_counting_command(flip=True, checkpoint_every=7)
    Path("crash").touch()
    assert cli(*command).status == 1
    Path("crash").unlink()
    cli(*command).assert_success()
    cli(*command, "--out", "uninterrupted").assert_success()
    assert read_result_json(get_only_run())["cost"]["resumed_at"] == [7]
    assert_runs_equal("runs", "uninterrupted")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, True),
        ({"base_size": 32}, True),
        ({"crop": (32, 32)}, True),
        ({"crop": (24, 16)}, False),
        ({"scale": (2, 2)}, False),
        ({"scale": (0.5, 1)}, False),
        ({"colour_jitter": 0.2}, False),
        ({"base_size": None}, False),
    ],
)
def test_augmentation_is_cacheable_if_it_yields_only_an_image_and_its_flip(overrides, expected):
    augmentation = Augmentation(**{"crop": (24, 32), "base_size": (24, 32)} | overrides)
    image = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    views = {
        augmentation.augment_sample({"image": image}, np.random.default_rng(seed))["image"].tobytes()
        for seed in range(20)
    }
    assert augmentation.is_deterministic_up_to_flip == (len(views) == 2) == expected
