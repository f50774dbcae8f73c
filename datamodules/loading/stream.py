"""The torch datasets that loaders iterate over: a split, a split's video frames, and the training stream."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate, get_worker_info

from datamodules.contract import FIELD_SPECS, IGNORE_INDEX, FieldSpec, InputError, Sample
from datamodules.datasets.base import DenseDataset
from datamodules.datasets.video import Video, VideoDataset
from datamodules.io.memoization import ArrayCache, activate_cache

from .clips import sample_clip
from .memory import create_memory_file
from .transforms import Augmentation


class SplitDataset(Dataset[Sample]):
    """The `fields` of `items`: unaugmented by indexing, and augmented by `get_training_sample`.

    Decoded files are stored in `cache`, if there is one.
    """

    def __init__(
        self,
        dataset: DenseDataset,
        items: Sequence[Any],
        fields: Collection[str],
        specs: Mapping[str, FieldSpec] = FIELD_SPECS,
        cache: ArrayCache | None = None,
    ) -> None:
        self.dataset = dataset
        self.items = items
        self.fields = fields
        self.specs = specs
        self.cache = cache

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Sample:
        item = self.items[index]
        with activate_cache(self.cache):
            fields = self._cast_fields(self.dataset.read(item, self.fields), item.id)
        return _convert_to_tensors(fields, self.specs) | {"id": item.id, "index": index}

    def get_training_sample(self, index: int, augmentation: Augmentation, rng: np.random.Generator) -> Sample:
        """Return a random crop of image `index`, or a random clip of video `index`."""
        item = self.items[index]
        with activate_cache(self.cache):
            if isinstance(self.dataset, VideoDataset):
                fields = sample_clip(self.dataset, item, augmentation, rng)
            else:
                fields = self._cast_fields(self.dataset.read_for_training(item, self.fields), item.id)
                fields = augmentation.augment_sample(fields, rng, self.specs)
        return _convert_to_tensors(fields, self.specs, copy=False) | {"id": item.id, "index": index}

    def _cast_fields(self, fields: dict[str, np.ndarray], item_id: str) -> dict[str, np.ndarray]:
        """Cast `fields` to their declared dtypes. A cast to integers must preserve every value."""
        cast_fields = dict(fields)
        for name, pixels in fields.items():
            if name in self.specs and pixels.dtype != self.specs[name].dtype:
                cast = cast_fields[name] = pixels.astype(self.specs[name].dtype)
                if cast.dtype.kind != "f" and not np.array_equal(cast, pixels):
                    raise InputError(f"The {name} of {item_id} has values that {cast.dtype} cannot hold.")
        return cast_fields


class VideoFrameDataset(Dataset[Sample]):
    """The frames of `videos` in order, for evaluation. A frame is a batch, so no video is held in memory."""

    def __init__(
        self, dataset: VideoDataset, videos: Sequence[Video], cache: ArrayCache | None = None
    ) -> None:
        self.dataset = dataset
        self.videos = videos
        self.cache = cache
        self.first_appearances = [dataset.find_first_appearances(video) for video in videos]
        self.start_indices = [0, *accumulate(len(video.frames) for video in videos)]

    def __len__(self) -> int:
        return self.start_indices[-1]

    def __getitem__(self, index: int) -> Sample:
        video_index = bisect_right(self.start_indices, index) - 1
        video = self.videos[video_index]
        frame_index = index - self.start_indices[video_index]
        frame = video.frames[frame_index]
        with activate_cache(self.cache):
            fields = self.dataset.read_frame(video, frame)
        if new_ids := self.first_appearances[video_index].get(frame):
            fields["given"] = fields["objects"] * np.isin(fields["objects"], [*new_ids, IGNORE_INDEX])
        if not video.has_ground_truth:
            fields.pop("objects", None)
        return collate_samples([_convert_to_tensors(fields, FIELD_SPECS)]) | {
            "id": [f"{video.id}/{frame}"],
            "index": video_index,
            "frame": frame_index,
            "frames": len(video.frames),
            "counted": video.get_evaluated_objects(frame),
            "unseen": video.unseen_objects,
            "submitted": video.is_submitted(frame),
        }


class TrainingStream(Dataset[Sample]):
    """An infinite dataset whose sample n depends only on (`seed`, n), whatever the workers and restarts.

    Each epoch visits every item of `split` once, in a new order. With `mix`, it supplies the odd samples.
    """

    def __init__(
        self, split: SplitDataset, augmentation: Augmentation, seed: int, mix: SplitDataset | None = None
    ) -> None:
        if undeclared := sorted(set(split.fields) - split.specs.keys()):
            raise InputError(f"Cannot augment the field '{undeclared[0]}'. Pass its FieldSpec in `fields`.")
        self.splits = [split, mix] if mix else [split]
        self.augmentation = augmentation
        self.seed = seed

    def __getitem__(self, index: int) -> Sample:
        split_position, split_index = divmod(index, len(self.splits))
        split = self.splits[split_index]
        epoch, epoch_position = divmod(split_position, len(split))
        item_index = int(_get_epoch_permutation(self.seed, epoch, len(split))[epoch_position])
        rng = np.random.default_rng([self.seed, 0, index])
        return split.get_training_sample(item_index, self.augmentation, rng)


def collate_samples(samples: list[Sample], specs: Mapping[str, FieldSpec] = FIELD_SPECS) -> Sample:
    """Stack `samples`. Fields with channels keep the channels-last memory format that networks use."""
    names = _list_channel_fields(samples[0], specs)
    samples = [sample | _move_axis(sample, names, -3, -1) for sample in samples]
    batch = {key: _stack_values([sample[key] for sample in samples]) for key in samples[0]}
    return batch | _move_axis(batch, names, -1, -3)


def _stack_values(values: list[Any]) -> Any:
    """Like `default_collate`, but a worker's tensors are shared outside /dev/shm, which may be only 64 MB."""
    first = values[0]
    if get_worker_info() and isinstance(first, torch.Tensor) and first.numel():
        with suppress(OSError), create_memory_file("densebench-batch") as file:
            byte_count = file.truncate(len(values) * first.nbytes)
            storage = torch.UntypedStorage._new_shared_fd_cpu(file.fileno(), byte_count)  # type: ignore[attr-defined]
            return torch.stack(values, out=first.new_empty(0).set_(storage).view(len(values), *first.shape))
    return default_collate(values)


def _convert_to_tensors(
    fields: dict[str, np.ndarray], specs: Mapping[str, FieldSpec], copy: bool = True
) -> Sample:
    """Only arrays that nothing else references, such as augmented ones, can be converted without a `copy`."""
    convert = torch.tensor if copy else torch.from_numpy
    tensors = {name: convert(pixels) for name, pixels in fields.items()}
    return tensors | _move_axis(tensors, _list_channel_fields(tensors, specs), -1, -3)


def _list_channel_fields(sample: Sample, specs: Mapping[str, FieldSpec]) -> list[str]:
    return [name for name in sample if name in specs and specs[name].channel_count]


def _move_axis(sample: Sample, names: list[str], source: int, destination: int) -> Sample:
    return {name: sample[name].movedim(source, destination) for name in names}


@lru_cache(maxsize=4)
def _get_epoch_permutation(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, 1, epoch]).permutation(length)
