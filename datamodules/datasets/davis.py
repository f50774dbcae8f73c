"""DAVIS 2016 (Perazzi et al.), with one object in each video, and DAVIS 2017 (Pont-Tuset et al.), at 480p."""

from abc import abstractmethod
from pathlib import Path, PurePosixPath

import numpy as np

from datamodules.contract import IGNORE_INDEX, find_nonzero_ids
from datamodules.errors import DataError
from datamodules.io.files import find_directory_containing, read_split_names
from datamodules.io.object_masks import index_frames, sort_frame_names

from .video import StoredVideos, VideoFiles, create_video_info, select_frame_files

OVERWRITE_HINT = "Both years extract to DAVIS/ and overwrite each other's masks. Use a directory for each."


class Davis(StoredVideos):
    """The base of both years, which extract to `DAVIS/` and are distinguished by their split files."""

    @property
    def roots(self) -> list[Path]:
        return [
            root
            for root in super().roots
            if root.name.upper() != "DAVIS" or find_directory_containing([root], *self.split_list_paths)
        ]

    @abstractmethod
    def read_split_file(self, path: Path) -> dict[str, list[str]]:
        """Return the videos that `path` lists, each with its listed frames, if any."""

    def list_official_split(self, split: str) -> list[VideoFiles]:
        split_file = f"{self.split_list_paths[0]}/{split}.txt"
        if not (root := find_directory_containing(self.roots, split_file)):
            return []
        videos = self.read_split_file(root / split_file)
        return [self._index_video(root, name, split, videos[name]) for name in sorted(videos)]

    def _index_video(self, root: Path, name: str, split: str, frames: list[str]) -> VideoFiles:
        """If `frames` is empty, use every frame that has an image or a mask."""
        image_directory, mask_directory = root / "JPEGImages/480p" / name, root / "Annotations/480p" / name
        images, masks = index_frames(image_directory, self.errors), index_frames(mask_directory, self.errors)
        frames = sort_frame_names(frames or images | masks)
        if not frames:
            raise DataError(f"{image_directory}: has no frames, but {split}.txt lists it.", "missing-video")
        has_ground_truth = split not in self.private_label_splits
        annotated = frames if has_ground_truth else frames[:1]
        masks = select_frame_files(annotated, masks, mask_directory, "mask", self.errors)
        images = select_frame_files(frames, images, image_directory, "image", self.errors)
        return VideoFiles(name, frames, masks, images, has_ground_truth=has_ground_truth)


class Davis2016(Davis):
    """DAVIS 2016 in the directory `data`. Its split files list frames, and its masks are binary."""

    name = "davis2016"
    official_counts = {"train": 30, "fit": 20, "tune": 10, "val": 20}
    official_size = (480, 854)
    overlapping_datasets = ("davis2017",)
    has_binary_masks = True
    download_source = "https://davischallenge.org/davis2016/code.html"
    directory_names = ("DAVIS", "DAVIS-data")
    split_list_paths = ("ImageSets/480p",)
    expected_layout = "{JPEGImages,Annotations}/480p/VIDEO/FRAME.{jpg,png}\nImageSets/480p/{train,val}.txt"
    info = create_video_info(name)

    def read_split_file(self, path: Path) -> dict[str, list[str]]:
        frames: dict[str, list[str]] = {}
        for image in map(PurePosixPath, read_split_names(path, self.errors)):
            if not image.parent.name:
                raise DataError(f"{path}: expected a frame's path, not '{image}'.", "invalid-entry")
            frames.setdefault(image.parent.name, []).append(image.stem)
        return frames

    def read_mask(self, video: VideoFiles, frame: str) -> np.ndarray:
        try:
            return super().read_mask(video, frame)
        except DataError as error:
            if (video.annotated[frame].parents[3] / Davis2017.split_list_paths[0]).is_dir():
                raise DataError(f"{error} {OVERWRITE_HINT}", "overwritten-mask") from error
            raise


class Davis2017(Davis):
    """DAVIS 2017 in the directory `data`. Its split files list videos, and its masks store object ids."""

    name = "davis2017"
    official_counts = {"train": 60, "fit": 40, "tune": 20, "val": 30, "test-dev": 30}
    official_size = (480, None)
    private_label_splits = ("test-dev",)
    submission_note = "its CodaLab server closed at the end of 2025"
    overlapping_datasets = ("davis2016",)
    download_source = "https://davischallenge.org/davis2017/code.html (the 480p downloads)"
    directory_names = ("DAVIS", "DAVIS-2017-trainval-480p", "DAVIS-2017-test-dev-480p")
    split_list_paths = ("ImageSets/2017",)
    expected_layout = (
        "{JPEGImages,Annotations}/480p/VIDEO/FRAME.{jpg,png}\nImageSets/2017/{train,val,test-dev}.txt"
    )
    info = create_video_info(name)

    def read_split_file(self, path: Path) -> dict[str, list[str]]:
        return {name: [] for name in read_split_names(path, self.errors)}

    def read_mask(self, video: VideoFiles, frame: str) -> np.ndarray:
        mask = super().read_mask(video, frame)
        if frame == video.frames[0] and find_nonzero_ids(mask) == [IGNORE_INDEX]:
            message = f"{video.annotated[frame]}: contains only 0 and 255, as in 2016. {OVERWRITE_HINT}"
            raise DataError(message, "overwritten-mask")
        return mask
