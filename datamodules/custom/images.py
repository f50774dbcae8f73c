"""A user's images, with masks or COCO annotations, depth maps, or both."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.contract import IGNORE_INDEX, DatasetInfo, InputError, format_list
from datamodules.datasets.base import DenseDataset, Item, check_field_sizes
from datamodules.errors import ErrorCollector
from datamodules.io.files import report_unpaired_files
from datamodules.io.images import read_image
from datamodules.io.label_maps import LabelEncoding
from datamodules.io.memoization import memoize_decoder
from datamodules.io.palette import create_voc_palette
from datamodules.io.summaries import FieldSummary, map_catching_errors, subsample_items, summarize_array

from .classes import Classes, ClassInference
from .coco import CocoAnnotations, CocoIndex
from .depth import DepthStatistics, read_stored_depth
from .layout import TARGET_ROLES, DatasetLayout
from .masks import MaskHistogram, RunLengthMask
from .pairing import pair_targets
from .splits import SplitAssignment

SAMPLED_MASK_COUNT = 200
"""The number of masks that are read if `dataset.yaml` lists the classes."""
SAMPLED_DEPTH_MAP_COUNT = 64


@dataclass(frozen=True)
class CustomImageItem(Item):
    """One image's files. `id` is its name or, if names repeat between splits, its relative path."""

    image: Path
    label: Path | CocoAnnotations | None
    depth: Path | None

    @property
    def sources(self) -> Mapping[str, Any]:
        return {"image": self.image, "label": self.label, "depth": self.depth, "depth_truth": self.depth}

    def signature(self) -> str:
        files = (self.image, self.label, self.depth)
        objects = repr(self.label.objects) if isinstance(self.label, CocoAnnotations) else ""
        return f"{self.id} {[file.stat().st_size for file in files if isinstance(file, Path)]} {objects}"


class CustomImageDataset(DenseDataset[CustomImageItem]):
    """The images of `layout`. The constructor reads masks and depth maps to infer `info`."""

    def __init__(self, name: str, layout: DatasetLayout, errors: ErrorCollector) -> None:
        super().__init__(layout.root)
        self.name = name
        self.info = DatasetInfo(name, (), (), fields=("image",))
        self.notes: list[str] = []
        self._threshold = layout.config.threshold
        self._classes = Classes({})
        self._histograms: dict[Path, MaskHistogram] = {}
        self._depth_summaries: dict[Path, FieldSummary] = {}
        coco = CocoIndex(layout, errors) if layout.coco_files else None
        self._items = self._list_items(layout, coco, errors)
        inferences: list[ClassInference | DepthStatistics] = []
        if coco:
            self._use_coco_classes(coco)
        elif layout.entries["masks"]:
            inferences.append(self._infer_classes(layout, errors))
        if layout.entries["depth"]:
            inferences.append(self._infer_depth_statistics(layout, errors))
        if ambiguous := [inference for inference in inferences if inference.ambiguity]:
            reasons = " ".join(inference.ambiguity for inference in ambiguous)
            draft = layout.config.format_draft(line for inference in ambiguous for line in inference.draft)
            errors.report_error(f"{layout.root}: {reasons} {draft}", "ambiguous-encoding")

    def list_split(self, split: str) -> list[CustomImageItem]:
        return self._items.get(split, [])

    def read(self, item: CustomImageItem, fields: Collection[str]) -> dict[str, np.ndarray]:
        sample = {"image": read_image(item.image)} if "image" in fields else {}
        if "label" in fields and item.label:
            sample["label"] = self.read_label(item.label)
        if item.depth and {"depth", "depth_truth"} & set(fields):
            meters = self.read_depth(item.depth)
            if "depth" in fields:
                sample["depth"] = meters.clip(max=self.info.depth_cap or np.inf)
            if "depth_truth" in fields:
                sample["depth_truth"] = meters
        return check_field_sizes(sample, item)

    def read_label(self, path: Path | CocoAnnotations) -> np.ndarray:
        if isinstance(path, CocoAnnotations):
            return path.rasterize_label(self._coco_class_indices)
        return _read_mask_classes(path, self._threshold, self._classes)

    def read_depth(self, path: Path) -> np.ndarray:
        """Return the depth map at `path` as (H, W) float32 meters."""
        return self._scale.convert_to_meters(read_stored_depth(path), path)

    def get_prediction_encodings(self) -> list[LabelEncoding]:
        """Return the encoding that `predict` writes, then that of the masks."""
        colors = {color: index for index, color in enumerate(self.info.colours)}
        mask_ids = {IGNORE_INDEX: IGNORE_INDEX}
        for value, index in self._classes.index_by_value.items():
            if isinstance(value, int) and 0 <= value < 1 << 16:
                mask_ids[value] = index
        predicted_ids = mask_ids | {class_id: index for index, class_id in enumerate(self.info.class_ids)}
        return [LabelEncoding(predicted_ids, colors), LabelEncoding(mask_ids, colors)]

    def summarize_field(self, item: CustomImageItem, field: str) -> FieldSummary:
        """Reuse the summaries of the files that the constructor has read."""
        if field == "label" and isinstance(item.label, Path):
            histogram = self._histograms.get(item.label) or self._read_histogram(item.label)
            indices = self._classes.get_class_indices(histogram)
            pixel_counts = np.bincount(indices, histogram.pixel_counts, IGNORE_INDEX + 1)
            return FieldSummary(histogram.shape, pixel_counts)
        if field.startswith("depth") and item.depth:
            stored = self._depth_summaries.get(item.depth) or _summarize_depth_file(item.depth)
            return FieldSummary(stored.shape, self._scale.convert_to_meters(stored.values, item.depth))
        return super().summarize_field(item, field)

    def _list_items(
        self, layout: DatasetLayout, coco: CocoIndex | None, errors: ErrorCollector
    ) -> dict[str, list[CustomImageItem]]:
        targets: dict[str, dict[Path, Any]] = {}
        for role in TARGET_ROLES:
            if layout.entries[role]:
                pairs = pair_targets(layout.images, layout.entries[role], errors)
                targets[role] = {image.path: target for image, target in pairs.items()}
        images = coco.list_images() if coco else layout.images
        labeled = {image for image in images if any(image.path in paths for paths in targets.values())}
        if coco:
            targets["masks"] = {image.path: annotations for image, annotations in coco.annotations.items()}
            labeled |= {image for image in images if targets["masks"][image.path].objects}
        splits = SplitAssignment(layout, images, labeled, errors)
        self.notes += splits.notes
        members = list(chain(*splits.members.values()))
        for role, paths in targets.items():
            unpaired = (image.path for image in members if image.path not in paths)
            report_unpaired_files(TARGET_ROLES[role], unpaired, errors)
        names_repeat = len({image.name for image in members}) < len(members)
        items: dict[str, list[CustomImageItem]] = {split: [] for split in splits.members}
        for split, images in splits.members.items():
            for image in images:
                item_id = image.path.relative_to(layout.root).as_posix() if names_repeat else image.name
                label, depth = (targets.get(role, {}).get(image.path) for role in TARGET_ROLES)
                items[split].append(CustomImageItem(item_id, image.path, label, depth))
        return items

    def _use_coco_classes(self, coco: CocoIndex) -> None:
        self._coco_class_indices = coco.class_indices
        names = tuple(coco.class_indices)
        colors = create_voc_palette(len(names))
        self.info = replace(self.info, classes=names, colours=colors, fields=("image", "label"))
        self.decoding_signature += repr(names)
        self.notes += [f"{len(names)} classes: {format_list(names, 12)}.", *coco.list_notes()]

    def _infer_classes(self, layout: DatasetLayout, errors: ErrorCollector) -> ClassInference:
        paths = [item.label for item in chain(*self._items.values()) if isinstance(item.label, Path)]
        if layout.config.classes:
            paths = subsample_items(paths, SAMPLED_MASK_COUNT)
        self._histograms = _read_files(self._read_histogram, paths, errors)
        histograms = list(self._histograms.values())
        inference = ClassInference(histograms, layout.config)
        classes = self._classes = inference.classes
        for histogram in histograms:
            with errors.catch_errors():
                classes.get_class_indices(histogram)
        names = tuple(classes.first_values)
        colors = classes.choose_colors(histograms)
        self.info = replace(
            self.info, classes=names, colours=colors, ids=classes.ids, fields=("image", "label")
        )
        self.decoding_signature += repr((classes, self._threshold))
        self.notes.append(str(classes))
        return inference

    def _infer_depth_statistics(self, layout: DatasetLayout, errors: ErrorCollector) -> DepthStatistics:
        items = self._items.get("train") or chain(*self._items.values())
        paths = subsample_items([item.depth for item in items if item.depth], SAMPLED_DEPTH_MAP_COUNT)
        self._depth_summaries = _read_files(_summarize_depth_file, paths, errors)
        grids = [summary.values for summary in self._depth_summaries.values()]
        statistics = DepthStatistics(grids, layout.config)
        self._scale = statistics.scale
        for path, summary in self._depth_summaries.items():
            with errors.catch_errors():
                self._scale.convert_to_meters(summary.values, path)
        self.info = replace(
            self.info,
            fields=(*self.info.fields, "depth", "depth_truth"),
            depth_cap=statistics.cap,
            depth_mean=statistics.mean,
            depth_std=statistics.std,
            units_per_metre=self._scale.units_per_metre,
        )
        self.decoding_signature += repr((self._scale, statistics.cap))
        self.notes.append(str(statistics))
        return statistics

    def _read_histogram(self, path: Path) -> MaskHistogram:
        return RunLengthMask.from_file(path, self._threshold).histogram


@memoize_decoder
def _read_mask_classes(path: Path, threshold: float | None, classes: Classes) -> np.ndarray:
    mask = RunLengthMask.from_file(path, threshold)
    return mask.decode_label(classes.get_class_indices(mask.histogram))


def _summarize_depth_file(path: Path) -> FieldSummary:
    return summarize_array("depth", read_stored_depth(path))


def _read_files[T](read: Callable[[Path], T], paths: list[Path], errors: ErrorCollector) -> dict[Path, T]:
    results = {}
    for path, result in zip(paths, map_catching_errors(read, paths), strict=True):
        if isinstance(result, InputError):
            errors.report_exception(result)
        else:
            results[path] = result
    return results
