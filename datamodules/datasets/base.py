"""The dataset base classes, which list splits and read samples. This package does not import torch."""

import hashlib
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import ClassVar

import numpy as np

from datamodules.contract import DatasetInfo, InputError, format_list
from datamodules.errors import FAIL_FAST, DataError, ErrorCollector
from datamodules.io.files import find_roots, format_directory_tree, index_by_relative_path
from datamodules.io.images import read_image
from datamodules.io.label_maps import LabelEncoding
from datamodules.io.summaries import FieldSummary, summarize_array, summarize_image_file


class DataUnavailableError(InputError):
    """The requested data is not on this machine, although the files that are present are valid."""


@dataclass(frozen=True)
class Item:
    """One image or video of a split. `id` is unique within the dataset."""

    id: str

    def signature(self) -> str:
        """Return a string that identifies the item's content, independently of its location."""
        return self.id

    @property
    def sources(self) -> Mapping[str, object]:
        """The file that each field is read from, where known."""
        return {}


@dataclass(frozen=True)
class FileItem(Item):
    """An `image` file and its `label` file, which is None if the ground truth is private."""

    image: Path
    label: Path | None

    @property
    def sources(self) -> Mapping[str, object]:
        return {"image": self.image, "label": self.label}

    def signature(self) -> str:
        return f"{self.id} {self.label.stat().st_size if self.label else ''}"


class DenseDataset[ItemType: Item](ABC):
    """Subclasses set `info` and implement `list_split` and `read`. The constructor must not access files.

    `data` is the data directory. A `splits` parameter is one split name, or several joined as `train+val`.
    """

    name: str
    info: DatasetInfo
    official_counts: ClassVar[dict[str, int]] = dict.fromkeys(("train", "val", "test"), 0)
    """The item count of each split; 0 if there is no official count."""
    item_unit: ClassVar[str] = "images"
    official_size: ClassVar[tuple[int, int | None] | None] = None
    """The height and width, if all images share them."""
    private_label_splits: ClassVar[tuple[str, ...]] = ()
    """The splits whose ground truth only an evaluation server has."""
    submission_note: ClassVar[str] = ""
    """Why submissions cannot currently be evaluated, if so."""
    parent_splits: ClassVar[dict[str, str]] = {}
    """Maps each tuning split to the split that it is a subset of."""
    overlapping_datasets: ClassVar[tuple[str, ...]] = ()
    """The datasets that share items with this one, in splits of the same names."""
    is_synthetic: ClassVar[bool] = False
    download_source: ClassVar[str] = ""
    decoding_signature: str = ""
    """The settings that determine how a custom dataset's files are decoded, for its fingerprint."""
    notes: Sequence[str] = ()
    """What was inferred from a custom dataset's files, for the plan."""
    errors: ErrorCollector = FAIL_FAST
    """Receives the errors found while listing a split."""

    def __init__(self, data: Path | str = "data") -> None:
        self.data = Path(data)
        self._items_by_split: dict[str, Sequence[ItemType]] = {}

    @abstractmethod
    def list_split(self, split: str) -> Sequence[ItemType]:
        """Return the items of `split` in a fixed order, or none if the split is absent."""

    @abstractmethod
    def read(self, item: ItemType, fields: Collection[str]) -> dict[str, np.ndarray]:
        """Return the `fields` of `item` as (H, W, ...) arrays, in the dtypes and units of `Sample`."""

    def read_for_training(self, item: ItemType, fields: Collection[str]) -> dict[str, np.ndarray]:
        """Like `read`. Override it if the training targets differ from the evaluation ground truth."""
        return self.read(item, fields)

    def summarize_field(self, item: ItemType, field: str) -> FieldSummary:
        """Return the summary of one `field` of `item`, reading its file once."""
        if field == "image" and isinstance(path := item.sources.get(field), Path):
            return summarize_image_file(path)
        return summarize_array(field, self.read(item, [field])[field])

    @property
    def has_official_splits(self) -> bool:
        """Whether any split has an official item count."""
        return any(self.official_counts.values())

    def is_present(self) -> bool:
        """Return whether the dataset exists in the data directory."""
        return True

    def get_unavailable_fields(self) -> dict[str, str]:
        """Return the fields that the official dataset has and this copy lacks, each with its reason."""
        return {}

    def require_fields(self, fields: Collection[str], requester: str) -> None:
        """Raise an error that names `requester` unless the dataset provides all `fields`."""
        missing = sorted(set(fields) - set(self.info.fields))
        reasons = self.get_unavailable_fields()
        if missing and reasons.keys() >= set(missing):
            raise DataUnavailableError(reasons[missing[0]])
        if missing:
            raise InputError(f"{requester} needs {', '.join(missing)}, which {self.name} lacks.")

    def check_mix_compatible(self, other: "DenseDataset", fields: Collection[str]) -> None:
        """Raise an error unless `other` is a different dataset with `fields` and the same classes."""
        other.require_fields(fields, f"A mix with {self.name}")
        if other.name == self.name or other.info.classes != self.info.classes:
            raise InputError(f"mix={other.name}: it must be another dataset with the classes of {self.name}.")

    def get_depth_target_kind(self, splits: str) -> str:
        """Return the depth ground truth of `splits`: "raw", "in-painted", or "" if there is only one kind."""
        return ""

    def has_split(self, split: str) -> bool:
        """Return whether `split` has any items. The first call lists and caches them."""
        if split not in self.official_counts:
            raise InputError(f"{self.name} has no split '{split}'. It has {', '.join(self.official_counts)}.")
        if split not in self._items_by_split:
            self._items_by_split[split] = self.list_split(split)
        return bool(self._items_by_split[split])

    def items(self, splits: str) -> list[ItemType]:
        """Return the items of `splits`, which must be present and disjoint."""
        items: list[ItemType] = []
        for split in splits.split("+"):
            if not self.has_split(split):
                raise self.create_not_found_error(f"the {split} split")
            items += self._items_by_split[split]
        if len({item.id for item in items}) < len(items):
            first, _, others = splits.partition("+")
            self.check_splits_disjoint(first, others)
        return items

    def create_not_found_error(self, subject: str) -> InputError:
        """Return the error for a missing `subject`, such as "the val split"."""
        return InputError(" ".join([f"{self.name}: {subject} was not found.", *self.notes[:1]]))

    def check_splits_disjoint(self, train: str, evaluated: str) -> None:
        """Raise an error if the splits `train` and `evaluated` share an item id."""
        if shared := {item.id for item in self.items(train)} & {item.id for item in self.items(evaluated)}:
            hint = f" To tune, train on {' and evaluate on '.join(self.parent_splits)}."
            raise InputError(
                f"{self.name}: {format_list(sorted(shared), 3)} would be both in {train} and in {evaluated}. "
                f"Training data cannot be evaluated on.{hint if evaluated in self.parent_splits else ''}"
            )

    def check_no_leakage(self, trained_on: Mapping[str, Sequence[str]], evaluated: str) -> None:
        """Raise an error if the `evaluated` splits overlap `trained_on`, the training splits by dataset."""
        for train in trained_on.get(self.name, []):
            self.check_splits_disjoint(train, evaluated)
        for other in self.overlapping_datasets:
            for train in trained_on.get(other, []):
                if self._get_parent_splits(train) & self._get_parent_splits(evaluated):
                    raise InputError(
                        f"{self.name}: {evaluated} shares {self.item_unit} with {other}'s {train}. "
                        "Training data cannot be evaluated on."
                    )

    def _get_parent_splits(self, splits: str) -> set[str]:
        return {self.parent_splits.get(split, split) for split in splits.split("+")}

    def get_default_evaluation_split(self) -> str:
        """Return the last split with public ground truth that is official or present."""
        public = [split for split in self.official_counts if split not in self.private_label_splits]
        existing = (name for name in reversed(public) if self.official_counts[name] or self.has_split(name))
        return next(existing, public[-1])

    def has_private_labels(self, splits: str) -> bool:
        """Return whether any of `splits` lacks public ground truth."""
        return any(split in self.private_label_splits for split in splits.split("+"))

    def find_validation_split(self, train: str) -> str | None:
        """Return the first labeled split that is disjoint from the `train` splits, if any."""
        excluded = {"train", *train.split("+"), *self.private_label_splits}
        excluded |= {split for split, parent in self.parent_splits.items() if parent in train.split("+")}
        candidates = (split for split in self.official_counts if split not in excluded)
        return next(filter(self.has_split, candidates), None)

    def hash_signatures(self, splits: str, suffix: str = "") -> str:
        """Hash the signatures of `splits` and `suffix`. No file is read, so an edit can go undetected."""
        text = "\n".join(item.signature() for item in self.items(splits)) + self.decoding_signature + suffix
        return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]

    def list_count_deviations(self, splits: str) -> list[str]:
        """Return a deviation if the item count of `splits` differs from the official one."""
        count = len(self.items(splits))
        official = sum(self.official_counts[split] for split in splits.split("+"))
        return [] if official in (0, count) else [f"{count} {splits} {self.item_unit} instead of {official}"]

    def list_deviations(self, splits: str) -> list[str]:
        """Return how `splits` differ from the official data in count, and in the first and last size."""
        deviations = self.list_count_deviations(splits)
        if self.official_size:
            official_height, official_width = self.official_size
            expected = f"{official_width}x{official_height}" if official_width else f"{official_height} rows"
            items = self.items(splits)
            sizes = {self.read(item, ["image"])["image"].shape[:2] for item in (items[0], items[-1])}
            for height, width in sorted(sizes):
                if (height, width) != (official_height, official_width or width):
                    deviations.append(f"frames of {width}x{height} instead of {expected}")
        return deviations

    def read_label(self, path: Path) -> np.ndarray:
        """Return the ground truth file `path` as (H, W) uint8 classes."""
        return LabelEncoding.from_colors(self.info.colours).read_classes(path)

    def get_prediction_encodings(self) -> list[LabelEncoding]:
        """Return the encodings that prediction files may use, the most common first."""
        return [LabelEncoding.from_colors(self.info.colours)]

    def find_masks(self, directory: Path) -> dict[str, Path]:
        """Return the ground truth or prediction files in `directory`, keyed by the names that pair them."""
        return index_by_relative_path(directory, errors=self.errors)

    def encode_submission(self, name: str, prediction: np.ndarray) -> tuple[str, np.ndarray]:
        """Return the file name and (H, W) ids that the evaluation server expects for the item `name`."""
        return f"{name}.png", prediction


class StoredDataset[ItemType: Item](DenseDataset[ItemType]):
    """A dataset that the user downloads into the data directory."""

    directory_names: ClassVar[tuple[str, ...]]
    """The directories that its archives extract to."""
    expected_layout: ClassVar[str]

    @property
    def roots(self) -> list[Path]:
        """The existing directories that are named after the dataset or its archives."""
        return find_roots(self.data, (type(self).name, *self.directory_names))

    def is_present(self) -> bool:
        return bool(self.roots)

    def create_not_found_error(self, subject: str) -> InputError:
        expected = textwrap.indent(self.expected_layout, "  ")
        if not self.roots:
            return DataUnavailableError(
                f"{self.name} is not in {self.data}. Get it from {self.download_source} and extract it in "
                f"{self.data / self.name}, as:\n{expected}\n"
                f"`densebench data download {self.name}` helps with that."
            )
        actual = textwrap.indent(format_directory_tree(self.roots), "  ")
        return InputError(f"{self.name}: {subject} was not found.\nExpected:\n{expected}\nFound:\n{actual}")


class FileDataset(StoredDataset[FileItem]):
    """A segmentation dataset of image files and mask files. Subclasses implement `list_split`."""

    def read(self, item: FileItem, fields: Collection[str]) -> dict[str, np.ndarray]:
        sample = {"image": read_image(item.image)} if "image" in fields else {}
        if "label" in fields and item.label:
            sample["label"] = self.read_label(item.label)
        return check_field_sizes(sample, item)


def check_field_sizes(sample: dict[str, np.ndarray], item: Item) -> dict[str, np.ndarray]:
    """Return `sample`, or raise an error that names the files of `item` if its fields differ in size."""
    sources = {field: f"{item.id}'s {field}" for field in sample} | {**item.sources}
    for first, second in pairwise(sample):
        check_same_size(sources[first], sample[first], sources[second], sample[second])
    return sample


def check_same_size(
    source: object, pixels: np.ndarray | FieldSummary, other_source: object, other: np.ndarray | FieldSummary
) -> None:
    """Raise an error that names both sources if `pixels` and `other` differ in height or width."""
    (height, width), (other_height, other_width) = pixels.shape[:2], other.shape[:2]
    if (height, width) != (other_height, other_width):
        sizes = f"{source} is {width}x{height}, but {other_source} is {other_width}x{other_height}."
        if (height, width) == (other_width, other_height):
            raise DataError(f"{sizes} EXIF orientation is applied, so rotate one.", "orientation-mismatch")
        raise DataError(f"{sizes} Save both at one size.", "size-mismatch")
