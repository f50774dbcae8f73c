"""Summarizes one image or video frame, reading each of its files once."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from datamodules.contract import RGBD_FIELDS, InputError
from datamodules.datasets.base import DenseDataset, check_same_size
from datamodules.datasets.video import VideoDataset, VideoFiles
from datamodules.errors import get_error_code
from datamodules.io.depth_maps import compute_valid_median
from datamodules.io.files import MISSING_PATH
from datamodules.io.images import read_thumbnail
from datamodules.io.summaries import FieldSummary, summarize_array, summarize_image_file

PREVIEW_SIZE = 192


@dataclasses.dataclass
class SampleSummary:
    """`item`, or its `frame` if it is a video. `read_fields` fills in the last three attributes."""

    split: str
    item: Any
    frame: str | None = None
    keeps_previews: bool = False
    summaries: dict[str, FieldSummary] = dataclasses.field(default_factory=dict)
    previews: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Each field resized to a square of `PREVIEW_SIZE`, if `keeps_previews`."""
    errors: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    """Messages with their codes."""

    @property
    def name(self) -> str:
        """The item's id, followed by the frame's name."""
        return self.item.id if self.frame is None else f"{self.item.id}/{self.frame}"

    @property
    def has_ground_truth(self) -> bool:
        """False for a video frame without a mask."""
        return self.frame is None or self.frame in self.item.annotated

    @cached_property
    def sources(self) -> Mapping[str, object]:
        """The file of each field, where it is known."""
        if isinstance(self.item, VideoFiles) and self.frame:
            return {"image": self.item.images[self.frame], "objects": self.item.annotated.get(self.frame)}
        return self.item.sources

    @cached_property
    def median_depth(self) -> float:
        """The median valid ground truth depth in meters, or 0 if there is none."""
        return compute_valid_median(self.summaries["depth_truth"].values)

    def get_source(self, field: str) -> object:
        """Return the file of `field`, or a description of it, for a message."""
        return self.sources.get(field) or f"the {field} of {self.name}"

    def read_fields(self, dataset: DenseDataset) -> None:
        """Read each file separately, so that one error hides no other. Unknown files are read together."""
        if self.frame is not None:
            fields = ["image", "objects"] if self.has_ground_truth else ["image"]
        else:
            by_source = {self.sources.get(name): name for name in RGBD_FIELDS if name in dataset.info.fields}
            fields = [field for source, field in by_source.items() if source] or [""]
        for field in fields:
            if self.sources.get(field) is MISSING_PATH:
                continue
            try:
                self._read_field(dataset, field)
                first = next(iter(self.summaries))
                last = next(reversed(self.summaries))
                check_same_size(
                    self.get_source(first), self.summaries[first], self.get_source(last), self.summaries[last]
                )
            except InputError as error:
                self.errors.append((str(error), get_error_code(error)))

    def _read_field(self, dataset: DenseDataset, field: str) -> None:
        """An empty `field` reads all fields."""
        if field == "image" and isinstance(path := self.sources.get(field), Path):
            if self.keeps_previews:
                shape, preview = read_thumbnail(path, PREVIEW_SIZE)
                self.previews[field] = preview
                self.summaries[field] = FieldSummary(shape, summarize_array(field, preview).values)
            else:
                self.summaries[field] = summarize_image_file(path)
        elif isinstance(dataset, VideoDataset) and self.frame is not None:
            read_frame = dataset.read_image if field == "image" else dataset.read_mask
            self._store_summary(field, read_frame(self.item, self.frame))
        elif field and not self.keeps_previews:
            self.summaries[field] = dataset.summarize_field(self.item, field)
        else:
            for name, pixels in dataset.read(self.item, [field] if field else dataset.info.fields).items():
                self._store_summary(name, pixels)

    def _store_summary(self, field: str, pixels: np.ndarray) -> None:
        self.summaries[field] = summarize_array(field, pixels)
        if self.keeps_previews:
            method = cv2.INTER_AREA if field == "image" else cv2.INTER_NEAREST_EXACT
            self.previews[field] = cv2.resize(pixels, (PREVIEW_SIZE, PREVIEW_SIZE), interpolation=method)
