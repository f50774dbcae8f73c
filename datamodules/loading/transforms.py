"""Training augmentation. The crop window is sampled first, and only its pixels are resampled."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import cv2
import numpy as np

from datamodules.contract import FIELD_SPECS, Color, FieldSpec, InputError

MAX_JITTER_STRENGTHS = (1, 1, 1, 0.5)


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Random scaling, cropping, color jitter, padding and horizontal flipping, in that order."""

    crop: tuple[int, int] = (256, 256)
    """Height and width. A smaller image is padded at the bottom and right."""
    scale: tuple[float, float] = (1.0, 1.0)
    """The minimum and maximum scale factor, sampled uniformly in steps of 0.1."""
    base_size: int | tuple[int, int] | None = None
    """The long side at scale 1, or the height and width. None keeps the image's size."""
    shrink_only: bool = False
    """An image whose long side is below `base_size` keeps its size, as in evaluation."""
    flip: bool = True
    colour_jitter: float | tuple[float, float, float, float] = 0.0
    """The jitter of brightness, contrast, saturation and hue. One number x means (x, x, x, x / 10)."""
    pad_colour: Color = (0, 0, 0)

    def __post_init__(self) -> None:
        if min(self.crop) < 1 or (self.base_size is not None and np.min(self.base_size) < 1):
            raise InputError(f"crop and base_size must be positive, not {self.crop} and {self.base_size}.")
        if not 0 < self.scale[0] <= self.scale[1] <= 100:
            raise InputError(f"scale must be [minimum, maximum], above 0 and up to 100, not {self.scale}.")
        strength_limits = zip(self._jitter_strengths, MAX_JITTER_STRENGTHS, strict=True)
        if not all(0 <= strength <= limit for strength, limit in strength_limits):
            raise InputError(f"colour_jitter must be between 0 and 1 (hue 0.5), not {self.colour_jitter}.")
        if not 0 <= min(self.pad_colour) <= max(self.pad_colour) <= 255:
            raise InputError(f"pad_colour must be red, green and blue from 0 to 255, not {self.pad_colour}.")

    @property
    def _jitter_strengths(self) -> tuple[float, ...]:
        jitter = self.colour_jitter
        return (jitter, jitter, jitter, jitter / 10) if isinstance(jitter, int | float) else tuple(jitter)

    @property
    def is_deterministic_up_to_flip(self) -> bool:
        """Whether each image always yields the same uncropped sample, or its mirror image."""
        if self.base_size is None or any(self._jitter_strengths) or self.scale[0] != self.scale[1]:
            return False
        max_size = max(self.crop) if isinstance(self.base_size, int) else self.crop
        return bool(np.all(np.multiply(self.base_size, self.scale[0]).round() <= max_size))

    def compute_scaled_size(self, size: tuple[int, ...], scale: float) -> tuple[int, int]:
        """Return the height and width of an image of `size` (H, W) resized to `base_size` times `scale`."""
        base_size = self.base_size or max(size)
        if isinstance(base_size, int):
            long_side = min(base_size, max(size)) if self.shrink_only else base_size
            scale = round(long_side * scale) / max(size)
        else:
            size = base_size
        height, width = (max(1, round(side * scale)) for side in size)
        return height, width

    def import_dependencies(self) -> None:
        """Import what `augment_sample` imports lazily, so that forked workers inherit it."""
        if any(self._jitter_strengths):
            _create_color_jitter(*self._jitter_strengths)

    def augment_sample(
        self,
        fields: dict[str, np.ndarray],
        rng: np.random.Generator,
        specs: Mapping[str, FieldSpec] = FIELD_SPECS,
    ) -> dict[str, np.ndarray]:
        """Apply one random transform to all `fields`, (H, W) or (H, W, C), as their `specs` declare."""
        window = CropWindow.from_rng(self, fields["image"].shape[:2], rng)
        crops = {name: window.resample_crop(pixels, specs[name]) for name, pixels in fields.items()}
        if any(self._jitter_strengths):
            jitter = _create_color_jitter(*self._jitter_strengths)
            jitter.set_random_seed(int(rng.integers(1 << 32)))  # or all workers would jitter identically
            crops["image"] = jitter(image=crops["image"])["image"]
        return {
            name: window.pad_and_flip(pixels, specs[name], self.pad_colour if name == "image" else None)
            for name, pixels in crops.items()
        }


@dataclass(frozen=True)
class CropWindow:
    """A crop at `start` of an image that is virtually resized to `scaled_size`. Pairs are (rows, columns)."""

    scaled_size: tuple[int, int]
    start: tuple[int, int]
    crop_size: tuple[int, int]
    is_flipped: bool

    @classmethod
    def from_rng(cls, augmentation: Augmentation, size: tuple[int, ...], rng: np.random.Generator) -> Self:
        """Sample the scale, position and flip of `augmentation` for an image of `size` (H, W)."""
        min_scale, max_scale = augmentation.scale
        scale_count = max(2, round((max_scale - min_scale) * 10) + 1)
        scale = rng.choice(np.linspace(min_scale, max_scale, scale_count))
        scaled_size = augmentation.compute_scaled_size(size, scale)
        max_start = np.maximum(np.subtract(scaled_size, augmentation.crop), 0)
        top, left = rng.integers(max_start + 1).tolist()
        return cls(scaled_size, (top, left), augmentation.crop, augmentation.flip and rng.random() < 0.5)

    def resample_crop(self, pixels: np.ndarray, spec: FieldSpec) -> np.ndarray:
        """Return the part of the crop that `pixels` (H, W, ...) covers, by `spec.interpolation`."""
        step = np.divide(pixels.shape[:2], self.scaled_size)
        shape = np.minimum(self.crop_size, self.scaled_size)
        if spec.interpolation == "nearest":
            rows, columns = (
                ((self.start[axis] + np.arange(shape[axis]) + 0.5) * step[axis]).astype(int)
                for axis in (0, 1)
            )
            return pixels.take(rows, axis=0).take(columns, axis=1)
        top, left = (np.array(self.start) + 0.5) * step - 0.5
        to_source = np.array([[step[1], 0, left], [0, step[0], top]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, to_source, shape[::-1].tolist(), None, flags, cv2.BORDER_REPLICATE)

    def pad_and_flip(self, pixels: np.ndarray, spec: FieldSpec, color: Color | None = None) -> np.ndarray:
        """Pad the output of `resample_crop` with `color` or `spec.fill_value`, then flip if `is_flipped`."""
        if self.is_flipped:  # before padding, which must keep the fill value
            pixels = _flip_values(pixels, spec)
        bottom, right = self.crop_size[0] - pixels.shape[0], self.crop_size[1] - pixels.shape[1]
        if bottom or right:
            fill = color or (spec.fill_value,) * 4  # OpenCV repeats four equal values over any channel count
            pixels = cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=fill)
        if self.is_flipped:
            pixels = cv2.flip(pixels, 1)
        return np.atleast_3d(pixels) if spec.channel_count else pixels  # OpenCV drops a single channel's axis


def _flip_values(pixels: np.ndarray, spec: FieldSpec) -> np.ndarray:
    """Return `pixels` with the changes of sign and id that `spec` declares for a horizontal flip."""
    if not (spec.flip_negated_channels or spec.flip_swapped_ids):
        return pixels
    flipped = pixels.copy()
    for channel in spec.flip_negated_channels:
        np.atleast_3d(flipped)[..., channel] *= -1
    for first_id, second_id in spec.flip_swapped_ids:
        flipped[pixels == first_id] = second_id
        flipped[pixels == second_id] = first_id
    return flipped


@cache
def _create_color_jitter(brightness: float, contrast: float, saturation: float, hue: float) -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # importing it would run an online version check
    import albumentations

    jitter = albumentations.ColorJitter(brightness, contrast, saturation, hue, p=1)
    return albumentations.Compose([jitter], strict=True)
