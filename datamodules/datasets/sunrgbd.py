"""SUN RGB-D (Song, Lichtenberg and Xiao, 2015): 10,335 indoor frames from four sensors, in 37 classes."""

import posixpath
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from datamodules.contract import RGBD_FIELDS, DatasetInfo
from datamodules.errors import DataError
from datamodules.io.depth_maps import convert_to_meters, subsample_pixels, validate_depth
from datamodules.io.files import find_directory_containing, find_roots, read_split_names
from datamodules.io.matlab import MatlabSlice, count_slices, read_variable
from datamodules.io.palette import create_voc_palette

from .nyuv2_tables import CLASSES_40
from .rgbd import FrameSource, RgbdDataset, RgbdFrame, RgbdLayout, create_one_based_encoding

SENSORS = ("kv1", "kv2", "realsense", "xtion")
METADATA_FILE = "Metadata/SUNRGBDMeta.mat"
LABELS_FILE = "Metadata/SUNRGBD2Dseg.mat"
SPLIT_FILE = "traintestSUNRGBD/allsplit.mat"
LABEL_KEY = "SUNRGBD2Dseg/seglabel"


class SunRgbd(RgbdDataset):
    """SUN RGB-D in the directory `data`. A frame's id is its directory, such as `kv1/NYUdata/NYU0001`."""

    name = "sunrgbd"
    official_counts = {"train": 5285, "fit": 4756, "val": 529, "test": 5050}
    download_source = "https://rgbd.cs.princeton.edu/data/"
    depth_download_name = "SUNRGBD.zip and SUNRGBDtoolbox.zip"
    directory_names = ("SUNRGBDtoolbox",)
    expected_layout = (
        "SUNRGBD/{kv1,kv2,realsense,xtion}/ beside SUNRGBDtoolbox/, both extracted, or\n"
        "SUNRGBD/ beside ESANet's {train,test}_{rgb,depth,label}.txt, or\n"
        "DFormer's {RGB,Depth,labels}/NAME.* with {train,test}.txt"
    )
    official_info = DatasetInfo(
        name,
        tuple(CLASSES_40)[:37],
        create_voc_palette(38)[1:],
        fields=RGBD_FIELDS,
        depth_cap=8.0,
        depth_mean=2.378,
        depth_std=1.235,
    )
    label_encoding = create_one_based_encoding(range(37))

    def find_layout(self) -> RgbdLayout | None:
        if root := find_directory_containing(self.roots, *SENSORS):
            for directory in (root.parent, root):  # ESANet keeps the toolbox, which is slower to read
                if (directory / "train_rgb.txt").is_file() or (directory / "test_rgb.txt").is_file():
                    return RgbdLayout(partial(self._list_esanet_frames, root, directory))
            search_roots = [*self.roots, *find_roots(root.parent, self.directory_names)]
            if toolbox := find_directory_containing(search_roots, METADATA_FILE):
                return RgbdLayout(_OfficialSplits(root, toolbox).get_frames)
        return self.find_dformer_layout(may_be_metric=True)

    def _list_esanet_frames(self, root: Path, directory: Path, split: str) -> list[RgbdFrame]:
        """Pair the three split files in `directory` by frame id, not by line number."""
        split_files = [directory / f"{split}_{kind}.txt" for kind in ("rgb", "depth", "label")]
        if not split_files[0].is_file():
            return []
        paths_by_file = {
            file: {_get_frame_id(path): path for path in read_split_names(file, self.errors, _normalize_path)}
            for file in split_files
        }
        for file, paths in paths_by_file.items():
            if missing := sorted(set().union(*paths_by_file.values()) - paths.keys()):
                raise DataError(f"{file}: lacks {missing[0]}, which the other lists have.", "missing-entry")
        images, depths, labels = paths_by_file.values()
        return [
            _create_frame(root, images[key], posixpath.basename(depths[key]), root / labels[key])
            for key in images
        ]

    def decode_depth(self, stored: np.ndarray, source: FrameSource) -> np.ndarray:
        """Floats are meters. Integers are 16-bit millimeters, rotated left by three bits."""
        if stored.dtype.kind == "f":
            return validate_depth(convert_to_meters(stored, 1), source)
        bits = stored.astype(np.uint16, copy=False)
        meters = convert_to_meters(bits >> 3 | bits << 13, 1000)
        subsample = subsample_pixels(meters)
        if np.count_nonzero(subsample > 16) > np.count_nonzero(subsample) / 2:
            raise DataError(
                f"{source}: most depths would exceed 16 m. SUN RGB-D rotates its depth by three bits, and "
                "this file was probably converted to plain millimeters already. Use the original files.",
                "depth-unit",
            )
        return validate_depth(meters, source, (0.1, 20.0))


def _normalize_path(stored: str) -> str:
    """Make a stored path relative to `SUNRGBD/`. They have the authors' prefix, and redundant slashes."""
    return posixpath.normpath(stored).rpartition("SUNRGBD/")[2]


def _get_frame_id(file_path: str) -> str:
    return posixpath.dirname(posixpath.dirname(file_path))


def _create_frame(root: Path, image_path: str, depth_name: str, label: FrameSource) -> RgbdFrame:
    frame_id = _get_frame_id(image_path)
    inpainted, raw = (root / f"{frame_id}/{kind}/{depth_name}" for kind in ("depth_bfx", "depth"))
    return RgbdFrame(frame_id, root / image_path, label, inpainted, raw)


@dataclass
class _OfficialSplits:
    """The toolbox's train and test splits, parsed together and once because its records are slow to read."""

    root: Path
    toolbox: Path

    def get_frames(self, split: str) -> list[RgbdFrame]:
        return self._frames_by_split[split]

    @cached_property
    def _frames_by_split(self) -> dict[str, list[RgbdFrame]]:
        train_paths = read_variable(self.toolbox / SPLIT_FILE, "alltrain", squeeze_me=True)
        train_ids = set(map(_normalize_path, train_paths.flat))
        metadata, labels = self.toolbox / METADATA_FILE, self.toolbox / LABELS_FILE
        records = read_variable(metadata, "SUNRGBDMeta", squeeze_me=True).ravel()
        if (count := count_slices(labels, LABEL_KEY)) != len(records):
            raise DataError(f"{labels}: has {count} frames, {metadata} has {len(records)}.", "frame-count")
        splits: dict[str, list[RgbdFrame]] = {"train": [], "test": []}
        for index, record in enumerate(records):
            label = MatlabSlice(labels, LABEL_KEY, index)
            frame = _create_frame(self.root, _normalize_path(record["rgbpath"]), record["depthname"], label)
            splits["train" if frame.id in train_ids else "test"].append(frame)
        return splits
