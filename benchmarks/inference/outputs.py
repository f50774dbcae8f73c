"""The output files of `densebench predict`. No existing file is overwritten."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.runs.schema import read_json, write_json
from benchmarks.utils.files import write_atomically
from datamodules.contract import IGNORE_INDEX, DatasetInfo, InputError, format_list
from datamodules.custom.layout import PREDICTIONS_FILE_NAME
from datamodules.io.label_maps import write_labels
from datamodules.io.object_masks import PALETTE
from lightning_modules.tasks.colors import (
    BLACK,
    OBJECT_COLORS,
    blend_images,
    build_display_palette,
    colorize_depth,
    overlay_labels,
)

from .inputs import InputSource

MAX_MILLIMETERS = 0xFFFF


class PredictionWriter:
    """Writes the predictions of `tasks` as masks or depth maps, and as overlays on the input image."""

    def __init__(self, output_directory: Path, info: DatasetInfo, tasks: Sequence[str]) -> None:
        self.directory, self.info, self.tasks = output_directory, info, tasks
        self.uses_millimeters = 1000 * (info.depth_cap or 0) <= MAX_MILLIMETERS
        self.palette = [BLACK] * (IGNORE_INDEX + 1) if info.classes else list(PALETTE)
        self.overlay_colors = list(OBJECT_COLORS)
        if info.classes:
            colors = zip(info.class_ids, info.colours, build_display_palette(info.colours), strict=False)
            for class_id, color, overlay_color in colors:
                self.palette[class_id] = color
                self.overlay_colors[class_id] = overlay_color

    def prepare_directory(self, sources: Sequence[InputSource]) -> None:
        """Write the class legend. Raise `InputError` if an output of `sources` or another legend exists."""
        paths = (
            directory / (source.name if source.is_video else source.name + suffix)
            for source in sources
            for task in self.tasks
            for directory, suffix in self._list_locations(task)
        )
        if existing := [path for path in paths if path.exists() or path.is_symlink()]:
            raise InputError(f"{format_list(existing, 3)}: would be overwritten. Choose another --out.")
        names = self.info.classes if "segmentation" in self.tasks else ()
        classes = zip(self.info.class_ids, names, self.info.colours, strict=False)
        legend = [{"id": class_id, "name": name, "colour": list(color)} for class_id, name, color in classes]
        legend_path = self.directory / PREDICTIONS_FILE_NAME
        if not legend_path.exists():
            write_json(legend_path, {"classes": legend})
        elif read_json(legend_path).get("classes") != legend:
            raise InputError(f"{legend_path}: lists other classes than the model's. Choose another --out.")

    def write_prediction(self, name: str, image: np.ndarray, predictions: Mapping[str, np.ndarray]) -> None:
        """Write each task's (H, W) map in `predictions`, and its overlay on the (H, W, 3) uint8 `image`."""
        for task, values in predictions.items():
            path, overlay_path = (parent / (name + suffix) for parent, suffix in self._list_locations(task))
            with write_atomically(path) as file:
                if task != "depth":
                    write_labels(file, values, self.palette)
                elif self.uses_millimeters:
                    file.write(cv2.imencode(".png", np.rint(1000 * values).astype(np.uint16))[1].data)
                else:
                    np.save(file, values)
            if task == "depth":
                overlay = blend_images(image, colorize_depth(values, self.info.depth_cap or 1))
            else:
                overlay = overlay_labels(image, values, self.overlay_colors)
            with write_atomically(overlay_path) as file:
                Image.fromarray(overlay).save(file, "JPEG", quality=90)

    def _list_locations(self, task: str) -> list[tuple[Path, str]]:
        """Return the directory and the suffix of the task's maps, and of its overlays."""
        if task != "depth":
            return [(self.directory / "masks", ".png"), (self.directory / "overlays", ".jpg")]
        suffix = ".png" if self.uses_millimeters else ".npy"
        return [(self.directory / "depth", suffix), (self.directory / "depth-overlays", ".jpg")]
