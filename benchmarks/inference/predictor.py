"""The Python API for predicting with a trained run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.utils.hardware import Hardware
from datamodules.contract import IGNORE_INDEX, InputError, find_nonzero_ids
from datamodules.custom.depth import read_stored_depth
from datamodules.datasets.base import check_same_size
from datamodules.io.depth_maps import convert_to_meters, validate_depth
from datamodules.io.images import convert_to_rgb_array, read_image
from datamodules.io.object_masks import index_frames
from lightning_modules.base.video import VideoModule

from .initial_masks import read_initial_mask
from .model_loading import load_model, locate_run
from .optimize import optimize_for_inference
from .video_reader import read_frames

ImageLike = Path | str | np.ndarray | Image.Image


class Predictor:
    """The model of the directory `run`, on the fastest device, with the settings of its evaluation.

    `trust_code` allows the run's Python files to execute, even if you have never passed them to densebench.
    `use_cpu` leaves any GPU untouched. `classes` maps each class id to its name.
    """

    def __init__(self, run: Path | str, trust_code: bool = False, use_cpu: bool = False) -> None:
        path = Path(run).expanduser()
        self.model = load_model(path, trust_code)
        self.hardware = Hardware.detect(use_cpu)
        precision = locate_run(path).read_record().config.get("precision")
        if precision in self.hardware.supported_precisions:
            self.hardware = self.hardware.apply_precision(precision)
        optimize_for_inference(self.model)
        self.model.to(self.hardware.accelerator)
        self.info = self.model.data
        self.classes = dict(zip(self.info.class_ids, self.info.classes, strict=True))
        self.requires_depth = "depth" in self.model.requirements.inputs
        self.is_video_model = isinstance(self.model, VideoModule)
        evaluated_tasks = self.model.requirements.select_evaluated_tasks(self.model.scoring_views)
        self.tasks = [task.name for task in evaluated_tasks if not task.prefix]

    def __call__(self, image: ImageLike, depth: ImageLike | None = None) -> dict[str, np.ndarray]:
        """Return `segmentation` (H, W) uint8 ids and `depth` (H, W) float32 meters, if the model has them.

        `image` is a file, a Pillow image or (H, W, 3) uint8 RGB. `depth` is a file or (H, W) float meters.
        """
        return self.predict_batch([self.read_inputs(image, depth)])[0]

    def read_inputs(
        self, image: ImageLike, depth: ImageLike | None = None, units_per_meter: float | None = None
    ) -> dict[str, np.ndarray]:
        """Read and validate one sample for `predict_batch`. `units_per_meter` is the scale of `depth`."""
        if self.is_video_model:
            raise InputError("This is a video model: call track(video, masks).")
        if self.requires_depth != (depth is not None):
            raise InputError(f"This model {'requires' if self.requires_depth else 'takes no'} depth.")
        inputs = {"image": _load_image(image)}
        if depth is not None:
            inputs["depth"] = self._load_depth(depth, units_per_meter).clip(max=self.info.depth_cap or np.inf)
            check_same_size(
                _get_name(image, "the image"), inputs["image"], _get_name(depth, "its depth"), inputs["depth"]
            )
        return inputs

    def predict_batch(self, samples: Sequence[Mapping[str, np.ndarray]]) -> list[dict[str, np.ndarray]]:
        """Return the (H, W) predictions by task for each of `samples`, which must have one size."""
        batch = {
            name: torch.from_numpy(np.stack([sample[name] for sample in samples])).to(self.model.device)
            for name in samples[0]
        }
        with self.hardware.autocast():
            predictions = self.model.predict(batch | {"image": batch["image"].movedim(-1, 1)})
        tasks = (task for task in self.model.active_tasks if task.name in self.tasks)
        arrays = {task.name: task.to_dataset_encoding(predictions[task.name]).cpu().numpy() for task in tasks}
        return [{name: array[index] for name, array in arrays.items()} for index in range(len(samples))]

    def track(
        self, video: Path | str | Iterable[ImageLike], masks: ImageLike | Mapping[int, ImageLike]
    ) -> Iterator[np.ndarray]:
        """Yield (H, W) uint8 object ids for each frame of `video`: a file, a directory or the frames.

        `masks` is the mask of frame 0, or maps the indices of the frames where objects appear to their masks.
        """
        if not isinstance(self.model, VideoModule):
            raise InputError("This is an image model: call it with one image, instead of track().")
        if isinstance(video, Path | str):
            video = index_frames(Path(video)).values() if Path(video).is_dir() else read_frames(Path(video))
        masks_by_frame = masks if isinstance(masks, Mapping) else {0: masks}
        initial_masks = {index: torch.tensor(_load_mask(mask)) for index, mask in masks_by_frame.items()}
        frames = (torch.tensor(_load_image(frame)).movedim(-1, 0) for frame in video)
        predictions = self.model.track(frames, initial_masks)
        while True:
            with self.hardware.autocast():  # must not stay enabled in the caller between frames
                ids = next(predictions, None)
            if ids is None:
                return
            yield ids.cpu().numpy()

    def _load_depth(self, depth: ImageLike, units_per_meter: float | None) -> np.ndarray:
        """By default floats are meters, and integers have the training data's unit, else millimeters."""
        is_file = isinstance(depth, Path | str)
        values = read_stored_depth(Path(str(depth))) if is_file else np.asarray(depth)
        if not is_file and (values.dtype.kind != "f" or values.ndim != 2):
            raise InputError(f"depth must be (H, W) floats in meters, not {values.shape} {values.dtype}.")
        if not units_per_meter and values.dtype.kind != "f":
            units_per_meter = 1000 if self.info.units_per_metre in (None, 1) else self.info.units_per_metre
        return validate_depth(convert_to_meters(values, units_per_meter or 1), _get_name(depth, "depth"))


def _load_image(image: ImageLike) -> np.ndarray:
    if isinstance(image, Path | str):
        return read_image(Path(image))
    pixels = convert_to_rgb_array(image) if isinstance(image, Image.Image) else np.ascontiguousarray(image)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise InputError(f"image must be (H, W, 3) uint8 RGB, not {pixels.shape} {pixels.dtype}.")
    return pixels


def _load_mask(mask: ImageLike) -> np.ndarray:
    if isinstance(mask, Path | str):
        return read_initial_mask(Path(mask))
    ids = np.ascontiguousarray(mask)
    if ids.ndim != 2:
        raise InputError(f"A mask must be (H, W) ids, not {ids.shape}.")
    is_binary = ids.dtype == bool or find_nonzero_ids(ids.astype(np.uint8)) == [IGNORE_INDEX]
    return (ids != 0).astype(np.uint8) if is_binary else ids


def _get_name(source: ImageLike, default: str) -> object:
    return source if isinstance(source, Path | str) else default
