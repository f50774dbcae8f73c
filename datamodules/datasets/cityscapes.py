"""Cityscapes (Cordts et al., 2016): German street scenes with fine labels in 19 evaluated classes."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from datamodules.contract import IGNORE_INDEX, DatasetInfo
from datamodules.io.files import find_directory, index_by_name, pair_files, walk_files
from datamodules.io.label_maps import LabelEncoding

from .base import FileDataset, FileItem

CLASSES = {  # name: (label id, color), in the order of the train ids
    "road": (7, (128, 64, 128)),
    "sidewalk": (8, (244, 35, 232)),
    "building": (11, (70, 70, 70)),
    "wall": (12, (102, 102, 156)),
    "fence": (13, (190, 153, 153)),
    "pole": (17, (153, 153, 153)),
    "traffic light": (19, (250, 170, 30)),
    "traffic sign": (20, (220, 220, 0)),
    "vegetation": (21, (107, 142, 35)),
    "terrain": (22, (152, 251, 152)),
    "sky": (23, (70, 130, 180)),
    "person": (24, (220, 20, 60)),
    "rider": (25, (255, 0, 0)),
    "car": (26, (0, 0, 142)),
    "truck": (27, (0, 0, 70)),
    "bus": (28, (0, 60, 100)),
    "train": (31, (0, 80, 100)),
    "motorcycle": (32, (0, 0, 230)),
    "bicycle": (33, (119, 11, 32)),
}
AUXILIARY_FILE_PATTERN = re.compile(r"_(color|instance\w*Ids)$")
LABEL_IDS = [label_id for label_id, _ in CLASSES.values()]
COLORS = tuple(color for _, color in CLASSES.values())
TRAIN_ID_ENCODING = LabelEncoding.from_colors(COLORS)
LABEL_ID_ENCODING = LabelEncoding(
    dict.fromkeys(range(34), IGNORE_INDEX) | {label_id: index for index, label_id in enumerate(LABEL_IDS)},
    TRAIN_ID_ENCODING.colors,
)


class Cityscapes(FileDataset):
    """Cityscapes in the directory `data`."""

    name = "cityscapes"
    official_counts = {"train": 2975, "val": 500, "test": 1525}
    official_size = (1024, 2048)
    private_label_splits = ("test",)
    download_source = "https://www.cityscapes-dataset.com/downloads/ (needs a login)"
    directory_names = ("leftImg8bit", "leftImg8bit_trainvaltest", "gtFine", "gtFine_trainvaltest")
    expected_layout = (
        "leftImg8bit/{train,val,test}/CITY/NAME_leftImg8bit.png\n"
        "gtFine/{train,val}/CITY/NAME_gtFine_labelIds.png"
    )
    info = DatasetInfo(name, tuple(CLASSES), COLORS)

    def list_split(self, split: str) -> list[FileItem]:
        image_root = find_directory(self.roots, "leftImg8bit", subdirectory=split)
        label_root = find_directory(self.roots, "gtFine", subdirectory=split)
        images = self._index_files(walk_files(image_root / split)) if image_root else {}
        if split in self.private_label_splits:  # gtFine/test exists, but has none of the evaluated classes
            return [FileItem(name, images[name], None) for name in sorted(images)]
        if not (label_root and images):
            return []
        labels = self.find_masks(label_root / split)
        return [FileItem(*files) for files in pair_files(images, labels, errors=self.errors)]

    def read_label(self, path: Path) -> np.ndarray:
        return (TRAIN_ID_ENCODING if _has_train_ids(path) else LABEL_ID_ENCODING).read_classes(path)

    def get_prediction_encodings(self) -> list[LabelEncoding]:
        return [TRAIN_ID_ENCODING, LABEL_ID_ENCODING]

    def find_masks(self, directory: Path) -> dict[str, Path]:
        """A train id file, which users generate, is used only if its label id file is absent."""
        paths = [path for path in walk_files(directory) if not AUXILIARY_FILE_PATTERN.search(path.stem)]
        train_id_files = self._index_files(filter(_has_train_ids, paths))
        return train_id_files | self._index_files(path for path in paths if not _has_train_ids(path))

    def _index_files(self, paths: Iterable[Path]) -> dict[str, Path]:
        return index_by_name(paths, _get_frame_name, self.errors)

    def encode_submission(self, name: str, prediction: np.ndarray) -> tuple[str, np.ndarray]:
        return f"{name}_labelIds.png", np.array(LABEL_IDS, np.uint8)[prediction]


def _has_train_ids(path: Path) -> bool:
    return path.stem.endswith("TrainIds")


def _get_frame_name(path: Path) -> str:
    """Return the `city_sequence_frame` prefix of the file name."""
    match = re.match(r"[^_]+_\d+_\d+", path.stem)
    return match[0] if match else re.sub(r"_(leftImg8bit|gtFine_\w+)$", "", path.stem)
