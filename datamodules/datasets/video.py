"""The base classes of video object segmentation datasets."""

import warnings
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from datamodules.contract import IGNORE_INDEX, DatasetInfo, find_nonzero_ids, format_list
from datamodules.errors import FAIL_FAST, DataError, ErrorCollector
from datamodules.io.files import MISSING_PATH
from datamodules.io.images import read_image
from datamodules.io.object_masks import read_object_mask

from .base import DataUnavailableError, DenseDataset, Item, StoredDataset, check_same_size


def create_video_info(name: str) -> DatasetInfo:
    """Return the metadata of video dataset `name`. It has no classes, so any video model's weights fit it."""
    return DatasetInfo(name, (), (), fields=("image", "given", "objects"))


@dataclass(frozen=True)
class Video(Item):
    """A video: the names of all its `frames`, and of the `annotated` ones, which have a mask, in order."""

    frames: Sequence[str]
    annotated: Collection[str]
    _: KW_ONLY
    has_ground_truth: bool = True
    """False if only the initial masks are public."""
    object_frames: Mapping[int, frozenset[str]] | None = None
    """The frames of each object id, if the dataset lists them."""
    unseen_objects: frozenset[int] | None = None
    """The ids whose category is absent from the training split, if the dataset has categories."""

    def get_evaluated_objects(self, frame: str) -> frozenset[int] | None:
        """Return the ids that are evaluated on `frame` once they have appeared. None means all."""
        if self.object_frames is None:  # DAVIS excludes the last frame
            return frozenset() if frame == self.frames[-1] else None
        return frozenset(object_id for object_id, frames in self.object_frames.items() if frame in frames)

    def is_submitted(self, frame: str) -> bool:
        """Return whether a submission includes `frame`."""
        return self.object_frames is None or bool(self.get_evaluated_objects(frame))


@dataclass(frozen=True)
class VideoFiles(Video):
    """A video on disk. `annotated` and `images` map frame names to mask files and image files."""

    annotated: Mapping[str, Path]
    images: Mapping[str, Path]

    @property
    def sources(self) -> dict[str, object]:
        """The files of the first frame."""
        return {"image": self.images[self.frames[0]], "objects": self.annotated.get(self.frames[0])}

    def signature(self) -> str:
        sizes = " ".join(f"{frame}:{path.stat().st_size}" for frame, path in self.annotated.items())
        return f"{self.id} {len(self.frames)} {sizes}"


class VideoDataset[VideoType: Video](DenseDataset[VideoType]):
    """A dataset of videos. Subclasses implement `list_split`, `read_image` and `read_mask`."""

    item_unit = "videos"

    def __init__(self, data: Path | str = "data") -> None:
        super().__init__(data)
        self._first_appearances: dict[str, dict[str, list[int]]] = {}

    @abstractmethod
    def read_image(self, video: VideoType, frame: str) -> np.ndarray:
        """Return `frame` of `video` as (H, W, 3) uint8 RGB."""

    @abstractmethod
    def read_mask(self, video: VideoType, frame: str) -> np.ndarray:
        """Return the (H, W) uint8 object ids of an annotated `frame` of `video`."""

    def read_frame(self, video: VideoType, frame: str) -> dict[str, np.ndarray]:
        """Return the `image` of `frame` and, if it is annotated, its `objects`."""
        image = self.read_image(video, frame)
        if frame not in video.annotated:
            return {"image": image}
        mask = self.read_mask(video, frame)
        check_same_size(f"{self.name}: {video.id}/{frame}", image, "its mask", mask)
        return {"image": image, "objects": mask}

    def read(self, item: VideoType, fields: Collection[str]) -> dict[str, np.ndarray]:
        """Return the first frame of `item`."""
        return self.read_frame(item, item.frames[0])

    def find_first_appearances(self, video: VideoType) -> dict[str, list[int]]:
        """Map frames of `video` to the ids that first appear in them. A model receives those masks."""
        if video.id in self._first_appearances:
            return self._first_appearances[video.id]
        ids_by_frame: dict[str, list[int]] = {}
        known_ids = {IGNORE_INDEX}
        for frame in video.annotated:
            if new_ids := set(find_nonzero_ids(self.read_mask(video, frame))) - known_ids:
                ids_by_frame[frame] = sorted(new_ids)
                known_ids |= new_ids
        if not ids_by_frame:
            raise DataError(f"{self.name}: no mask of {video.id} shows an object.", "empty-video")
        missing_ids = format_list(sorted(set(video.object_frames or ()) - known_ids))
        if missing_ids and not video.has_ground_truth:
            warnings.warn(f"{self.name}: no mask of {video.id} shows object {missing_ids}.", stacklevel=1)
        self._first_appearances[video.id] = ids_by_frame
        return ids_by_frame


class StoredVideos(VideoDataset[VideoFiles], StoredDataset[VideoFiles]):
    """A video dataset on disk. `tune` is an evenly spaced subset of `train`, and `fit` is the remainder."""

    parent_splits = {"fit": "train", "tune": "train"}
    has_binary_masks = False
    """Whether each video has one object, stored as 255."""
    split_list_paths: ClassVar[tuple[str, ...]]
    """The relative paths of the video lists. A data directory that contains one may have any name."""

    @property
    def roots(self) -> list[Path]:
        is_root = any((self.data / path).exists() for path in self.split_list_paths)
        return [self.data] if is_root else super().roots

    @abstractmethod
    def list_official_split(self, split: str) -> list[VideoFiles]:
        """Return the videos of `split`, which is not a tuning split, or none if it is absent."""

    def list_split(self, split: str) -> list[VideoFiles]:
        if split not in self.parent_splits:
            return self.list_official_split(split)
        train = sorted(self.items("train"), key=lambda video: video.id) if self.has_split("train") else []
        evaluable_ids = [video.id for video in train if _has_evaluated_frames(video)]
        tune_ids = set(evaluable_ids[1 :: self.official_counts["train"] // self.official_counts["tune"]])
        return [video for video in train if (video.id in tune_ids) == (split == "tune")]

    def items(self, splits: str) -> list[VideoFiles]:
        """The private split is a separate download, so either it or the public splits may be unavailable."""
        if splits in self.official_counts and not self.has_split(splits):
            parent = self.parent_splits.get(splits, splits)
            has_train = self.has_split("train")
            if parent in self.private_label_splits:
                has_other_download = has_train
            else:
                has_other_download = not has_train and any(map(self.has_split, self.private_label_splits))
            if has_other_download:
                raise DataUnavailableError(
                    f"{self.name}: {parent} is a separate download, from {self.download_source}."
                )
        return super().items(splits)

    def read_image(self, video: VideoFiles, frame: str) -> np.ndarray:
        return read_image(video.images[frame])

    def read_mask(self, video: VideoFiles, frame: str) -> np.ndarray:
        return read_object_mask(video.annotated[frame], self.has_binary_masks)


def _has_evaluated_frames(video: Video) -> bool:
    return not video.object_frames or any(len(frames) > 1 for frames in video.object_frames.values())


def select_frame_files(
    frames: Collection[str],
    files: Mapping[str, Path],
    directory: Path,
    kind: str,
    errors: ErrorCollector = FAIL_FAST,
) -> dict[str, Path]:
    """Return the `files` of a video's `directory` for `frames`. Missing ones go to `errors` as `kind`."""
    missing = (f"{directory.name}/{frame}" for frame in frames if frame not in files)
    prefix, remedy = f"{directory.parent}: has no {kind} for", "Add it under the frame's name."
    errors.report_errors(missing, lambda frame: f"{prefix} {frame}. {remedy}", "missing-frame")
    return {frame: files.get(frame, MISSING_PATH) for frame in frames}
