"""Synthetic images of solids in a room, with labels and exact depth. They need no download."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

import numpy as np

from datamodules.contract import RGBD_FIELDS, DatasetInfo

from .base import DenseDataset, Item
from .rendering import SURFACES, Rendering, Room

COLORS = ((150, 110, 80), (200, 200, 190), (110, 160, 210), (220, 60, 60), (60, 170, 90), (240, 190, 40))
REVISION = 1
"""Increment it when a seed's image changes, so that runs on the old images are not reused."""


@dataclass(frozen=True)
class Scene(Item):
    """An image that is rendered from `seed`."""

    seed: int

    def signature(self) -> str:
        return f"{self.seed} {REVISION}"


class Scenes(DenseDataset[Scene]):
    """Images of 128x96 pixels, rendered on first use and cached in memory."""

    name = "scenes"
    official_counts = {"train": 256, "val": 16, "test": 48}
    is_synthetic = True
    info = DatasetInfo(name, SURFACES, COLORS, RGBD_FIELDS, depth_cap=10.0, depth_mean=4.366, depth_std=1.756)

    def list_split(self, split: str) -> list[Scene]:
        first_seed = 1_000_000 * list(self.official_counts).index(split)
        return [Scene(f"{split}_{n:04d}", first_seed + n) for n in range(self.official_counts[split])]

    def read(self, item: Scene, fields: Collection[str]) -> dict[str, np.ndarray]:
        image, label, depth, _ = _render_scene(item.seed)
        arrays = {"image": image, "label": label, "depth": depth, "depth_truth": depth}
        return {field: arrays[field].copy() for field in fields}


@cache
def _render_scene(seed: int) -> Rendering:
    return Room.from_rng(np.random.default_rng(seed)).render_image(height=96, width=128)
