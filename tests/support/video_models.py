"""Tiny video models and inputs for tests."""

import numpy as np
import torch
from scipy.ndimage import zoom

from tests.support.datasets.video import create_moving_mask
from tests.support.helpers import read_examples

COPY_MASK_MODEL = """
from torch import nn
from lightning_modules import VideoModule

class Tiny(VideoModule):
    def __init__(self, data):
        super().__init__(data)
        self.embed, self.mix = nn.Conv2d(3, 1, 1), nn.Dropout(0.1)

    def forward(self, image):
        return self.mix(self.embed(image)).tanh()

    def start(self, features, masks, memory):
        return None

    def step(self, features, previous, masks, memory):
        return masks * (2 + features[0])
"""
"""The source of a model that predicts the previous frame's mask."""
(DOCUMENTED_MODEL,) = [source for source in read_examples("docs/custom-models.md") if "VideoModule" in source]


def load_class(source, name):
    """Execute `source`, and return its class `name`."""
    namespace = {}
    exec(source, namespace)
    return namespace[name]


def make_random_frames(count, size=(48, 64)):
    return torch.randint(
        256, (count, 3, *size), generator=torch.Generator().manual_seed(0), dtype=torch.uint8
    )


def make_mask(*ids):
    return torch.from_numpy(create_moving_mask(ids, 0))


def make_random_mask(rng, size, ids):
    field = zoom(rng.normal(size=(len(ids), 4, 5)), (1, size[0] / 4, size[1] / 5), order=1)
    return np.array(ids, np.uint8)[field.argmax(0)]
