"""Decoding images and arrays, with EXIF orientation applied and size limits enforced."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from PIL.Image import Resampling, Transpose

from datamodules.contract import InputError
from datamodules.errors import DataError

from .memoization import memoize_decoder

HIGH_BIT_DEPTH_MODES = ("I", "F")
"""The prefixes of Pillow's modes with more than 8 bits per value."""
MAX_PIXEL_COUNT = 250_000_000
"""Per image. Phone cameras reach 200 million."""
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(MAX_PIXEL_COUNT, Image.MAX_IMAGE_PIXELS)
ALLOWED_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "GIF", "PPM", "WEBP", "AVIF")
"""Pillow detects the format from the content, and would otherwise pass PostScript to an interpreter."""
EXIF_INFO_KEYS = {"exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif"}
ORIENTATION_TRANSPOSES: dict[object, Transpose] = {
    2: Transpose.FLIP_LEFT_RIGHT, 3: Transpose.ROTATE_180, 4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE, 6: Transpose.ROTATE_270, 7: Transpose.TRANSVERSE, 8: Transpose.ROTATE_90,
}  # fmt: skip


@contextmanager
def _open_header(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=ALLOWED_FORMATS) as image:
            check_pixel_count(path, image.size)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise _create_size_error(path) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        message = f"{path}: cannot be read as an image ({error})."
        if path.suffix.lower() in (".heic", ".heif"):
            raise DataError(f"{message} Export it as JPEG.", "unsupported-format") from error
        raise DataError(f"{message} Restore the file, or remove its sample.", "unreadable-file") from error


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Yield the decoded image at `path` with its EXIF orientation applied, for images and masks alike."""
    with _open_header(path) as image:
        yield _load_single_page(image, path)


def _load_single_page(image: Image.Image, path: Path) -> Image.Image:
    if image.format in ("TIFF", "GIF") and getattr(image, "is_animated", False):
        image.seek(1)
        second_size = image.size
        image.seek(0)
        if image.size == second_size:  # a page of another size is a preview
            raise DataError(f"{path}: contains several images. Save each in its own file.", "multiple-pages")
    return _apply_orientation(image)


def _apply_orientation(image: Image.Image) -> Image.Image:
    """Unlike `ImageOps.exif_transpose`, keep `format`, and parse EXIF only if the image has any."""
    image.load()
    transpose = ORIENTATION_TRANSPOSES.get(_get_orientation(image))
    if transpose is None:
        return image
    oriented = image.transpose(transpose)
    oriented.format = image.format
    return oriented


def check_pixel_count(source: object, size: Sequence[int]) -> None:
    """Raise an error that names `source` if `size` exceeds MAX_PIXEL_COUNT."""
    if math.prod(size) > MAX_PIXEL_COUNT:
        raise _create_size_error(source)


def _create_size_error(source: object) -> DataError:
    return DataError(f"{source}: has more than {MAX_PIXEL_COUNT:,} pixels. Resize or tile it.", "too-large")


def read_shape(path: Path) -> tuple[int, int]:
    """Return the height and width of `path` after EXIF orientation, reading only its header."""
    with _open_header(path) as image:
        return _get_oriented_shape(image)


def _get_oriented_shape(image: Image.Image) -> tuple[int, int]:
    is_transposed = image.format != "TIFF" and _get_orientation(image) in (5, 6, 7, 8)  # Pillow orients TIFFs
    return image.size if is_transposed else (image.height, image.width)


def _get_orientation(image: Image.Image) -> object:
    if EXIF_INFO_KEYS.isdisjoint(image.info):
        return None
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # PNG's override would decode the pixels


@memoize_decoder
def read_image(path: Path) -> np.ndarray:
    """Return the image at `path` as (H, W, 3) uint8 RGB."""
    with open_image(path) as image:
        return _decode_rgb(image, path)


def convert_to_rgb_array(image: Image.Image) -> np.ndarray:
    """Return the Pillow `image` as (H, W, 3) uint8 RGB, with its EXIF orientation applied."""
    return _decode_rgb(_apply_orientation(image), "The image")


def read_thumbnail(path: Path, side: int) -> tuple[tuple[int, ...], np.ndarray]:
    """Return the height and width of `path`, and its pixels resized to (`side`, `side`, 3) uint8."""
    with _open_header(path) as image:
        shape = _get_oriented_shape(image)
        if draft := image.draft("RGB", (2 * side, 2 * side)):  # a JPEG decodes faster at a reduced size
            _, image_box = draft  # the reduced size is rounded up, so it can exceed the image
            thumbnail = image.resize((side, side), Resampling.BILINEAR, image_box, reducing_gap=2)
            return shape, _decode_rgb(_apply_orientation(thumbnail), path)
        oriented = _load_single_page(image, path)
        rgb = oriented if oriented.mode == "RGB" else Image.fromarray(_decode_rgb(oriented, path))
        return oriented.size[::-1], np.asarray(rgb.resize((side, side), Resampling.BILINEAR, reducing_gap=2))


def _decode_rgb(image: Image.Image, source: object) -> np.ndarray:
    if image.mode.startswith(HIGH_BIT_DEPTH_MODES):  # Pillow's conversion would clip these, not scale them
        if not (image.mode.startswith("I;16") or image.format == "PPM"):
            raise DataError(f"{source}: has 32 bits per value, in no known range. Use 8 or 16.", "bit-depth")
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if isinstance(image.info.get("transparency"), bytes):  # converting directly to RGB would warn
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def is_8_bit_image(path: Path) -> bool:
    """Return whether the image at `path` has at most 8 bits per value."""
    with open_image(path) as image:
        return not image.mode.startswith(HIGH_BIT_DEPTH_MODES)


def read_array(path: Path) -> np.ndarray:
    """Return a numeric (H, W) array from a `.npy` file, dropping other axes of length 1. Never unpickles."""
    try:
        array = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"{path}: cannot be read as a NumPy array ({error}).", "unreadable-file") from error
    if isinstance(array, np.ndarray) and array.size and array.dtype.kind in "uif":
        array = array if array.ndim == 2 else array.squeeze()
        if array.ndim == 2:
            check_pixel_count(path, array.shape)
            return np.array(array, order="C")
    raise DataError(f"{path}: is not a numeric array of shape (height, width).", "array-shape")
