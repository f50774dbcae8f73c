"""Content fingerprints of a dataset's splits, built from one digest for each image or video frame."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.config.user_datasets import get_project
from benchmarks.utils.console import log_message
from benchmarks.utils.file_cache import hash_files
from benchmarks.utils.hashing import hash_json
from datamodules.contract import InputError
from datamodules.custom.coco import CocoAnnotations
from datamodules.custom.images import CustomImageItem
from datamodules.datasets.base import DenseDataset, FileItem, Item
from datamodules.datasets.rgbd import RgbdFrame
from datamodules.datasets.video import Video, VideoDataset, VideoFiles
from datamodules.io.matlab import MatlabSlice

DEFAULT_SIGNATURES = {cls.signature for cls in (Item, FileItem, RgbdFrame, CustomImageItem, VideoFiles)}
SLOW_DECODING_COUNT = 1000
"""From this many samples without known files, a message explains why planning is slow."""


class SplitSummary(NamedTuple):
    """The content fingerprint of some splits, and how they differ from the official ones."""

    fingerprint: str
    deviations: list[str]


class SampleSource(NamedTuple):
    """One image or video frame, and what it is read from."""

    key: str
    parts: list[object] | None
    """The files and strings that determine the sample. None if unknown, so that it must be decoded."""
    read: Callable[[], Mapping[str, np.ndarray]]


@lru_cache(maxsize=64)
def summarize_split(dataset: DenseDataset, splits: str) -> SplitSummary:
    """Summarize `splits` of `dataset`. That stats every file, so the runs of a plan share the result."""
    return SplitSummary(compute_fingerprint(dataset, splits), dataset.list_deviations(splits))


def compute_fingerprint(dataset: DenseDataset, splits: str) -> str:
    """Return a fingerprint that changes with the content of `splits`, and not with their location."""
    if dataset.is_synthetic and not get_project(dataset):
        return dataset.hash_signatures(splits)  # generated from seeds
    return combine_digests(dataset, hash_samples(dataset, splits))


def combine_digests(dataset: DenseDataset, sample_digests: Mapping[str, str]) -> str:
    """Hash `sample_digests`, their order, and the settings and code with which `dataset` decodes them."""
    description = [dataset.decoding_signature]
    if project := get_project(dataset):
        info = dataset.info  # a user's class may read it from any file
        statistics = f"{info.depth_mean:.6g} {info.depth_std:.6g}"
        description += [project.fingerprint, repr((info.classes, info.depth_cap, statistics))]
    return hash_json([description, sample_digests, list(sample_digests)])


def hash_samples(dataset: DenseDataset, splits: str) -> dict[str, str]:
    """Return the content digests of each image or video frame, in the order of the split."""
    sources = list(_list_sources(dataset, splits, dataset.read, dataset.info.fields))
    parts = (part for source in sources for part in source.parts or ())
    paths = (part.path if isinstance(part, MatlabSlice) else part for part in parts)
    file_digests = hash_files(path for path in paths if isinstance(path, Path))
    if (count := sum(source.parts is None for source in sources)) >= SLOW_DECODING_COUNT:
        log_message(
            f"Reading {count:,} samples of {dataset.name} to fingerprint them. To avoid that, give its items "
            "a Path attribute for each file, or a signature()."
        )

    def describe_part(part: object) -> str:
        if isinstance(part, Path):
            return file_digests[part]
        if isinstance(part, MatlabSlice):
            return f"{file_digests[part.path]} {part.key} {part.index}"
        return hash_json([part.shape, repr(part.objects)]) if isinstance(part, CocoAnnotations) else str(part)

    return {
        source.key: _hash_decoded(source)
        if source.parts is None
        else " ".join(map(describe_part, source.parts))
        for source in sources
    }


def find_unreadable_samples(dataset: DenseDataset, splits: str, fields: tuple[str, ...]) -> dict[str, str]:
    """Return the digests of the samples whose `fields` cannot be decoded. No run has trained on them."""
    sample_digests = hash_samples(dataset, splits)
    unreadable = {}
    for source in _list_sources(dataset, splits, dataset.read_for_training, fields):
        try:
            source.read()
        except InputError:
            unreadable[source.key] = sample_digests[source.key]
    return unreadable


def _list_sources(
    dataset: DenseDataset, splits: str, read: Callable[..., Mapping[str, np.ndarray]], fields: tuple[str, ...]
) -> Iterator[SampleSource]:
    is_user_class = bool(get_project(dataset))
    for item in dataset.items(splits):
        signature: list[object] = [] if type(item).signature in DEFAULT_SIGNATURES else [item.signature()]
        if isinstance(dataset, VideoDataset):
            yield from _list_frame_sources(dataset, item, signature)
            continue
        parts = _find_user_files(item, dataset, signature) if is_user_class else [*item.sources.values()]
        yield SampleSource(item.id, parts, partial(read, item, fields))


def _list_frame_sources(
    dataset: VideoDataset, video: Video, signature: list[object]
) -> Iterator[SampleSource]:
    object_frames = {object_id: sorted(frames) for object_id, frames in (video.object_frames or {}).items()}
    unseen_objects = None if video.unseen_objects is None else sorted(video.unseen_objects)
    metadata = hash_json([video.has_ground_truth, object_frames, unseen_objects])
    yield SampleSource(video.id, [metadata, *signature], dict)
    for frame in video.frames:
        parts: list[object] | None = [frame in video.annotated] if signature else None
        if isinstance(video, VideoFiles):
            parts = [video.images[frame], video.annotated.get(frame)]
        yield SampleSource(f"{video.id}/{frame}", parts, partial(dataset.read_frame, video, frame))


def _find_user_files(item: Item, dataset: DenseDataset, signature: list[object]) -> list[object] | None:
    """Return what the item of a user's class declares, unless that lacks a file for one of the fields."""
    values: list[Any] = [*item.sources.values(), *getattr(item, "__dict__", {}).values()]
    paths = (Path(value) for value in values if isinstance(value, str | Path) and os.path.isfile(value))  # noqa: PTH113
    file_parts = (value for value in values if isinstance(value, MatlabSlice | CocoAnnotations))
    parts: list[object] = list(dict.fromkeys([*paths, *file_parts]))
    field_count = len({field.removesuffix("_truth") for field in dataset.info.fields})
    return [*parts, *signature] if signature or len(parts) >= field_count else None


def _hash_decoded(source: SampleSource) -> str:
    try:
        fields = source.read()
    except InputError:  # the plan's checks or the run report it, if a model needs the sample
        return "unreadable"
    sample_hash = hashlib.sha256()
    for name, pixels in sorted(fields.items()):
        sample_hash.update(f"{name} {pixels.dtype} {pixels.shape}".encode() + pixels.tobytes())
    return sample_hash.hexdigest()[:16]
