"""Draws titled images in a grid, above a legend."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.utils.console import escape_control_characters
from datamodules.contract import Color

LINE_HEIGHT = 22


def draw_grid(
    panels: Sequence[tuple[str, np.ndarray]],
    legend: Mapping[str, Color],
    size: tuple[int, int],
    column_count: int,
) -> Image.Image:
    """Draw `panels` of (title, uint8 RGB image), each scaled to fit `size` = (width, height) in pixels."""
    width, height = size
    font = ImageFont.load_default(14)
    legend_items = []
    x, y = 4, math.ceil(len(panels) / column_count) * (LINE_HEIGHT + height) + 4
    for name, color in legend.items():
        label = _sanitize_text(name)
        item_width = 30 + round(font.getlength(label))
        if x + item_width > width * column_count:
            x, y = 4, y + LINE_HEIGHT
        legend_items.append((x, y, label, color))
        x += item_width
    canvas = Image.new("RGB", (width * column_count, y + LINE_HEIGHT), "white")
    draw = ImageDraw.Draw(canvas)
    for index, (title, pixels) in enumerate(panels):
        left, top = index % column_count * width, index // column_count * (LINE_HEIGHT + height)
        scale = min(width / pixels.shape[1], (height + 0.5) / pixels.shape[0])
        fitted = max(1, round(scale * pixels.shape[1])), max(1, min(height, round(scale * pixels.shape[0])))
        canvas.paste(Image.fromarray(pixels).resize(fitted), (left, top + LINE_HEIGHT))
        if title:  # first erase the overflow of the previous title
            draw.rectangle((left, top, canvas.width, top + LINE_HEIGHT - 1), "white")
            draw.text((left + 4, top + 3), _sanitize_text(title), "black", font)
    for x, y, label, color in legend_items:
        draw.rectangle((x, y + 2, x + 13, y + 15), color, "gray")
        draw.text((x + 18, y), label, "black", font)
    return canvas


def _sanitize_text(text: str) -> str:
    return escape_control_characters(text).encode(errors="replace").decode()[:200]
