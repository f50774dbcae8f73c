"""Color maps for classes, object ids and depth. Images are (H, W, 3) uint8 RGB. No torch is imported."""

from collections.abc import Sequence
from colorsys import hsv_to_rgb
from typing import Any

import cv2
import numpy as np

from datamodules.contract import IGNORE_INDEX, Color

BLACK, WHITE = (0, 0, 0), (255, 255, 255)
UNKNOWN_DEPTH_COLOR = (200, 200, 200)
_HUES: list[Any] = [
    tuple(round(255 * x) for x in hsv_to_rgb(0.618 * n % 1, 0.9, 1)) for n in range(IGNORE_INDEX - 1)
]
OBJECT_COLORS: list[Color] = [BLACK, *_HUES, WHITE]
"""By object id: saturated hues, far apart for consecutive ids. IGNORE_INDEX is white."""
TURBO_COLORMAP = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[None], cv2.COLORMAP_TURBO)[0, :, ::-1]


def build_display_palette(colors: Sequence[Color]) -> list[Color]:
    """Extend `colors` to 256 labels with a distinct ignore color. Grays alone would not show on an image."""
    is_grayscale = all(len(set(color)) == 1 for color in colors)
    palette = OBJECT_COLORS[: len(colors)] if is_grayscale else list(colors)
    return palette + [WHITE if BLACK in palette else BLACK] * (IGNORE_INDEX + 1 - len(palette))


def overlay_labels(image: np.ndarray, labels: np.ndarray, palette: Sequence[Color]) -> np.ndarray:
    """Blend `image` with `labels` (H, W) uint8 in the 256 colors of `palette`. Black only dims the image."""
    return blend_images(image, cv2.LUT(cv2.merge([labels] * 3), np.array([palette], np.uint8)))


def blend_images(image: np.ndarray, overlay: np.ndarray) -> np.ndarray:
    """Return the mean of `image` and `overlay`."""
    return cv2.addWeighted(image, 0.5, overlay.reshape(image.shape), 0.5, 0)


def apply_depth_colormap(depth: np.ndarray, cap: float) -> np.ndarray:
    """Map `depth` in meters to RGB on a fixed scale from 0 to `cap`, so that all images are comparable."""
    return TURBO_COLORMAP[np.rint(255 / cap * depth.clip(0, cap)).astype(np.uint8)]


def colorize_depth(depth: np.ndarray, cap: float) -> np.ndarray:
    """Apply the colormap to `depth` (H, W) in meters. NaN and values up to 0 become UNKNOWN_DEPTH_COLOR."""
    colorized = apply_depth_colormap(np.nan_to_num(depth), cap)
    colorized[~(depth > 0)] = UNKNOWN_DEPTH_COLOR
    return colorized


def build_depth_legend(cap: float) -> dict[str, Color]:
    """Return the colors of evenly spaced depths from 0 to `cap` meters, by label."""
    depths = np.linspace(0, cap, round(cap) + 1 if 4 <= cap <= 12 else 11)
    colors = apply_depth_colormap(depths, cap).tolist()
    legend = {f"{depth:.3g} m": tuple(color) for depth, color in zip(depths, colors, strict=True)}
    return legend | {"unknown or not evaluated": UNKNOWN_DEPTH_COLOR}
