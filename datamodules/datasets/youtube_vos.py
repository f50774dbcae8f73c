"""YouTube-VOS (Xu et al., 2018): videos annotated every fifth frame, where objects can appear late."""

import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datamodules.contract import IGNORE_INDEX
from datamodules.errors import FAIL_FAST, DataError, ErrorCollector
from datamodules.io.files import find_directory_containing
from datamodules.io.object_masks import index_frames, sort_frame_names

from .video import StoredVideos, VideoFiles, create_video_info, select_frame_files

METADATA_FILE = "meta.json"
ALL_FRAMES_DIRECTORY = "valid_all_frames/JPEGImages"


class _ObjectMetadata(NamedTuple):
    category: str | None
    frames: list[str]


class YouTubeVos(StoredVideos):
    """YouTube-VOS 2019 in the directory `data`."""

    name = "youtube-vos"
    official_counts = {"train": 3471, "fit": 3124, "tune": 347, "valid": 507}
    private_label_splits = ("valid",)
    submission_note = "its CodaLab server closed at the end of 2025"
    download_source = "https://youtube-vos.org/dataset/vos/ (the 2019 version; needs a login)"
    directory_names = ("ytvos", "YouTube-VOS-2019", "YouTube-VOS-2018")
    split_list_paths = (f"train/{METADATA_FILE}", f"valid/{METADATA_FILE}")
    expected_layout = (
        "{train,valid}/{JPEGImages,Annotations}/VIDEO/FRAME.{jpg,png}\n"
        "{train,valid}/meta.json\n"
        f"{ALL_FRAMES_DIRECTORY}/VIDEO/FRAME.jpg (optional)"
    )
    info = create_video_info(name)

    def list_official_split(self, split: str) -> list[VideoFiles]:
        root = find_directory_containing(self.roots, f"{split}/{METADATA_FILE}")
        train_root = find_directory_containing(self.roots, f"train/{METADATA_FILE}")
        if not root:
            return []
        is_private = split in self.private_label_splits
        videos = list_annotated_videos(
            root / split, train_root and train_root / "train", is_private, self.errors
        )
        image_directory = self._find_image_directory(root, split)
        return [self._add_images(video, image_directory / video.id) for video in videos]

    def _find_image_directory(self, root: Path, split: str) -> Path:
        """Prefer `valid_all_frames`, a separate archive with the frames between the annotated ones too."""
        if split == "valid":
            for search_roots in ([root], self.roots):  # the nearest first: another year's may be present
                if parent := find_directory_containing(search_roots, ALL_FRAMES_DIRECTORY):
                    return parent / ALL_FRAMES_DIRECTORY
        return root / split / "JPEGImages"

    def _add_images(self, video: VideoFiles, directory: Path) -> VideoFiles:
        """Every image in `directory` becomes a frame, so objects are also tracked through unlisted ones."""
        images = index_frames(directory, self.errors)
        select_frame_files(video.frames, images, directory, "image", self.errors)
        return replace(video, frames=list(images), images=images)

    def encode_submission(self, name: str, prediction: np.ndarray) -> tuple[str, np.ndarray]:
        return f"Annotations/{name}.png", prediction


def list_annotated_videos(
    directory: Path,
    train_directory: Path | None,
    is_private: bool = False,
    errors: ErrorCollector = FAIL_FAST,
) -> list[VideoFiles]:
    """Return the videos of a split's `directory`, without images. `train_directory` defines seen categories.

    A split that `is_private` still has ground truth if most frames after the initial ones have masks.
    """
    metadata = _read_metadata(directory)
    train_metadata = metadata if train_directory == directory else {}
    if train_directory and not train_metadata:
        train_metadata = _read_metadata(train_directory)
    seen_categories = {entry.category for objects in train_metadata.values() for entry in objects.values()}
    frames, initial_frames, masks, has_later_mask = {}, {}, {}, []
    for name, objects in metadata.items():
        frames[name] = sort_frame_names({frame for entry in objects.values() for frame in entry.frames})
        initial_frames[name] = sort_frame_names({entry.frames[0] for entry in objects.values()})
        masks[name] = index_frames(directory / "Annotations" / name, errors)
        has_later_mask += [frame in masks[name] for frame in set(frames[name]) - set(initial_frames[name])]
    has_ground_truth = not is_private or 2 * sum(has_later_mask) > len(has_later_mask)
    videos = []
    for name, objects in sorted(metadata.items()):
        annotated = frames[name] if has_ground_truth else initial_frames[name]
        unseen = frozenset(key for key, entry in objects.items() if entry.category not in seen_categories)
        has_categories = seen_categories and all(entry.category for entry in objects.values())
        video = VideoFiles(
            name,
            frames[name],
            select_frame_files(annotated, masks[name], directory / "Annotations" / name, "mask", errors),
            images={},
            has_ground_truth=has_ground_truth,
            object_frames={object_id: frozenset(entry.frames) for object_id, entry in objects.items()},
            unseen_objects=unseen if has_categories else None,
        )
        videos.append(video)
    return videos


def _read_metadata(directory: Path) -> dict[str, dict[int, _ObjectMetadata]]:
    """Return the objects of each video in the split's `directory`, by id."""
    path = directory / METADATA_FILE
    try:
        metadata = {
            name: {
                int(object_id): _ObjectMetadata(entry.get("category"), sort_frame_names(entry["frames"]))
                for object_id, entry in video["objects"].items()
            }
            for name, video in json.loads(path.read_bytes())["videos"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        message = f"{path}: expected videos, their objects and each object's frames ({error!r})."
        raise DataError(message, "invalid-metadata") from error
    for name, objects in metadata.items():
        if not (objects and all(0 < key < IGNORE_INDEX and entry.frames for key, entry in objects.items())):
            message = f"{path}: {name} needs objects, each with an id from 1 to 254 and at least one frame."
            raise DataError(message, "invalid-metadata")
    return metadata
