"""Sample images of an evaluation: input, ground truth and prediction side by side."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from lightning.pytorch import Callback, Trainer
from PIL import Image
from torch import Tensor

from lightning_modules.base.batching import slice_batch
from lightning_modules.base.module import BenchmarkModule
from lightning_modules.tasks.base import Task

from .grid import draw_grid

SAMPLE_COUNT = 6
PANEL_WIDTH = 480


@dataclass(frozen=True)
class SampleImage:
    """One `task`'s output for an (H, W, 3) uint8 RGB `image`."""

    id: str
    task: Task
    image: np.ndarray
    maps: dict[str, np.ndarray]
    """(H, W) each: `truth` if it is public, `prediction`, and the task's error maps."""
    heat_maps: dict[str, np.ndarray]
    """(H, W) each, from 0 to 1."""

    def render_image(self) -> Image.Image:
        """Draw the image and all maps in one row, above the task's legend."""
        panels = [(self.id, self.image)]
        for name, values in self.maps.items():
            title = "ground truth" if name == "truth" else name
            panels.append((title, self.task.colorize_map(self.image, values)))
        for name, values in self.heat_maps.items():
            bgr = cv2.applyColorMap((255 * values).astype(np.uint8), cv2.COLORMAP_INFERNO)
            panels.append((f"{name} (dark is low)", bgr[..., ::-1]))
        height = max(1, round(PANEL_WIDTH * self.image.shape[0] / self.image.shape[1]))
        legend = self.task.build_legend(*self.maps.values())
        return draw_grid(panels, legend, (PANEL_WIDTH, height), len(panels))


class SampleImageCallback(Callback):
    """Collects `images` for `SAMPLE_COUNT` of a split's `ids`, the same ones in every run."""

    def __init__(self, ids: list[str]) -> None:
        self.sample_ids = {item_id for index, item_id in enumerate(ids) if is_sample_index(index, len(ids))}
        self.images: list[SampleImage] = []

    def on_test_batch_end(  # type: ignore[override]
        self, trainer: Trainer, model: BenchmarkModule, predictions: Any, batch: Any, batch_index: int
    ) -> None:
        for index, item_id in enumerate(batch["id"]):  # reading batch["index"] would synchronize
            if item_id in self.sample_ids:
                items = slice(index, index + 1)
                self._add_images(model, slice_batch(predictions, items), slice_batch(batch, items))

    def _add_images(self, model: BenchmarkModule, predictions: Any, batch: Any) -> None:
        image = batch["image"][0].permute(1, 2, 0).cpu().numpy().copy()
        heat_maps = _copy_first_items({name: predictions.get(name) for name in model.heat_maps})
        for task in model.active_tasks:
            if task.name in predictions:
                tensors = {"truth": batch.get(task.target), "prediction": predictions[task.name]}
                maps = _copy_first_items(tensors)
                if "truth" in maps:
                    maps |= task.compute_error_maps(maps["prediction"], maps["truth"])
                self.images.append(SampleImage(batch["id"][0], task, image, maps, heat_maps))
                heat_maps = {}  # shown with the first task only


def is_sample_index(index: int, item_count: int) -> bool:
    """Return whether `index` is one of `SAMPLE_COUNT` evenly spaced indices below `item_count`."""
    return index in {(2 * n + 1) * item_count // (2 * SAMPLE_COUNT) for n in range(SAMPLE_COUNT)}


def _copy_first_items(batches: dict[str, Tensor | None]) -> dict[str, np.ndarray]:
    return {name: batch[0].cpu().numpy().copy() for name, batch in batches.items() if batch is not None}
