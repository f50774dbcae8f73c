"""Reads COCO JSON as CVAT, Label Studio and Roboflow export it, and rasterizes it to label maps."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as rle

from datamodules.contract import IGNORE_INDEX, InputError, format_list
from datamodules.errors import DataError, ErrorCollector
from datamodules.io.files import report_missing_listed_files
from datamodules.io.images import check_pixel_count, read_shape
from datamodules.io.memoization import memoize_decoder
from datamodules.io.text import read_text

from .layout import DatasetLayout
from .naming import FileEntry, PathIndex, infer_split

MAX_FILE_BYTES = 2 << 30
BACKGROUND = "background"
PARSING_ERRORS = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError, RecursionError)
EXPORT_HINT = "Export it again."


@dataclass(frozen=True, eq=False)
class CocoAnnotations:
    """One image's annotations in the COCO `file`."""

    file: Path
    image_path: Path
    shape: tuple[int, int] | None
    objects: list[tuple[str | None, Any]] = field(default_factory=list)
    """Class names with COCO `segmentation` values. None marks an ignored box. The `repr` is hashed."""

    def __str__(self) -> str:
        return f"{self.image_path.name} in {self.file}"

    @memoize_decoder
    def rasterize_label(self, class_indices: dict[str, int]) -> np.ndarray:
        """Return the (H, W) uint8 label map. Where objects overlap, the smaller one wins."""
        height, width = self.shape or read_shape(self.image_path)
        check_pixel_count(self, (height, width))
        try:
            regions = [
                (name, window, encoded)
                for name, segmentation in self.objects
                for window, encoded in _encode_segmentation(segmentation, height, width)
            ]
            regions.sort(key=lambda region: (region[0] is not None, -int(rle.area(region[2]))))
            label = np.zeros((width, height), np.uint8)  # transposed, because COCO's RLE is column-major
            for name, window, encoded in regions:
                value = np.uint8(IGNORE_INDEX if name is None else class_indices[name])
                left, _, box_width, _ = rle.toBbox(encoded).astype(int)
                columns = np.s_[left : left + box_width]
                np.copyto(label.T[window].T[columns], value, where=_decode_rle(encoded).T[columns] != 0)
        except PARSING_ERRORS as error:
            message = f"{self}: has an invalid segmentation ({error}). {EXPORT_HINT}"
            raise DataError(message, "invalid-segmentation") from error
        return cv2.transpose(label)


def _encode_segmentation(segmentation: Any, height: int, width: int) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the image window of `segmentation` and its RLE there. pycocotools validates no input."""
    if isinstance(segmentation, dict):
        if segmentation["size"] != [height, width]:
            raise ValueError(f"its size is {segmentation['size']}, expected {[height, width]}")
        counts = segmentation["counts"]
        if isinstance(counts, list):
            if min(counts) < 0 or sum(counts) != height * width:
                raise ValueError("its run lengths do not add up to the image size")
            segmentation = rle.frPyObjects(segmentation, height, width)
        yield np.s_[:, :], segmentation
        return
    coordinates = segmentation if isinstance(segmentation[0], list) else [segmentation]
    polygons = [np.array(flat, np.float64).reshape(-1, 2) for flat in coordinates if len(flat) >= 6]
    if not polygons:
        return
    points = np.concatenate(polygons)
    if not (np.abs(points) <= 10 * max(height, width)).all():
        raise ValueError("a point is far outside the image")
    left, top = (max(0, math.floor(minimum) - 1) for minimum in points.min(0))
    right, bottom = np.minimum(np.ceil(points.max(0)) + 1, (width, height)).astype(int).tolist()
    if left < right and top < bottom:
        shifted = [(polygon - (left, top)).ravel().tolist() for polygon in polygons]
        yield np.s_[top:bottom, left:right], rle.merge(rle.frPyObjects(shifted, bottom - top, right - left))


def _decode_rle(encoded: dict[str, Any]) -> np.ndarray:
    mask = rle.decode(encoded)
    if np.count_nonzero(mask) != rle.area(encoded):  # too few runs would leave the remainder uninitialized
        raise ValueError("its run lengths do not add up to the image size")
    return mask


class CocoIndex:
    """All the COCO files of `layout`. Categories are matched by name, because their ids differ by file."""

    def __init__(self, layout: DatasetLayout, errors: ErrorCollector) -> None:
        self.annotations: dict[FileEntry, CocoAnnotations] = {}
        self._layout = layout
        self._errors = errors
        self._index = PathIndex(layout.root, layout.images)
        self._splits: dict[FileEntry, str | None] = {}
        self._categories = {BACKGROUND: None}
        self._supercategories: set[str] = set()
        for file in layout.coco_files:
            if file.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"{file}: a COCO file may have at most {MAX_FILE_BYTES:,} bytes.")
            try:
                self._add_document(file, json.loads(read_text(file)))
            except InputError:
                raise
            except PARSING_ERRORS as error:
                raise InputError(
                    f"{file}: expected COCO images, annotations, categories ({error!r:.200}). {EXPORT_HINT}"
                ) from error
        files = format_list(layout.coco_files)
        used = {name for image in self.annotations.values() for name, _ in image.objects if name is not None}
        if not used:
            raise InputError(f"{files}: has no polygon or mask. Export segmentations, not only boxes.")
        group_names = self._supercategories - used - {BACKGROUND}  # Roboflow lists the project as a category
        names = [name for name in self._categories if name not in group_names]
        if len(names) > IGNORE_INDEX:
            raise InputError(f"{files}: has {len(names):,} classes. The limit is {IGNORE_INDEX}.")
        self.class_indices = {name: index for index, name in enumerate(names)}

    def list_images(self) -> list[FileEntry]:
        """Return the listed images, sorted by path, each in the split of its COCO file or its directory."""
        entries = sorted(self.annotations, key=lambda entry: entry.path)
        return [replace(entry, split=self._splits[entry]) for entry in entries]

    def list_notes(self) -> Iterator[str]:
        """Yield the assumptions that were made, for the plan."""
        images = self.annotations.values()
        if empty_count := sum(not image.objects for image in images):
            yield f"Images without annotations are all background: {empty_count:,}."
        if box_count := sum(name is None for image in images for name, _ in image.objects):
            yield f"Boxes without a segmentation are ignored regions: {box_count:,}."
        if unlisted := [entry.path for entry in self._layout.images if entry not in self.annotations]:
            yield f"Excluded, as no COCO file lists them: {format_list(unlisted, 2)}."

    def _add_document(self, file: Path, document: dict[str, Any]) -> None:
        categories = document["categories"]
        names = {str(category["id"]): _normalize_class_name(category["name"]) for category in categories}
        self._categories |= dict.fromkeys(names.values())
        self._supercategories |= {
            _normalize_class_name(name) for category in categories if (name := category.get("supercategory"))
        }
        images = self._add_images(file, document["images"])
        for annotation in document.get("annotations") or []:
            category_id = str(annotation["category_id"])
            image_id = str(annotation["image_id"])
            if category_id not in names or image_id not in images:
                message = f"{file}: annotation {annotation.get('id')} has an unknown category_id or image_id."
                self._errors.report_error(f"{message} {EXPORT_HINT}", "unknown-coco-id")
            elif (image := images[image_id]) and annotation.get("segmentation"):
                image.objects.append((names[category_id], annotation["segmentation"]))
            elif image and annotation.get("bbox"):
                x, y, width, height = map(float, annotation["bbox"])
                image.objects.append((None, [[x, y, x + width, y, x + width, y + height, x, y + height]]))

    def _add_images(self, file: Path, records: list[dict[str, Any]]) -> dict[str, CocoAnnotations | None]:
        """Return empty annotations by image id, or None for an image with an error."""
        parts = file.relative_to(self._layout.root).parts
        split = next(filter(None, map(infer_split, reversed(parts))), None)
        images: dict[str, CocoAnnotations | None] = {}
        missing = []
        for record in records:
            image_id = str(record["id"])
            matches = self._index.find_entries(record["file_name"], split)
            matches = [entry for entry in matches if entry.path.is_relative_to(file.parent)] or matches
            shape = (int(record["height"]), int(record["width"])) if record.get("height") else None
            if image_id in images or (shape and min(shape) < 1):
                raise ValueError(f"image {image_id} is listed twice, or has an invalid size")
            images[image_id] = None
            if not matches:
                missing.append(record["file_name"])
            elif len(matches) > 1:
                message = f"{file}: '{record['file_name']}' matches {format_list(e.path for e in matches)}."
                self._errors.report_error(f"{message} Keep one.", "ambiguous-list-entry")
            elif other := self.annotations.get(matches[0]):
                self._errors.report_error(
                    f"{matches[0].path} is listed in both {other.file} and {file}. Keep it in one, or select "
                    "the files by a part of their name, such as 'masks: instances' in dataset.yaml.",
                    "duplicate-coco-image",
                )
            else:
                entry = matches[0]
                images[image_id] = self.annotations[entry] = CocoAnnotations(file, entry.path, shape)
                self._splits[entry] = split or entry.split
        report_missing_listed_files(file, "image", missing, self._errors)
        return images


def _normalize_class_name(value: object) -> str:
    name = str(value).strip()
    return BACKGROUND if name.strip("_").lower() == BACKGROUND else name
