"""A result's tables, sample images and sample videos as W&B media."""

import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import wandb
from PIL import Image, ImageOps

from benchmarks.runs.result import Result
from benchmarks.utils.formatting import parse_breakdown_name
from benchmarks.visualization.images import SampleImage
from benchmarks.visualization.videos import SampleVideo
from datamodules.contract import IGNORE_INDEX
from lightning_modules.metrics.spec import MetricSpec
from lightning_modules.tasks.segmentation import Segmentation

from .keys import get_defined_breakdowns, get_media_key, list_primary_specs

LETTERBOX_SIZE = (800, 600)
"""(W, H)"""


def build_tables(result: Result) -> dict[str, wandb.Table]:
    """Return a table for each breakdown of `result`, under the key `METRIC_by_GROUPING`."""
    tables = {}
    for name, values in get_defined_breakdowns(result).items():
        metric, grouping = parse_breakdown_name(name)
        rows = [list(row) for row in values.items()]
        tables[f"{metric}_by_{grouping}"] = wandb.Table([grouping, metric], data=rows)
    return tables


def convert_to_media(
    samples: Sequence[SampleImage | SampleVideo], specs: Sequence[MetricSpec] = ()
) -> dict[str, list[Any]]:
    """Return `samples` by media key. `specs` are those of their result."""
    media: dict[str, list[Any]] = defaultdict(list)
    # W&B displays a list of images incorrectly if their sizes differ.
    has_mixed_sizes = len({x.image.shape for x in samples if isinstance(x, SampleImage)}) > 1
    for sample in samples:
        if isinstance(sample, SampleVideo):
            video = wandb.Video(io.BytesIO(sample.gif), sample.id, format="gif")
            media[_find_media_key(".gif", specs)].append(video)
        else:
            image = _convert_image(_letterbox_sample(sample) if has_mixed_sizes else sample)
            media[_find_media_key(f"_{sample.task.name}.png", specs)].append(image)
    return dict(media)


def find_saved_media(result: Result) -> dict[str, list[Path]]:
    """Return the rendered images and videos in the directory of `result`, by media key."""
    paths: dict[str, list[Path]] = defaultdict(list)
    for path in sorted((result.directory / "pictures").glob("[!.]*")):
        if path.suffix in (".gif", ".png"):
            paths[_find_media_key(path.name, result.metric_specs)].append(path)
    return dict(paths)


def load_saved_media(result: Result) -> dict[str, list[Any]]:
    """Load the rendered images and videos of a `result` whose masks are no longer in memory."""
    return {key: list(map(_load_media_file, paths)) for key, paths in find_saved_media(result).items()}


def _load_media_file(path: Path) -> wandb.Video | wandb.Image:
    if path.suffix == ".gif":
        return wandb.Video(str(path), path.stem, format="gif")
    return wandb.Image(path, caption=path.stem)


def _find_media_key(file_name: str, specs: Sequence[MetricSpec]) -> str:
    """Return the media key of `ID.gif` or `ID_TASK.png`. A task without a primary metric gets a default."""
    for spec in list_primary_specs(specs):
        if file_name.endswith(".gif" if spec.item_name == "video" else f"_{spec.task_name}.png"):
            return get_media_key(spec)
    return f"{file_name.removesuffix('.png').rpartition('_')[2]}_pictures"


def _letterbox_sample(sample: SampleImage) -> SampleImage:
    def letterbox_array(pixels: np.ndarray, fill_value: int = 0) -> np.ndarray:
        method = Image.Resampling.BILINEAR if pixels.ndim == 3 else Image.Resampling.NEAREST
        return np.asarray(ImageOps.pad(Image.fromarray(pixels), LETTERBOX_SIZE, method, fill_value))

    maps = {k: letterbox_array(x, IGNORE_INDEX if x.dtype == np.uint8 else 0) for k, x in sample.maps.items()}
    heat_maps = {name: letterbox_array(x) for name, x in sample.heat_maps.items()}
    return replace(sample, image=letterbox_array(sample.image), maps=maps, heat_maps=heat_maps)


def _convert_image(sample: SampleImage) -> wandb.Image:
    """Class maps become W&B masks, which a viewer can toggle per class."""
    if not isinstance(sample.task, Segmentation):
        return wandb.Image(sample.render_image(), caption=sample.id)
    labels = dict(enumerate(sample.task.data.classes)) | {IGNORE_INDEX: "void"}
    masks = {name: {"mask_data": ids, "class_labels": labels} for name, ids in sample.maps.items()}
    return wandb.Image(sample.image, masks=masks, caption=sample.id)
