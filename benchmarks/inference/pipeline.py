"""Streaming inputs through a `Predictor`, while a thread pool reads ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import batched, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.utils.errors import format_error
from datamodules.contract import InputError
from datamodules.io.images import read_image
from datamodules.io.object_masks import index_frames

from .initial_masks import select_first_appearances
from .inputs import InputSource
from .predictor import Predictor
from .video_reader import read_frames

THREAD_COUNT = 4
MAX_BATCH_SIZE = 8
MAX_BATCH_PIXELS = {"cpu": 1 << 18, "cuda": 1 << 22, "mps": 1 << 20}
NamedSample = tuple[str, dict[str, np.ndarray]]
NamedFrame = tuple[str, np.ndarray]


class Prediction(NamedTuple):
    """An output name, its (H, W, 3) uint8 image, and the predicted (H, W) map of each task."""

    name: str
    image: np.ndarray
    maps: dict[str, np.ndarray]


class PredictionPipeline:
    """Predicts `sources` in order. An unreadable source is skipped, and added to `error_messages`."""

    def __init__(self, predictor: Predictor, sources: Sequence[InputSource]) -> None:
        self.predictor, self.sources = predictor, sources
        self.source_index = 0
        self.error_messages: list[str] = []

    def predict_images(self, depths: Sequence[Path], units_per_meter: float | None) -> Iterator[Prediction]:
        """Predict consecutive images of one size in batches. `depths` is empty, or has a file per source."""
        samples = filter(None, run_in_threads(self._make_read_calls(depths, units_per_meter)))
        max_pixels = MAX_BATCH_PIXELS[self.predictor.hardware.accelerator]
        for (height, width, _), group in groupby(samples, lambda sample: sample[1]["image"].shape):
            batch_size = min(max(1, max_pixels // (height * width)), MAX_BATCH_SIZE)
            for batch in batched(group, batch_size):
                outputs = self.predictor.predict_batch([inputs for _, inputs in batch])
                for (name, inputs), maps in zip(batch, outputs, strict=True):
                    yield Prediction(name, inputs["image"], maps)

    def track_videos(self, masks: Sequence[dict[int, Path]]) -> Iterator[Prediction]:
        """Track the objects of each source, whose entry in `masks` has its mask files by frame index."""
        for index, video in enumerate(self.sources):
            self.source_index = index
            pending: deque[NamedFrame] = deque()
            try:
                frames = _enqueue_frames(_read_named_frames(video), pending)
                for ids in self.predictor.track(frames, select_first_appearances(masks[index])):
                    yield Prediction(*pending.popleft(), {"objects": ids})
            except (InputError, OSError) as error:
                self.error_messages.append(f"{video.name}: {format_error(error)}")

    def _make_read_calls(
        self, depths: Sequence[Path], units_per_meter: float | None
    ) -> Iterator[Callable[[], NamedSample | None]]:
        def read_sample(name: str, image: Path | np.ndarray, depth: Path | None) -> NamedSample | None:
            try:
                return name, self.predictor.read_inputs(image, depth, units_per_meter)
            except InputError as error:
                self.error_messages.append(str(error))
                return None

        for index, source in enumerate(self.sources):
            self.source_index = index
            try:
                images = _read_named_frames(source) if source.is_video else [(source.name, source.path)]
                for name, image in images:
                    yield partial(read_sample, name, image, depths[index] if depths else None)
            except (InputError, OSError) as error:
                self.error_messages.append(format_error(error))


def run_in_threads[T](calls: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Yield the results of `calls` in order. Before Python 3.14, `Executor.map` cannot bound its backlog."""
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        futures: deque[Future[T]] = deque()
        for call in calls:
            futures.append(pool.submit(call))
            if len(futures) > THREAD_COUNT:
                yield futures.popleft().result()
        yield from (future.result() for future in futures)


def _read_named_frames(video: InputSource) -> Iterator[NamedFrame]:
    if not video.path.is_dir():
        return ((f"{video.name}/{index:05d}", frame) for index, frame in enumerate(read_frames(video.path)))
    files = index_frames(video.path)
    images = run_in_threads(partial(read_image, path) for path in files.values())
    return zip((f"{video.name}/{frame}" for frame in files), images, strict=True)


def _enqueue_frames(frames: Iterable[NamedFrame], queue: deque[NamedFrame]) -> Iterator[np.ndarray]:
    """Yield the images of `frames` and append each to `queue`. `itertools.tee` would buffer 57 frames."""
    for name, image in frames:
        queue.append((name, image))
        yield image
