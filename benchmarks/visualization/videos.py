"""Sample videos of an evaluation: ground truth and prediction side by side, as animated GIFs."""

import io
import math
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from lightning.pytorch import Callback, Trainer
from PIL import Image, ImageDraw, ImageFont

from lightning_modules.base.module import BenchmarkModule
from lightning_modules.tasks.base import Task

from .grid import LINE_HEIGHT
from .images import is_sample_index

MAX_FRAME_COUNT = 32
LONG_SIDE = 384
FRAME_DURATION_MS = 160


@dataclass(frozen=True)
class SampleVideo:
    """The encoded `gif` of the video `id`."""

    id: str
    gif: bytes


@dataclass
class SampleVideoCallback(Callback):
    """Collects the same `samples` of `video_count` videos in every run, subsampled to `MAX_FRAME_COUNT`."""

    video_count: int
    include_ground_truth: bool
    samples: list[SampleVideo] = field(default_factory=list)
    rendered_frames: list[Image.Image] = field(default_factory=list)

    def on_test_batch_end(  # type: ignore[override]
        self, trainer: Trainer, model: BenchmarkModule, predictions: Any, batch: Any, batch_index: int
    ) -> None:
        if not is_sample_index(batch["index"], self.video_count):
            return
        if batch["frame"] % math.ceil(batch["frames"] / MAX_FRAME_COUNT) == 0:
            task = model.active_tasks[0]
            masks = {"ground truth": batch.get(task.target)} if self.include_ground_truth else {}
            masks["prediction"] = predictions[task.name]
            self.rendered_frames.append(_render_frame(task, batch, masks))
        if batch["frame"] + 1 == batch["frames"]:
            first_frame, *other_frames = self.rendered_frames
            gif = io.BytesIO()
            first_frame.save(gif, "GIF", append_images=other_frames, duration=FRAME_DURATION_MS, loop=0)
            self.samples.append(SampleVideo(batch["id"][0].rpartition("/")[0], gif.getvalue()))
            self.rendered_frames = []


def _render_frame(task: Task, batch: Any, masks: dict[str, Any]) -> Image.Image:
    image = batch["image"][0].permute(1, 2, 0).cpu().numpy()
    height, width = (max(1, round(side * LONG_SIDE / max(image.shape[:2]))) for side in image.shape[:2])
    image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    canvas = Image.new("RGB", (width * len(masks), LINE_HEIGHT + height), "white")
    for column, (name, mask) in enumerate(masks.items()):
        ids = np.zeros((1, 1), np.uint8) if mask is None else mask[0].cpu().numpy()
        ids = cv2.resize(ids, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        canvas.paste(Image.fromarray(task.colorize_map(image, ids)), (column * width, LINE_HEIGHT))
        title = f"{'no ' if mask is None else ''}{name}, {batch['id'][0]}"
        ImageDraw.Draw(canvas).text((column * width + 4, 3), title, "black", ImageFont.load_default(14))
    return canvas.quantize(method=Image.Quantize.MAXCOVERAGE)
