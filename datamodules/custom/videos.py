"""A user's videos: directories of frames with object masks."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from datamodules.contract import InputError, format_list
from datamodules.datasets.video import VideoDataset, VideoFiles, create_video_info
from datamodules.errors import ErrorCollector
from datamodules.io.files import report_unpaired_files
from datamodules.io.images import read_image
from datamodules.io.object_masks import is_binary_video, read_object_mask, sort_frame_names

from .layout import DatasetLayout
from .naming import FileEntry
from .pairing import pair_targets
from .splits import SplitAssignment


class CustomVideoDataset(VideoDataset[VideoFiles]):
    """The videos of `layout`. Every nth frame from the first has a mask; one mask alone is not enough."""

    def __init__(self, name: str, layout: DatasetLayout, errors: ErrorCollector) -> None:
        super().__init__(layout.root)
        self.name = name
        self.info = create_video_info(name)
        self._is_binary: dict[str, bool] = {}
        masks = pair_targets(layout.images, layout.entries["masks"], errors)
        frames: dict[FileEntry, dict[str, FileEntry]] = {}
        for image in layout.images:
            video_name, _, frame = image.name.rpartition("/")
            if not video_name:
                raise InputError(f"{image.path}: is in no video's directory. Move it to JPEGImages/VIDEO/.")
            frames.setdefault(FileEntry(image.path.parent, video_name, image.split), {})[frame] = image
        mask_counts = {video: sum(image in masks for image in frames[video].values()) for video in frames}
        splits = SplitAssignment(layout, list(frames), {v for v in frames if mask_counts[v] > 1}, errors)
        self.notes: list[str] = splits.notes
        members = [video for videos in splits.members.values() for video in videos]
        if excluded := [video.name for video in members if mask_counts[video] == 1]:
            self.notes.append(f"Excluded, as they have only one mask: {format_list(excluded, 3)}.")
        names_repeat = len({video.name for video in members}) < len(members)
        self._videos = {
            split: [
                _create_video(
                    f"{split}-{video.name}" if names_repeat else video.name, frames[video], masks, errors
                )
                for video in videos
                if mask_counts[video] != 1
            ]
            for split, videos in splits.members.items()
        }

    def list_split(self, split: str) -> list[VideoFiles]:
        return self._videos.get(split, [])

    def read_image(self, video: VideoFiles, frame: str) -> np.ndarray:
        return read_image(video.images[frame])

    def read_mask(self, video: VideoFiles, frame: str) -> np.ndarray:
        if video.id not in self._is_binary:
            self._is_binary[video.id] = is_binary_video(video.annotated.values())
        return read_object_mask(video.annotated[frame], self._is_binary[video.id])


def _create_video(
    name: str, images: dict[str, FileEntry], masks: dict[FileEntry, Path], errors: ErrorCollector
) -> VideoFiles:
    frames = sort_frame_names(images)
    annotated = {frame: masks[images[frame]] for frame in frames if images[frame] in masks}
    indices = [index for index, frame in enumerate(frames) if frame in annotated]
    stride = min((later - earlier for earlier, later in pairwise(indices)), default=1)
    report_unpaired_files("mask", (images[f].path for f in frames[::stride] if f not in annotated), errors)
    return VideoFiles(name, frames, annotated, {frame: images[frame].path for frame in frames})
