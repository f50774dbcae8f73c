"""Reads masks whose ids or colors are not known in advance."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from datamodules.contract import Color, format_list, run_length_encode
from datamodules.errors import DataError
from datamodules.io.images import open_image, read_array
from datamodules.io.label_maps import LOSSLESS_FORMATS, decode_mask_pixels, pack_colors, unpack_color
from datamodules.io.object_masks import has_soft_edges

MaskValue = int | Color
"""The value of a mask's pixel: an id or an RGB color. A gray color is represented by its level."""
MAX_MASK_VALUES = 1024
"""Distinct values in one mask, before any are merged into classes."""
SOFT_EDGES_REMEDY = "Export it as PNG with hard edges or, for two classes, set threshold in dataset.yaml."


def to_mask_value(color: Color) -> MaskValue:
    """Return the level of a gray `color`, or else `color` itself."""
    return color[0] if color[0] == color[1] == color[2] else color


def parse_mask_value(value: object) -> MaskValue:
    """Parse an id, or a color written as `128,0,0`, `#800000` or a sequence."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        text = ",".join(map(str, bytes.fromhex(text[1:])))
    if re.fullmatch(r"\d{1,9}", text):
        return int(text)
    if match := re.fullmatch(r"\(?(\d{1,3})[, ] *(\d{1,3})[, ] *(\d{1,3})\)?", text):
        red, green, blue = map(int, match.groups())
        if max(red, green, blue) <= 255:
            return to_mask_value((red, green, blue))
    raise ValueError(f"expected an id or a color such as 128,0,0, got {value!r:.40}")


def format_mask_value(value: MaskValue) -> str:
    """Return `value` as `dataset.yaml` writes it."""
    return str(value) if isinstance(value, int) else ",".join(map(str, value))


def format_mask_values(values: Iterable[MaskValue]) -> str:
    """Return the first few `values`, for a message."""
    return format_list((f"({format_mask_value(v)})" if isinstance(v, tuple) else v for v in values), 8)


@dataclass(frozen=True, slots=True)
class MaskHistogram:
    """The distinct values of one mask. `displayed` differs from `stored` only if the mask has a palette."""

    path: Path
    shape: tuple[int, ...]
    stored: list[MaskValue]
    displayed: list[MaskValue]
    pixel_counts: list[int]
    has_soft_edges: bool

    def get_values(self, by_color: bool) -> list[MaskValue]:
        """Return the palette's colors if `by_color`, or else the stored values."""
        return self.displayed if by_color else self.stored

    def check_hard_edges(self) -> None:
        """Raise if the mask appears to be antialiased."""
        if self.has_soft_edges:
            raise _create_soft_edges_error(self.path, self.stored)


@dataclass(frozen=True)
class RunLengthMask:
    """A mask as runs of equal pixels. `value_indices` has each run's index in `histogram`."""

    histogram: MaskHistogram
    value_indices: np.ndarray
    run_lengths: np.ndarray

    @classmethod
    def from_file(cls, path: Path, threshold: float | None) -> Self:
        """Read the mask at `path`. A `threshold` binarizes its gray levels to 0 and 255."""
        pixels, palette = _decode_mask(path, threshold)
        is_color = pixels.ndim == 3
        run_values, run_lengths = run_length_encode(pack_colors(pixels) if is_color else pixels)
        distinct, value_indices = _find_unique(run_values)
        stored = distinct[: MAX_MASK_VALUES + 1].tolist()
        if is_color:
            stored = [to_mask_value(unpack_color(packed)) for packed in stored]
        elif all(float(value).is_integer() for value in stored):
            stored = list(map(int, stored))
        else:
            raise _create_soft_edges_error(path, stored)
        if len(stored) > MAX_MASK_VALUES:
            raise _create_soft_edges_error(path, stored)
        displayed = [palette.get(index, index) for index in stored] if palette else stored
        pixel_counts = np.bincount(value_indices, run_lengths).astype(np.int64).tolist()
        # Antialiasing produces values that occur only in runs of one or two pixels.
        edge_value_count = len(distinct) - int(np.count_nonzero(np.bincount(value_indices, run_lengths > 2)))
        is_soft = edge_value_count > max(5, len(distinct) // 2)
        if not (is_soft or palette) and pixels.dtype == np.uint8 and all(isinstance(v, int) for v in stored):
            is_soft = has_soft_edges(pixels[..., 0] if is_color else pixels, [v for v in stored if v])
        histogram = MaskHistogram(path, pixels.shape[:2], stored, displayed, pixel_counts, is_soft)
        return cls(histogram, value_indices, run_lengths)

    def decode_label(self, class_indices: np.ndarray) -> np.ndarray:
        """Return the (H, W) label map, given the class index of each of the histogram's values."""
        return np.repeat(class_indices[self.value_indices], self.run_lengths).reshape(self.histogram.shape)


def _find_unique(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse indices, which avoids sorting for uint8."""
    if values.dtype != np.uint8:
        return np.unique(values, return_inverse=True)
    is_present = np.bincount(values) > 0
    return is_present.nonzero()[0], (is_present.cumsum() - 1)[values]


def _decode_mask(path: Path, threshold: float | None) -> tuple[np.ndarray, Mapping[MaskValue, MaskValue]]:
    """Return (H, W) ids or (H, W, 3) colors, and the palette, which may be empty."""
    if path.suffix.lower() == ".npy":
        return read_array(path), {}
    with open_image(path) as image:
        if threshold:
            has_alpha = image.format in LOSSLESS_FORMATS and image.mode in ("LA", "RGBA")
            rgb = decode_mask_pixels(image, path) if has_alpha else np.asarray(image.convert("RGB"))
            is_foreground = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) >= threshold
            return is_foreground.view(np.uint8) * np.uint8(255), {}
        pixels = decode_mask_pixels(image, path, remedy=SOFT_EDGES_REMEDY)
        if image.mode == "1":
            return pixels.astype(np.uint8), {0: 0, 1: 255}
        if image.mode not in ("P", "PA"):
            return pixels, {}
        channels = image.getpalette() or []
        colors = zip(channels[0::3], channels[1::3], channels[2::3], strict=False)
        return pixels[..., 0] if image.mode == "PA" else pixels, dict(enumerate(map(to_mask_value, colors)))


def _create_soft_edges_error(path: Path, values: list[MaskValue]) -> DataError:
    message = f"{path}: contains the values {format_mask_values(values)}, which look like soft edges."
    return DataError(f"{message} {SOFT_EDGES_REMEDY}", "soft-edges")
