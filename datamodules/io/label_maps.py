"""Reading label maps in any encoding, and writing them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Self

import cv2
import numpy as np
from PIL import Image

from datamodules.contract import IGNORE_INDEX, Color, format_list, run_length_encode
from datamodules.errors import DataError

from .images import open_image, read_array
from .matlab import MatlabSlice
from .memoization import memoize_decoder

LOSSLESS_FORMATS = {"PNG", "BMP", "TIFF", "GIF", "PPM"}
UNKNOWN_CLASS = -1


def has_palette(path: Path) -> bool:
    """Return whether the image at `path` stores palette indices."""
    with open_image(path) as image:
        return image.mode in ("P", "PA")


def write_labels(file: Path | IO[bytes], ids: np.ndarray, palette: Sequence[Color] = ()) -> None:
    """Write (H, W) uint8 `ids` to `file` as a PNG, which is grayscale unless there is a `palette`."""
    image = Image.fromarray(ids)
    if palette:
        image.putpalette(bytes(channel for color in palette for channel in color))
    image.save(file, format="PNG")


class LabelEncoding:
    """How masks encode classes: `ids` and `colors` map stored values to 0..C-1 or IGNORE_INDEX."""

    def __init__(self, ids: Mapping[int, int], colors: Mapping[Color, int] | None = None) -> None:
        self.ids = dict(ids)
        self.colors = dict(colors or {})
        self._table = np.full(1 << 16, UNKNOWN_CLASS, np.int16)
        self._table[list(ids)] = list(ids.values())

    def __reduce__(self) -> tuple[object, ...]:
        """Omit the lookup table, because `memoize_decoder` pickles the encoding for every mask."""
        return type(self), (self.ids, self.colors)

    @classmethod
    def from_colors(cls, colors: Sequence[Color]) -> Self:
        """Create the encoding of masks that store class indices, or `colors` with black as ignored."""
        ids = {index: index for index in [*range(len(colors)), IGNORE_INDEX]}
        return cls(ids, {(0, 0, 0): IGNORE_INDEX} | {color: index for index, color in enumerate(colors)})

    @memoize_decoder
    def read_classes(self, source: Path | MatlabSlice) -> np.ndarray:
        """Return the mask at `source` as (H, W) uint8 classes."""
        stored = source.read_array() if isinstance(source, MatlabSlice) else self.read_stored_ids(source)
        return self.map_to_classes(stored, source)

    def read_stored_ids(self, path: Path) -> np.ndarray:
        """Return the (H, W) ids that `path` stores. A palette image gives its indices, never its colors."""
        if path.suffix.lower() == ".npy":
            return read_array(path)
        with open_image(path) as image:
            pixels = decode_mask_pixels(image, path)
            if image.mode == "1":
                return pixels.astype(np.uint8)
            if image.mode == "PA":
                return np.ascontiguousarray(pixels[..., 0])
        if pixels.ndim == 2:
            return pixels
        red, green, blue = cv2.split(pixels)
        if np.array_equal(red, green) and np.array_equal(red, blue):
            return red
        classes, unknown_colors = self._map_colors(pixels)
        if unknown_colors:
            cause = "that the dataset does not list" if self.colors else "and no dataset maps them to classes"
            raise DataError(
                f"{path}: contains colors {cause}: {format_list(unknown_colors)}.", "unknown-color"
            )
        id_by_class = np.zeros(IGNORE_INDEX + 1, np.min_scalar_type(max(self.ids)))
        id_by_class[list(self.ids.values())] = list(self.ids)
        return id_by_class[classes]

    def read_color_mask(self, path: Path) -> tuple[np.ndarray, dict[Color, int]]:
        """Return the (H, W) classes of `path` by color in any mode, and each unknown color's pixel count."""
        with open_image(path) as image:
            return self._map_colors(decode_mask_pixels(image, path, mode="RGB"))

    def has_all_ids(self, stored: np.ndarray) -> bool:
        """Return whether this encoding defines every value of `stored`."""
        return bool(np.isin(stored, list(self.ids)).all())

    def map_to_classes(self, stored: np.ndarray, source: object) -> np.ndarray:
        """Map (H, W) `stored` ids to uint8 classes. An unknown id is an error that names `source`."""
        if stored.dtype.kind == "f" and 0 <= stored.min() <= stored.max() <= IGNORE_INDEX:  # MATLAB's ids
            as_uint8 = stored.astype(np.uint8)
            stored = as_uint8 if np.array_equal(as_uint8, stored) else stored
        if stored.dtype == np.uint8:
            classes = cv2.LUT(stored, self._table[:256]).reshape(stored.shape)
        elif stored.dtype == np.uint16:
            classes = self._table.take(stored)
        else:
            is_index = (stored >= 0) & (stored < len(self._table)) & (stored == stored.round())
            indices = np.where(is_index, stored, 0).astype(np.intp)
            classes = np.where(is_index, self._table[indices], UNKNOWN_CLASS)
        if classes.min() == UNKNOWN_CLASS:
            unknown_ids = format_list(np.unique(stored[classes == UNKNOWN_CLASS]), 8)
            raise DataError(
                f"{source}: contains the values {unknown_ids}, but the ids are {_format_ranges(self.ids)}. "
                "Was it resized with interpolation, or labeled with other classes?",
                "unknown-id",
            )
        return classes.astype(np.uint8)

    def _map_colors(self, pixels: np.ndarray) -> tuple[np.ndarray, dict[Color, int]]:
        """Look up each run of equal color once, which makes this several times faster than decoding."""
        run_values, run_lengths = run_length_encode(pack_colors(pixels))
        packed_colors, color_indices = np.unique(run_values, return_inverse=True)
        colors = list(map(unpack_color, packed_colors.tolist()))
        classes = np.array([self.colors.get(color, IGNORE_INDEX) for color in colors], np.uint8)
        pixel_counts = zip(colors, np.bincount(color_indices, run_lengths), strict=True)
        unknown_colors = {color: int(count) for color, count in pixel_counts if color not in self.colors}
        return np.repeat(classes[color_indices], run_lengths).reshape(pixels.shape[:2]), unknown_colors


def pack_colors(rgb: np.ndarray) -> np.ndarray:
    """Pack (H, W, 3) uint8 `rgb` into (H, W) uint32."""
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA).view("<u4")[..., 0]


def unpack_color(packed: int) -> Color:
    """Return the color of one element of `pack_colors`."""
    return packed & 255, packed >> 8 & 255, packed >> 16 & 255


def decode_mask_pixels(
    image: Image.Image, path: Path, mode: str | None = None, remedy: str = "Export it again as PNG."
) -> np.ndarray:
    """Return (H, W) ids or (H, W, 3) colors, in the Pillow `mode` if set. A lossy file fails with `remedy`.

    Transparent pixels become black. If every pixel is black, the alpha channel is the mask.
    """
    if image.format not in LOSSLESS_FORMATS:
        values = format_list(np.unique(np.asarray(image)), 8)
        cause = f"a mask saved as {image.format}, which blends ids (it contains {values})"
        raise DataError(f"{path}: {cause}. {remedy}", "lossy-mask")
    if image.mode not in ("LA", "RGBA"):
        mode = mode or ("RGB" if image.mode in ("CMYK", "YCbCr") else image.mode)
        return np.asarray(image if mode == image.mode else image.convert(mode))
    rgb, alpha = np.asarray(image.convert("RGB")), np.asarray(image.getchannel("A"))
    if alpha.min() == alpha.max() and (alpha.max() or (rgb != rgb[0, 0]).any()):
        return rgb
    return rgb * (alpha > 0)[..., None] if rgb.any() else cv2.merge([alpha] * 3)


def _format_ranges(ids: Mapping[int, int]) -> str:
    """Format the keys of `ids` as `0-18, 255`."""
    starts = sorted(value for value in ids if value - 1 not in ids)
    ends = sorted(value for value in ids if value + 1 not in ids)
    ranges = zip(starts, ends, strict=True)
    return ", ".join(str(start) if start == end else f"{start}-{end}" for start, end in ranges)
