"""NYU Depth v2 (Silberman, Hoiem, Kohli and Fergus, 2012): 1,449 indoor Kinect frames."""

from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from datamodules.contract import IGNORE_INDEX, RGBD_FIELDS, DatasetInfo
from datamodules.errors import DataError
from datamodules.io.depth_maps import convert_to_meters, validate_depth
from datamodules.io.files import MISSING_PATH, find_directory_containing, index_by_relative_path, pair_files
from datamodules.io.label_maps import LabelEncoding
from datamodules.io.matlab import MatlabSlice, count_slices
from datamodules.io.palette import create_voc_palette

from .nyuv2_tables import CLASSES_13, CLASSES_40, RAW_TO_40, TEST_FRAMES
from .rgbd import FrameSource, RgbdDataset, RgbdFrame, RgbdLayout, create_one_based_encoding

OFFICIAL_FILE_NAME = "nyu_depth_v2_labeled.mat"
EIGEN_CROP = ((45, 471, 480), (41, 601, 640))
KINECT_RANGE_METERS = (0.5, 10.0)


class NYUDv2(RgbdDataset):
    """NYUDv2 in the directory `data`, with Gupta's 40 `classes` or the 13 that they merge into."""

    name = "nyuv2"
    official_counts = {"train": 795, "fit": 715, "val": 80, "test": 654}
    official_size = (480, 640)
    download_source = "http://horatio.cs.nyu.edu/mit/silberman/nyu_depth_v2/"
    depth_download_name = OFFICIAL_FILE_NAME
    directory_names = ("NYUDv2", "NYUDepthv2", "NYU")
    expected_layout = (
        f"{OFFICIAL_FILE_NAME}, or\n"
        "ESANet's {train,test}/{rgb,depth,labels_40}/NAME.png, or\n"
        "DFormer's {RGB,Label}/NAME.* with {train,test}.txt"
    )

    def __init__(self, data: Path | str = "data", classes: Literal[40, 13] = 40) -> None:
        super().__init__(data)
        self.official_info = DatasetInfo(
            self.name,
            tuple(CLASSES_40) if classes == 40 else CLASSES_13,
            create_voc_palette(classes + 1)[1:],
            fields=RGBD_FIELDS,
            protocol=f"{classes} classes",
            depth_cap=10.0,
            depth_mean=2.842,
            depth_std=1.417,
            depth_crop=EIGEN_CROP,
        )
        class_indices = range(40) if classes == 40 else [id_13 - 1 for id_13 in CLASSES_40.values()]
        self.label_encoding = create_one_based_encoding(class_indices)
        class_by_raw_id = {raw_id: class_indices[id_40 - 1] for raw_id, id_40 in RAW_TO_40.items()}
        self.raw_label_encoding = LabelEncoding({0: IGNORE_INDEX} | class_by_raw_id)

    def is_present(self) -> bool:
        return bool(self._find_top_level_file()) or super().is_present()

    def _find_top_level_file(self) -> Path | None:
        """The official file is not an archive, so it may be directly in `data`, or be `data` itself."""
        candidates = (self.data / OFFICIAL_FILE_NAME, self.data)
        return next((path for path in candidates if path.suffix == ".mat" and path.is_file()), None)

    def find_layout(self) -> RgbdLayout | None:
        if path := self._find_top_level_file():
            return RgbdLayout(partial(_list_official_frames, path))
        if root := find_directory_containing(self.roots, OFFICIAL_FILE_NAME):
            return RgbdLayout(partial(_list_official_frames, root / OFFICIAL_FILE_NAME))
        if root := find_directory_containing(self.roots, "train/rgb", "test/rgb"):
            has_depth = any(root.glob("*/depth/")) or any(root.glob("*/depth_raw/"))
            remedy = f"Add them, or {OFFICIAL_FILE_NAME} from {self.download_source}"
            reason = f"{root} has no train/depth and test/depth. {remedy}"
            return RgbdLayout(partial(self._list_esanet_frames, root, has_depth), "" if has_depth else reason)
        return self.find_dformer_layout(may_be_metric=False)

    def _list_esanet_frames(self, root: Path, has_depth: bool, split: str) -> list[RgbdFrame]:
        parent = root / split
        if not (parent / "rgb").is_dir():
            return []
        label_name = "semantic_40" if (parent / "semantic_40").is_dir() else "labels_40"
        directories = {"image": parent / "rgb", "label": parent / label_name}
        if has_depth:  # if this split has neither directory, both are reported as missing
            depths = {"inpainted": parent / "depth", "raw": parent / "depth_raw"}
            directories |= {kind: path for kind, path in depths.items() if path.is_dir()} or depths
        if (root / f"{split}.txt").is_file():
            return self.read_listed_frames(root, directories, split)
        files = {}
        for kind, directory in directories.items():
            files[kind] = index_by_relative_path(directory, errors=self.errors)
            pair_files(files["image"], files[kind], ("image", f"file in {directory}"), self.errors)
        names = sorted(files["image"])
        return [
            RgbdFrame(name, **{kind: files[kind].get(name, MISSING_PATH) for kind in files}) for name in names
        ]

    def read_label(self, path: FrameSource) -> np.ndarray:
        if isinstance(path, MatlabSlice):
            return self.raw_label_encoding.read_classes(path)
        return super().read_label(path)

    def decode_depth(self, stored: np.ndarray, source: FrameSource) -> np.ndarray:
        """Integers are millimeters, and floats are meters."""
        is_integer = stored.dtype.kind != "f"
        if is_integer and stored.max() > 10_000:
            raise DataError(
                f"{source}: contains {stored.max():,}, but NYUDv2's depth is millimeters up to 10,000. It is "
                "probably an export in tenths of a millimeter, which overflows beyond 6.55 m, or one "
                f"normalized to 16 bits. Use {OFFICIAL_FILE_NAME} instead.",
                "depth-unit",
            )
        meters = convert_to_meters(stored, 1000 if is_integer else 1)
        return validate_depth(meters, source, KINECT_RANGE_METERS)


def _list_official_frames(path: Path, split: str) -> list[RgbdFrame]:
    """Frames are named by their one-based numbers, as in ESANet's export."""
    keys = ("images", "labels", "depths", "rawDepths")
    return [
        RgbdFrame(f"{index + 1:04d}", *(MatlabSlice(path, key, index) for key in keys))
        for index in range(count_slices(path, "images"))
        if (index + 1 in TEST_FRAMES) == (split == "test")
    ]
