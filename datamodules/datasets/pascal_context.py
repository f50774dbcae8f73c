"""PASCAL Context (Mottaghi et al., 2014): VOC 2010's images, densely labeled in 59 frequent classes."""

from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from datamodules.contract import IGNORE_INDEX, DatasetInfo
from datamodules.io.files import (
    IMAGE_SUFFIXES,
    find_directory,
    index_by_relative_path,
    look_up_listed_files,
    read_split_names,
)
from datamodules.io.label_maps import LabelEncoding
from datamodules.io.matlab import read_variable
from datamodules.io.memoization import memoize_decoder
from datamodules.io.palette import create_voc_palette

from .base import FileDataset, FileItem

# fmt: off
CLASSES = {  # by their ids among the 459 of `labels.txt`
    2: "aeroplane", 9: "bag", 18: "bed", 19: "bedclothes", 22: "bench", 23: "bicycle", 25: "bird", 31: "boat",
    33: "book", 34: "bottle", 44: "building", 45: "bus", 46: "cabinet", 59: "car", 65: "cat", 68: "ceiling",
    72: "chair", 80: "cloth", 85: "computer", 98: "cow", 104: "cup", 105: "curtain", 113: "dog", 115: "door",
    144: "fence", 158: "floor", 159: "flower", 162: "food", 187: "grass", 189: "ground", 207: "horse",
    220: "keyboard", 232: "light", 258: "motorbike", 259: "mountain", 260: "mouse", 284: "person",
    295: "plate", 296: "platform", 308: "pottedplant", 324: "road", 326: "rock", 347: "sheep", 349: "shelves",
    354: "sidewalk", 355: "sign", 360: "sky", 366: "snow", 368: "sofa", 397: "table", 415: "track",
    416: "train", 420: "tree", 424: "truck", 427: "tvmonitor", 440: "wall", 445: "water", 454: "window",
    458: "wood",
}
# fmt: on
MASK_SUFFIXES = {".mat", *IMAGE_SUFFIXES}


class PascalContext(FileDataset):
    """PASCAL Context in `data`. Other labels are ignored with `classes=59`, and `background` with 60."""

    name = "pascal-context"
    official_counts = {"train": 4998, "val": 5105}
    download_source = (
        "http://host.robots.ox.ac.uk/pascal/VOC/voc2010/ and https://cs.stanford.edu/~roozbeh/pascal-context/"
    )
    directory_names = ("VOCdevkit", "VOC2010", "VOCtrainval_03-May-2010", "trainval")
    expected_layout = (
        "VOCdevkit/VOC2010/JPEGImages/NAME.jpg\n"
        "VOCdevkit/VOC2010/ImageSets/Main/{train,val}.txt\n"
        "trainval/NAME.mat, or mmsegmentation's VOC2010/SegmentationClassContext/NAME.png\n"
        "  with VOC2010/ImageSets/SegmentationContext/{train,val}.txt"
    )

    def __init__(self, data: Path | str = "data", classes: Literal[59, 60] = 59) -> None:
        super().__init__(data)
        first_id = 60 - classes  # in the exported numbering, where background is 0
        names = ("background", *CLASSES.values())[first_id:]
        colors = create_voc_palette(60)[first_id:]
        self.info = DatasetInfo(self.name, names, colors, protocol=f"{classes} classes")
        background = IGNORE_INDEX if classes == 59 else 0
        foreground = range(1 - first_id, classes)
        exported_ids = dict(enumerate([background, *foreground])) | {IGNORE_INDEX: IGNORE_INDEX}
        self.exported_encoding = LabelEncoding(exported_ids, LabelEncoding.from_colors(colors).colors)
        original_ids = dict.fromkeys(range(460), background) | dict(zip(CLASSES, foreground, strict=True))
        self.original_encoding = LabelEncoding(original_ids)

    def list_split(self, split: str) -> list[FileItem]:
        if not (self._voc_root and self._labels):
            return []
        split_file = self._find_split_file(self._voc_root / "ImageSets", split)
        if split_file is None:
            return []
        names = sorted(read_split_names(split_file, self.errors))
        all_images = index_by_relative_path(self._voc_root / "JPEGImages", errors=self.errors)
        images = look_up_listed_files(split_file, names, all_images, "image", self.errors)
        labels = look_up_listed_files(split_file, names, self._labels, "label", self.errors)
        return list(map(FileItem, names, images, labels))

    def _find_split_file(self, image_sets: Path, split: str) -> Path | None:
        """Return VOC's list, or mmsegmentation's where its export lacks masks that VOC's list names.

        That converter writes masks for the images of the Detail API alone: 4,996 and 5,104.
        """
        official, exported = (image_sets / name / f"{split}.txt" for name in ("Main", "SegmentationContext"))
        if not (official.is_file() and exported.is_file()):
            return next(filter(Path.is_file, (official, exported)), None)
        if any(path.suffix.lower() == ".mat" for path in self._labels.values()):
            return official
        return exported if set(read_split_names(official, self.errors)) - self._labels.keys() else official

    @cached_property
    def _voc_root(self) -> Path | None:
        top_level = next((root for root in self.roots if (root / "JPEGImages").is_dir()), None)
        return top_level or find_directory(self.roots, "VOC2010")

    @cached_property
    def _labels(self) -> dict[str, Path]:
        for directory_name in ("trainval", "SegmentationClassContext"):
            if directory := find_directory(self.roots, directory_name):
                return {Path(name).name: path for name, path in self.find_masks(directory).items()}
        return {}

    def find_masks(self, directory: Path) -> dict[str, Path]:
        return index_by_relative_path(directory, MASK_SUFFIXES, self.errors)

    def read_label(self, path: Path) -> np.ndarray:
        if path.suffix.lower() != ".mat":
            return self.exported_encoding.read_classes(path)
        return _read_original_label(path, self.original_encoding)


@memoize_decoder
def _read_original_label(path: Path, encoding: LabelEncoding) -> np.ndarray:
    return encoding.map_to_classes(np.ascontiguousarray(read_variable(path, "LabelMap")), path)
