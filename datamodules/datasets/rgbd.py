"""The base of NYUDv2 and SUN RGB-D: raw and in-painted depth, one-based labels, and no validation split."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import ClassVar

import numpy as np

from datamodules.contract import IGNORE_INDEX, DatasetInfo
from datamodules.errors import DataError
from datamodules.io.depth_maps import read_depth, subsample_pixels
from datamodules.io.files import (
    MAP_SUFFIXES,
    find_directory_containing,
    index_by_relative_path,
    look_up_listed_files,
    read_split_names,
)
from datamodules.io.images import is_8_bit_image, read_image
from datamodules.io.label_maps import LabelEncoding
from datamodules.io.matlab import MatlabSlice
from datamodules.io.summaries import FieldSummary

from .base import Item, StoredDataset, check_field_sizes

DEPTH_FIELDS = ("depth", "depth_truth")
FrameSource = Path | MatlabSlice


@dataclass(frozen=True)
class RgbdFrame(Item):
    """The sources of a frame. Either of the depth maps, `inpainted` and `raw`, substitutes for the other."""

    image: FrameSource
    label: FrameSource
    inpainted: FrameSource | None = None
    raw: FrameSource | None = None

    @property
    def sources(self) -> dict[str, FrameSource | None]:
        depths = {"depth": self.inpainted or self.raw, "depth_truth": self.raw or self.inpainted}
        return {"image": self.image, "label": self.label, **depths}

    def signature(self) -> str:
        sources = filter(None, (self.label, self.inpainted, self.raw))
        paths = (source.path if isinstance(source, MatlabSlice) else source for source in sources)
        return " ".join([self.id, *(str(path.stat().st_size) for path in paths)])


@dataclass(frozen=True)
class RgbdLayout:
    """A file layout. `list_frames` takes "train" or "test"; `no_depth_reason` is set if it lacks depth."""

    list_frames: Callable[[str], list[RgbdFrame]]
    no_depth_reason: str = ""


class RgbdDataset(StoredDataset[RgbdFrame]):
    """In-painted depth is the input and the training target, and raw depth is the evaluation ground truth.

    `val` is the last tenth of `train`, contiguous because adjacent frames share rooms; `fit` is the rest.
    """

    parent_splits = {"fit": "train", "val": "train"}
    depth_download_name: ClassVar[str]
    """The files to download for metric depth."""
    official_info: DatasetInfo
    """The metadata with all fields. `info` has only those of the detected layout."""
    label_encoding: LabelEncoding

    @abstractmethod
    def find_layout(self) -> RgbdLayout | None:
        """Return the preferred layout among those in the data directory, if any."""

    @abstractmethod
    def decode_depth(self, stored: np.ndarray, source: FrameSource) -> np.ndarray:
        """Convert `stored` to (H, W) float32 meters, 0 where unknown. A wrong unit in `source` raises."""

    @cached_property
    def detected_layout(self) -> RgbdLayout | None:
        """The cached result of `find_layout`."""
        return self.find_layout()

    @cached_property
    def info(self) -> DatasetInfo:  # type: ignore[override]
        fields = (name for name in self.official_info.fields if name not in self.get_unavailable_fields())
        return replace(self.official_info, fields=tuple(fields))

    def get_unavailable_fields(self) -> dict[str, str]:
        reason = self.detected_layout and self.detected_layout.no_depth_reason
        return dict.fromkeys(DEPTH_FIELDS, reason) if reason else {}

    def require_fields(self, fields: Collection[str], requester: str) -> None:
        """Also read the first frame of train and test, to reject depth in a wrong unit before training."""
        super().require_fields(fields, requester)
        if depth_fields := set(fields) & set(DEPTH_FIELDS):
            for split in filter(self.has_split, ("train", "test")):
                self.read(self.items(split)[0], depth_fields)

    def list_split(self, split: str) -> list[RgbdFrame]:
        if split not in self.parent_splits:
            return self.detected_layout.list_frames(split) if self.detected_layout else []
        train = self.items("train") if self.has_split("train") else []
        fit_count = len(train) * 9 // 10
        return train[:fit_count] if split == "fit" else train[fit_count:]

    def get_depth_target_kind(self, splits: str) -> str:
        return "raw" if all(frame.raw for frame in self.items(splits)) else "in-painted"

    def read(self, item: RgbdFrame, fields: Collection[str]) -> dict[str, np.ndarray]:
        field_readers = {"image": _read_frame_image, "label": self.read_label}
        sources = {name: source for name in fields if (source := item.sources[name])}
        readers = {source: field_readers.get(name, self.read_depth) for name, source in sources.items()}
        arrays = {source: reader(source) for source, reader in readers.items()}  # two fields may share a file
        sample = {name: arrays[source] for name, source in sources.items()}
        if "depth" in sample and self.official_info.depth_cap:
            sample["depth"] = sample["depth"].clip(max=self.official_info.depth_cap)
        return check_field_sizes(sample, item)

    def read_for_training(self, item: RgbdFrame, fields: Collection[str]) -> dict[str, np.ndarray]:
        return self.read(replace(item, raw=None) if item.inpainted else item, fields)

    def read_label(self, path: FrameSource) -> np.ndarray:
        return self.label_encoding.read_classes(path)

    def read_depth(self, source: FrameSource) -> np.ndarray:
        """Return the depth map at `source` as (H, W) float32 meters."""
        return self.decode_depth(_read_stored_depth(source), source)

    def summarize_field(self, item: RgbdFrame, field: str) -> FieldSummary:
        """Of depth, decode only a subsample, which includes the maximum for the range check."""
        if field not in DEPTH_FIELDS or not (source := item.sources[field]):
            return super().summarize_field(item, field)
        stored = _read_stored_depth(source)
        subsample = subsample_pixels(stored).copy()
        subsample[0, 0] = stored.max()
        return FieldSummary(stored.shape, self.decode_depth(subsample, source))

    def get_prediction_encodings(self) -> list[LabelEncoding]:
        one_based = create_one_based_encoding(range(self.official_info.num_classes))
        return [LabelEncoding.from_colors(self.official_info.colours), one_based]

    def find_masks(self, directory: Path) -> dict[str, Path]:
        return index_by_relative_path(directory, MAP_SUFFIXES, self.errors)

    def find_dformer_layout(self, may_be_metric: bool) -> RgbdLayout | None:
        """Find a CMX or DFormer export. Its depth is used, as raw, if `may_be_metric` and it has 16 bits."""
        if not (root := find_directory_containing(self.roots, "RGB")):
            return None
        if not (labels := next(filter(Path.is_dir, (root / "Label", root / "labels")), None)):
            return None
        directories = {"image": root / "RGB", "label": labels}
        depths = index_by_relative_path(root / "Depth", errors=self.errors) if may_be_metric else {}
        if depths and not is_8_bit_image(next(iter(depths.values()))):
            return RgbdLayout(partial(self.read_listed_frames, root, directories | {"raw": root / "Depth"}))
        reason = (
            f"{root} is an export for CMX or DFormer, with images and labels but no metric depth: its depth "
            f"maps have 8 bits, each normalized to its own range.\nFor depth, get {self.depth_download_name} "
            f"from {self.download_source} and put it in {self.roots[0]}."
        )
        return RgbdLayout(partial(self.read_listed_frames, root, directories), reason)

    def read_listed_frames(self, root: Path, directories: dict[str, Path], split: str) -> list[RgbdFrame]:
        """Return the frames in `root`/`split`.txt, if it exists. `directories` is by RgbdFrame attribute."""
        split_file = root / f"{split}.txt"
        if not split_file.is_file():
            return []
        names = read_split_names(split_file, self.errors, lambda entry: PurePosixPath(entry).stem)
        paths = {}
        for kind, directory in directories.items():
            files = index_by_relative_path(directory, errors=self.errors)
            paths[kind] = look_up_listed_files(split_file, names, files, f"file in {directory}", self.errors)
        return [RgbdFrame(name, **{kind: paths[kind][n] for kind in paths}) for n, name in enumerate(names)]


def create_one_based_encoding(classes: Collection[int]) -> LabelEncoding:
    """Return the encoding of masks where 0 is ignored and id n is `classes[n - 1]`."""
    return LabelEncoding(dict(enumerate([IGNORE_INDEX, *classes])))


def _read_stored_depth(source: FrameSource) -> np.ndarray:
    return source.read_array() if isinstance(source, MatlabSlice) else read_depth(source)


def _read_frame_image(source: FrameSource) -> np.ndarray:
    if not isinstance(source, MatlabSlice):
        return read_image(source)
    image = source.read_array()
    if image.dtype != np.uint8 or image.shape[2:] != (3,):
        raise DataError(f"{source}: is {image.dtype} of shape {image.shape}, not 8-bit RGB.", "array-shape")
    return image
