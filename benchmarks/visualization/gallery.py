"""`gallery.json`: the report's thumbnails, of the samples that all runs share and of the worst cases."""

import base64
import io
import math
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from lightning.pytorch import Callback, Trainer
from PIL import Image
from torch import Tensor

from benchmarks.utils.distributed import all_gather_objects
from lightning_modules.base.batching import slice_batch
from lightning_modules.base.module import BenchmarkModule
from lightning_modules.metrics.spec import MetricSpec
from lightning_modules.tasks.base import Task

from .images import is_sample_index

WORST_CASE_COUNT = 3
LONG_SIDE = 320
MAX_PENDING_BYTES = 1 << 27
"""Ranking reads statistics from the GPU, so it waits until the unranked batches occupy this much memory."""


@dataclass(frozen=True)
class GalleryCase:
    """An image, or one frame of a video, with the `value` of `metric` on that item alone."""

    index: int
    id: str
    metric: MetricSpec
    value: float
    thumbnails: dict[str, np.ndarray] = field(default_factory=dict)
    legend: dict[str, Any] = field(default_factory=dict)

    @property
    def sort_key(self) -> tuple[float, int]:
        """Sorts the worst case first, and undefined values last."""
        score = math.inf if math.isnan(self.value) else self.metric.compute_ranking_score(self.value)
        return score, self.index

    def render_thumbnails(self, task: Task, batch: Any, predictions: Any) -> None:
        """Fill `thumbnails` and `legend` from the first item of `batch`."""
        tensors = batch["image"], batch[task.target], predictions[task.name]
        image, *maps = (tensor[0].cpu().numpy() for tensor in tensors)
        size = [max(1, round(side * LONG_SIDE / max(maps[0].shape))) for side in maps[0].shape[::-1]]
        image = cv2.resize(image.transpose(1, 2, 0), size, interpolation=cv2.INTER_AREA)
        maps = [cv2.resize(values, size, interpolation=cv2.INTER_NEAREST_EXACT) for values in maps]
        target, prediction = (task.colorize_map(image, values) for values in maps)
        self.thumbnails.update(photo=image, truth=target, prediction=prediction)  # keys of gallery.json
        self.legend.update(task.build_legend(*maps))

    def to_json_value(self) -> dict[str, Any]:
        """Return the case as `gallery.json` stores it, with base64 WebP thumbnails."""
        encoded = {name: _encode_webp(pixels) for name, pixels in self.thumbnails.items()}
        size = self.thumbnails["photo"].shape[:2]
        return {"id": self.id, "score": self.value, "size": size, "legend": self.legend} | encoded


class GalleryCallback(Callback):
    """Selects cases from `item_count` images or videos for each primary metric, and renders only those."""

    def __init__(self, item_count: int) -> None:
        self.item_count = item_count
        self.cases: dict[str, list[GalleryCase]] = {}
        self.key_frame: tuple[Any, Any] | None = None
        self.pending: list[tuple[Task, Tensor, Any, Any]] = []
        """Each is a task, its rows of statistics, a batch and its predictions."""
        self.pending_bytes = 0

    def on_test_batch_end(  # type: ignore[override]
        self, trainer: Trainer, model: BenchmarkModule, predictions: Any, batch: Any, batch_index: int
    ) -> None:
        frame_index, frame_count = batch.get("frame", 0), batch.get("frames", 1)
        # A video is represented by the last annotated frame in its first two thirds.
        is_annotated = model.active_tasks[0].target in batch
        if frame_index == 0 or (is_annotated and frame_index <= 2 * frame_count // 3):
            self.key_frame = batch, predictions
        if frame_index + 1 == frame_count and self.key_frame:
            for task in model.active_tasks:
                rows = task.name in predictions and model.get_accumulator(task).rows
                if rows and task.target in self.key_frame[0]:
                    self.pending.append((task, rows[-1], *self.key_frame))
            tensors = [x for x in (*batch.values(), *predictions.values()) if isinstance(x, Tensor)]
            self.pending_bytes += sum(x.nbytes for x in tensors)
            if self.pending_bytes > MAX_PENDING_BYTES or not batch["image"].is_cuda:
                self._rank_pending()

    def on_test_end(self, trainer: Trainer, model: Any) -> None:
        self._rank_pending()

    def gather_gallery(self) -> dict[str, Any]:
        """Return the content of `gallery.json`. Every rank must call this."""
        # An idle rank repeats another rank's item, so cases are deduplicated by index.
        cases_by_metric: dict[str, dict[int, GalleryCase]] = {}
        for rank_cases in all_gather_objects(self.cases):
            for key, cases in rank_cases.items():
                cases_by_metric.setdefault(key, {}).update({case.index: case for case in cases})
        metrics = {}
        for key, by_index in cases_by_metric.items():
            samples = self._select_samples([by_index[index] for index in sorted(by_index)])
            worst = sorted(by_index.values(), key=lambda case: case.sort_key)[:WORST_CASE_COUNT]
            metrics[key] = {
                "samples": [case.to_json_value() for case in samples],
                "worst": [case.to_json_value() for case in worst if not math.isnan(case.value)],
            }
        return {"metrics": metrics}

    def _select_samples(self, cases: list[GalleryCase]) -> list[GalleryCase]:
        return [case for case in cases if is_sample_index(case.index, self.item_count)]

    def _rank_pending(self) -> None:
        sources = []
        for task, rows, batch, predictions in self.pending:
            statistics = rows.cpu().numpy()
            is_video = "frame" in batch  # all rows then belong to one item
            for offset, index in enumerate([batch["index"]] if is_video else batch["index"].tolist()):
                items = slice(None) if is_video else slice(offset, offset + 1)
                for case in self._add_cases(task, statistics[items], index, batch["id"][offset]):
                    sources.append((case, task, batch, predictions, items))
        for case, task, batch, predictions, items in sources:
            if any(case is selected for selected in self.cases[case.metric.key]):
                case.render_thumbnails(task, slice_batch(batch, items), slice_batch(predictions, items))
        self.pending, self.pending_bytes = [], 0

    def _add_cases(self, task: Task, statistics: np.ndarray, index: int, item_id: str) -> list[GalleryCase]:
        """Rank one item by each primary metric, and return its cases, whether or not they were selected."""
        values = task.compute_metrics(statistics)
        metrics = [metric for metric in task.get_metric_specs() if metric.is_primary and metric.key in values]
        new_cases = [GalleryCase(index, item_id, metric, values[metric.key]) for metric in metrics]
        for new_case in new_cases:
            key = new_case.metric.key
            ranked = sorted([*self.cases.get(key, []), new_case], key=lambda case: case.sort_key)
            self.cases[key] = ranked[:WORST_CASE_COUNT] + self._select_samples(ranked[WORST_CASE_COUNT:])
        return new_cases


def _encode_webp(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "WEBP", quality=70, method=2)
    return base64.b64encode(buffer.getvalue()).decode()
