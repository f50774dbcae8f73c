"""The synthetic inputs on which a model is traced and verified, and their shapes."""

from collections.abc import Sequence

import cv2
import numpy as np

from datamodules.datasets.rendering import Room
from lightning_modules.base.module import BenchmarkModule
from lightning_modules.base.tta import Size, compute_evaluation_size

BatchShape = tuple[int, int, int]
"""(N, H, W)"""


def get_default_size(model: BenchmarkModule) -> Size:
    """Return the (H, W) of a fixed-size export without `--size`."""
    size = model.scoring_size
    return (size[0], size[1]) if isinstance(size, Sequence) else (480, 640)


def select_dynamic_shapes(model: BenchmarkModule) -> list[BatchShape]:
    """Return one landscape shape above `scoring_size`, to be traced, and one portrait shape below it.

    The traced shape has odd sides before and after downsampling, so that the graph includes the padding.
    """
    limit = model.scoring_size
    sides = limit if isinstance(limit, Sequence) else [limit or 256]
    width = (max(sides) * 9 // 8 + 2) | 1
    height = width * 2 // 3 | 1
    while not isinstance(limit, Sequence) and compute_evaluation_size((height, width), limit)[0] % 2 == 0:
        height += 2
    return [(1, height, width), (3, min(sides) * 2 // 3 | 1, min(sides) // 2 | 1)]


def make_example_inputs(model: BenchmarkModule, shape: BatchShape) -> dict[str, np.ndarray]:
    """Render noisy rooms as the ONNX inputs. The depth has missing values, and exceeds the depth cap."""
    batch_size, height, width = shape
    rng = np.random.default_rng(shape)
    rooms = [Room.from_rng(rng).render_image(48, 64) for _ in range(batch_size)]
    image = np.stack([cv2.resize(room.image, (width, height)) for room in rooms])
    depth = np.stack([cv2.resize(room.depth, (width, height)) for room in rooms])
    depth *= 1.1 * (model.data.depth_cap or 10) / depth.max()
    depth[rng.random(shape) < 0.05] = 0
    image = (image + rng.integers(-12, 13, image.shape, np.int16)).clip(0, 255).astype(np.uint8)
    return {"image": image, "depth": depth} if "depth" in model.requirements.inputs else {"image": image}
