"""The archive of predictions for the evaluation server of a split with private labels."""

import io
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from lightning.pytorch import Callback, Trainer

from benchmarks.utils.distributed import all_gather_objects
from benchmarks.utils.files import write_atomically
from datamodules.datasets.base import DenseDataset
from datamodules.io.label_maps import write_labels
from datamodules.io.object_masks import PALETTE
from lightning_modules.base.module import BenchmarkModule
from lightning_modules.tasks.segmentation import Segmentation
from lightning_modules.tasks.video import VideoObjectSegmentation

SUBMISSION_FILENAME = "submission.zip"
ENCODER_COUNT = 8
"""Threads. Compressing a PNG takes several times as long as predicting it on a GPU."""


class SubmissionCallback(Callback):
    """Writes each test prediction to `archive`, with the file name and ids that `dataset` defines."""

    def __init__(self, dataset: DenseDataset, archive: ZipFile, encoder: Executor) -> None:
        self.dataset, self.archive, self.encoder = dataset, archive, encoder
        self.pending_files: deque[tuple[str, Future[bytes]]] = deque()

    def on_test_batch_end(  # type: ignore[override]
        self, trainer: Trainer, model: BenchmarkModule, predictions: Any, batch: Any, index: int
    ) -> None:
        if not batch.get("submitted", True):
            return
        is_video = VideoObjectSegmentation.name in predictions
        masks = predictions[VideoObjectSegmentation.name if is_video else Segmentation.name].cpu().numpy()
        for item_id, mask in zip(batch["id"], masks, strict=True):
            file_name, labels = self.dataset.encode_submission(item_id, mask)
            self.pending_files.append((file_name, self.encoder.submit(_encode_png, labels, is_video)))
        self._write_files(ENCODER_COUNT)

    def on_test_end(self, trainer: Trainer, model: Any) -> None:
        self._write_files(0)

    def _write_files(self, max_pending_count: int) -> None:
        while len(self.pending_files) > max_pending_count:
            file_name, content = self.pending_files.popleft()
            with self.archive.open(file_name, "w") as file:
                file.write(content.result())


def _encode_png(labels: np.ndarray, has_palette: bool) -> bytes:
    buffer = io.BytesIO()
    write_labels(buffer, labels, PALETTE if has_palette else ())
    return buffer.getvalue()


@contextmanager
def open_submission(dataset: DenseDataset, path: Path, is_global_zero: bool) -> Iterator[SubmissionCallback]:
    """Yield a callback that writes the archive at `path`. On exit, rank 0 adds the other ranks' files."""
    buffer = io.BytesIO()
    destination = write_atomically(path) if is_global_zero else nullcontext(buffer)
    with destination as file, ZipFile(file, "w") as archive, ThreadPoolExecutor(ENCODER_COUNT) as encoder:
        yield SubmissionCallback(dataset, archive, encoder)
        if not is_global_zero:
            archive.close()  # completes `buffer`
        other_buffers = all_gather_objects(buffer)[1:]
        if is_global_zero:
            for other_archive in map(ZipFile, other_buffers):
                for name in sorted(set(other_archive.namelist()) - set(archive.namelist())):
                    archive.writestr(name, other_archive.read(name))
