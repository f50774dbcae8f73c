"""Validates a dataset in one pass over its files."""

from typing import Any

import numpy as np

from datamodules.contract import IGNORE_INDEX, InputError, format_list
from datamodules.datasets.base import DenseDataset, check_same_size
from datamodules.datasets.video import VideoDataset
from datamodules.errors import ErrorCollector
from datamodules.io.summaries import subsample_items

from .duplicates import find_near_duplicates
from .parallel import summarize_samples
from .sample_summary import SampleSummary

PREVIEW_COUNT = 12
"""The number of samples on the contact sheet."""
DEPTH_OUTLIER_RATIO = 8
"""A depth map is an outlier if its median differs from the dataset's by this factor."""


class DatasetValidator:
    """Reads every file of `dataset`. `errors` receives what would stop a run or invalidate its metrics,
    and `warnings` the other problems."""

    def __init__(self, dataset: DenseDataset, errors: ErrorCollector, warnings: ErrorCollector) -> None:
        self.dataset = dataset
        self._errors = dataset.errors = errors
        self._warnings = warnings
        self.splits: dict[str, list[Any]] = {}
        self.samples: list[SampleSummary] = []
        for split in dataset.official_counts:
            with errors.catch_errors():
                if split not in dataset.parent_splits and dataset.has_split(split):
                    self.splits[split] = dataset.items(split)
        for split, items in self.splits.items():
            samples = [
                SampleSummary(split, item, frame)
                for item in items
                for frame in (item.frames if isinstance(dataset, VideoDataset) else [None])
            ]
            labeled = [sample for sample in samples if sample.has_ground_truth]
            for sample in subsample_items(labeled, PREVIEW_COUNT // len(self.splits)):
                sample.keeps_previews = True
            self.samples += samples
        summarize_samples(dataset, self.samples)
        for sample in self.samples:
            for message, code in sample.errors:
                errors.report_error(message, code)
        self._check_videos()
        self._check_duplicates()
        self._check_labels()
        self._check_depths()
        self._check_deviations()

    def get_samples_with(self, field: str, split: str | None = None) -> list[SampleSummary]:
        """Return the samples of `split`, or of all splits, whose `field` was read."""
        return [s for s in self.samples if field in s.summaries and split in (None, s.split)]

    def get_pixel_counts(self, split: str | None = None) -> np.ndarray:
        """Return the (image_count, 256) pixel counts of each label in `split`, or in all splits."""
        counts = [sample.summaries["label"].values for sample in self.get_samples_with("label", split)]
        return np.array(counts).reshape(-1, IGNORE_INDEX + 1)

    def get_object_ids(self, split: str | None = None) -> dict[tuple[str, str], set[int]]:
        """Return the object ids of each video in `split`, or in all splits, by (split, video id)."""
        ids_by_video: dict[tuple[str, str], set[int]] = {}
        for sample in self.get_samples_with("objects", split):
            ids = np.flatnonzero(sample.summaries["objects"].values[1:IGNORE_INDEX]) + 1
            ids_by_video.setdefault((sample.split, sample.item.id), set()).update(ids.tolist())
        return ids_by_video

    def _check_videos(self) -> None:
        first_frames: dict[int, tuple[object, Any]] = {}
        for sample in self.get_samples_with("image"):
            if sample.frame:
                frame = sample.get_source("image"), sample.summaries["image"]
                with self._errors.catch_errors():
                    check_same_size(*frame, *first_frames.setdefault(id(sample.item), frame))
        for (_, video), ids in self.get_object_ids().items():
            if not ids:
                message = f"No mask of {video} contains an object. Annotate one, or remove the video."
                self._errors.report_error(message, "no-objects")

    def _check_duplicates(self) -> None:
        collector = self._warnings if self.dataset.has_official_splits else self._errors  # those are fixed
        samples = [
            s for s in self.get_samples_with("image") if s.frame is None or s.frame == s.item.frames[0]
        ]
        thumbnails = [sample.summaries["image"].values for sample in samples]
        for indices in find_near_duplicates(thumbnails, [sample.split for sample in samples]):
            first, second = (f"{samples[i].get_source('image')} ({samples[i].split})" for i in indices)
            message = f"{first} is a near duplicate of {second}. Splits must not share images, so keep one."
            collector.report_error(message, "duplicate-image")

    def _check_labels(self) -> None:
        samples = self.get_samples_with("label")
        if not samples:
            return
        total_counts = self.get_pixel_counts().sum(0)
        training_counts = self.get_pixel_counts("train").sum(0)
        for index, name in enumerate(self.dataset.info.classes):
            if not total_counts[index]:
                message = f"The class '{name}' never occurs. Check its id, or remove it from the classes."
                self._warnings.report_error(message, "unused-class")
            elif not training_counts[index] and "train" in self.splits:
                message = f"The class '{name}' is in no training mask, so it cannot be learned. Add examples."
                self._warnings.report_error(message, "untrained-class")
        for sample in samples:
            if not sample.summaries["label"].values[:IGNORE_INDEX].any():
                message = f"{sample.get_source('label')} has only ignored pixels. Label it, or remove it."
                self._warnings.report_error(message, "empty-label")

    def _check_depths(self) -> None:
        samples = self.get_samples_with("depth_truth")
        dataset_median = np.median([sample.median_depth for sample in samples if sample.median_depth] or [0])
        for sample in samples:
            source = sample.get_source("depth_truth")
            if not sample.median_depth:
                message = f"{source} has no valid depth. Export it again, or remove it."
                self._warnings.report_error(message, "empty-depth")
            elif not 1 / DEPTH_OUTLIER_RATIO < sample.median_depth / dataset_median < DEPTH_OUTLIER_RATIO:
                self._warnings.report_error(
                    f"{source} has a median depth of {sample.median_depth:.3g} m, and the dataset one of "
                    f"{dataset_median:.3g} m. Check that it has the same unit as the others.",
                    "depth-outlier",
                )

    def _check_deviations(self) -> None:
        dataset = self.dataset
        deviations: list[str] = []
        for split, official_count in dataset.official_counts.items():
            if split in self.splits:
                try:
                    deviations += dataset.list_deviations(split)
                except InputError:  # an unreadable file, which has been reported
                    deviations += dataset.list_count_deviations(split)
            elif official_count and split not in (*dataset.parent_splits, *dataset.private_label_splits):
                deviations.append(f"no {split} split")
        if deviations:
            self._warnings.report_error(
                f"This copy deviates from the official data: {format_list(dict.fromkeys(deviations), 8)}. To "
                f"compare with published results, get the complete dataset from {dataset.download_source}",
                "unofficial-data",
            )
        for reason in dataset.get_unavailable_fields().values():
            self._warnings.report_error(reason, "unavailable-field")
