"""The contact sheet of `data check`: images of each split beside their decoded ground truth."""

import cv2
import numpy as np
from PIL import Image

from datamodules.contract import IGNORE_INDEX, DatasetInfo
from datamodules.validation.sample_summary import SampleSummary
from datamodules.validation.validator import DatasetValidator
from lightning_modules.tasks import colors

from .grid import draw_grid

PANEL_WIDTH = 240
PANEL_HEIGHT = 180
COLUMN_COUNT = 6
TARGET_FIELDS = ("label", "objects", "depth_truth")


def draw_contact_sheet(validator: DatasetValidator) -> Image.Image | None:
    """Return a grid of the valid samples whose previews `validator` kept, or None if there are none."""
    info = validator.dataset.info
    fields = [field for field in TARGET_FIELDS if field in info.fields]
    samples = [s for s in validator.samples if not s.errors and s.previews.keys() >= {"image", *fields}]
    panels = [panel for sample in samples for panel in _draw_panels(info, fields, sample)]
    palette = colors.build_display_palette(info.colours)
    legend = dict(zip(info.classes, palette, strict=False))
    if validator.get_pixel_counts()[:, IGNORE_INDEX].any():
        legend["ignored"] = palette[IGNORE_INDEX]
    if "depth_truth" in fields and info.depth_cap:
        legend |= colors.build_depth_legend(info.depth_cap)
    return draw_grid(panels, legend, (PANEL_WIDTH, PANEL_HEIGHT), COLUMN_COUNT) if panels else None


def _draw_panels(info: DatasetInfo, fields: list[str], sample: SampleSummary) -> list[tuple[str, np.ndarray]]:
    """Return (caption, panel) for the image and for each of `fields`, at the image's aspect ratio."""
    height, width = sample.summaries["image"].shape
    scale = min((PANEL_WIDTH - 4) / width, PANEL_HEIGHT / height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    margins = 0, PANEL_HEIGHT - size[1], 0, PANEL_WIDTH - size[0]
    panels = []
    for field in ("image", *fields):
        pixels = sample.previews[field]
        if field == "depth_truth":
            pixels = colors.colorize_depth(pixels, info.depth_cap or 1)
        elif field != "image":
            palette = colors.build_display_palette(info.colours) if field == "label" else colors.OBJECT_COLORS
            pixels = colors.overlay_labels(sample.previews["image"], pixels, palette)
        resized = cv2.resize(pixels, size)
        panel = cv2.copyMakeBorder(resized, *margins, cv2.BORDER_CONSTANT, value=colors.WHITE)
        panels.append((f"{sample.split}: {sample.name}" if field == "image" else "", panel))
    return panels
