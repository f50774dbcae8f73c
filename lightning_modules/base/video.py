"""The base class of video models: training on clips, and propagating masks frame by frame."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.contract import IGNORE_INDEX, DatasetInfo, InputError, Sample, format_list
from lightning_modules.metrics.jf import VideoAccumulator
from lightning_modules.metrics.jf_frame import compare_masks
from lightning_modules.ops.resize import resize_bilinear
from lightning_modules.tasks.video import VideoObjectSegmentation

from .module import BenchmarkModule
from .tta import Size, compute_evaluation_size, resize_inputs

ABSENT_OBJECT_LOGIT = -1e4
"""Pads the logits of a clip that has fewer objects than another in its batch."""
MAX_PENDING_FRAMES = 16
"""Predictions stay on the device until there are this many, since each transfer synchronizes with it."""


class VideoModule(BenchmarkModule):
    """Implement `forward`, `start` and `step`, which both training and evaluation call.

    `forward` maps normalized frames (N, 3, H, W) to features (N, C, h, w), or to a dict of such maps.
    `start` and `step` see one video: their features have N = 1, and `masks` are one-hot floats
    (objects, H, W), with the background as object 0. Ignored and padded pixels belong to no object.
    """

    inputs = ("image", "given")
    tasks = (VideoObjectSegmentation,)
    fixed_shapes = False

    def __init__(self, data: DatasetInfo) -> None:
        super().__init__(data)
        self._propagator = MaskPropagator(self)
        self._next_frame: tuple[int, int] | None = None
        self._pending_frames: list[tuple[str, Tensor, Tensor, Collection[int] | None]] = []
        """Each frame's name, ground truth, prediction and evaluated ids."""

    def start(self, features: Any, masks: Tensor, memory: Any) -> Any:
        """Return the memory after a frame with initial `masks`. `memory` is None at the first such frame."""
        raise NotImplementedError("A VideoModule needs start(features, masks, memory).")

    def step(self, features: Any, previous: Any, masks: Tensor, memory: Any) -> Tensor:
        """Return logits (objects, h, w). `previous` and `masks` are the last frame's; `memory` is mutable."""
        raise NotImplementedError("A VideoModule needs step(features, previous, masks, memory).")

    def track(self, frames: Iterable[Tensor], given: Mapping[int, Tensor]) -> Iterator[Tensor]:
        """Yield object ids (H, W) for `frames` (3, H, W) uint8. `given` has initial masks by frame index."""
        propagator = MaskPropagator(self)
        pending_masks = dict(given)
        for index, frame in enumerate(frames):
            mask = pending_masks.pop(index).to(self.device) if index in pending_masks else None
            try:
                yield propagator.process_frame(copy_to_device(frame, self.device), mask)
            except InputError as error:
                raise InputError(f"Frame {index}: {error}") from error
        if pending_masks:
            indices = format_list(pending_masks)
            raise InputError(f"The video has no frame {indices} for an initial mask. Indices start at 0.")

    @property
    def progress(self) -> float:
        """The completed fraction of the training steps."""
        return self.global_step / self.total_steps

    def run(self, batch: Sample, scoring_size: int | Size | None = None) -> dict[str, Tensor]:
        """Return the logits (N, maximum object count, H, W) of the current frames of a `batch` of clips."""
        size = batch["image"].shape[-2:]
        object_counts = count_objects(batch)
        features = _split_frames(self._encode_clips(batch))
        clip_logits = []
        for index, count in enumerate(object_counts):
            reference, previous, current = features[3 * index : 3 * index + 3]
            reference_masks, masks = (
                self.pad_input(_encode_one_hot(x, count)) for x in batch["given"][index]
            )
            memory = self.start(reference, reference_masks, None)
            logits = _compute_logits(self, current, previous, masks, memory, size)
            padding = (0, 0, 0, 0, 0, max(object_counts) - count)
            clip_logits.append(F.pad(logits, padding, value=ABSENT_OBJECT_LOGIT))
        return {VideoObjectSegmentation.name: torch.cat(clip_logits)}

    def _encode_clips(self, batch: Sample) -> Any:
        """Return the features of all frames of `batch`: each clip's reference, previous and current one."""
        return self(self.pad_input(self.normalize_input("image", batch["image"].flatten(0, 1))))

    def _upsample_logits(self, logits: Tensor, masks: Tensor, size: Sequence[int]) -> Tensor:
        """Upsample `logits` (objects, h, w) like the padded `masks`, and crop to (1, objects, *size)."""
        upsampled = resize_bilinear(logits[None].float(), masks.shape[1:], self.align_corners)
        return upsampled[..., : size[0], : size[1]]

    def predict(self, batch: Sample) -> dict[str, Tensor]:
        """Return the object ids (1, H, W) of `batch`, a video's next frame. Frame 0 starts a new video."""
        self.requirements.select_evaluated_tasks(self.scoring_views)  # raises for any TTA
        if batch["frame"] == 0:
            self._propagator = MaskPropagator(self)
        elif self._next_frame != (batch["index"], batch["frame"]):
            raise InputError(f"{batch['id'][0]}: a video's frames must come in order, and to one process.")
        self._next_frame = batch["index"], batch["frame"] + 1
        initial_mask = batch["given"][0] if "given" in batch else None
        try:
            mask = self._propagator.process_frame(batch["image"][0], initial_mask)
        except InputError as error:
            raise InputError(f"{batch['id'][0]}: {error}") from error
        if batch["frame"] + 1 == batch["frames"]:
            self._propagator = MaskPropagator(self)
        return {VideoObjectSegmentation.name: mask[None]}

    def update_statistics(self, batch: Sample, predictions: dict[str, Tensor]) -> None:
        """Accumulate J and F of one frame. After a video's last frame, store one row per object."""
        task = self.active_tasks[0]
        video_name, _, frame_name = batch["id"][0].rpartition("/")
        if batch["frame"] == 0:
            self._video_accumulator = VideoAccumulator(video_name)
            self._pending_frames.clear()  # of an interrupted video
        if task.target in batch:
            masks = batch[task.target][0], predictions[task.name][0]
            self._pending_frames.append((frame_name, *masks, batch["counted"]))
        is_last_frame = batch["frame"] + 1 == batch["frames"]
        if is_last_frame or len(self._pending_frames) == MAX_PENDING_FRAMES:
            for name, target, prediction, evaluated_ids in self._pending_frames:
                comparison = compare_masks(target.cpu().numpy(), prediction.cpu().numpy())
                self._video_accumulator.add_frame(name, comparison, evaluated_ids)
            self._pending_frames.clear()
        if is_last_frame and self._video_accumulator.frame_scores:
            rows = self._video_accumulator.compute_rows(batch["index"], batch["unseen"])
            keys = rows[:, 0] * (IGNORE_INDEX + 1) + rows[:, 1]  # unique per video index and object id
            self.get_accumulator(task).update(torch.from_numpy(keys.astype(np.int64)), rows)


class MaskPropagator:
    """The state of one video: its object ids so far, the memory of `model`, and the previous frame."""

    def __init__(self, model: VideoModule) -> None:
        self.model = model
        self.object_ids = [0]
        self.id_table = torch.empty(0)
        """`object_ids` on the device, so that no later frame copies them."""
        self.size: torch.Size | None = None
        self.memory: Any = None
        self.previous: tuple[Any, Tensor] | None = None
        """The previous frame's features and masks."""

    @torch.no_grad()
    def process_frame(self, image: Tensor, initial_mask: Tensor | None) -> Tensor:
        """Return the ids (H, W) of `image` (3, H, W). Objects in `initial_mask` overwrite the prediction."""
        model = self.model
        model.check_eval_mode()
        self.size = self.size or image.shape[-2:]
        for kind, x in (("frame", image), ("initial mask", initial_mask)):
            if x is not None and x.shape[-2:] != self.size:
                actual, expected = ("x".join(map(str, reversed(size))) for size in (x.shape[-2:], self.size))
                raise InputError(f"the {kind} is {actual}, but the video's first frame is {expected}.")
        indices = torch.zeros(self.size, dtype=torch.uint8, device=image.device)  # into `object_ids`
        if self.previous is None and initial_mask is None:
            return indices
        size = compute_evaluation_size((self.size[0], self.size[1]), model.scoring_size)
        features = model(self._resize_and_pad(model.normalize_input("image", image[None]), size))
        if self.previous:
            logits = _compute_logits(model, features, *self.previous, self.memory, size)
            indices = model.active_tasks[0].decode_output(resize_bilinear(logits, self.size))[0]
        if initial_mask is None:
            self.previous = features, self._encode_masks(indices, size)
        else:
            indices = self._insert_objects(initial_mask, indices)
            self.id_table = indices.new_tensor(self.object_ids)
            labeled_indices = indices.masked_fill(initial_mask == IGNORE_INDEX, IGNORE_INDEX)
            self.previous = features, self._encode_masks(labeled_indices, size)
            self.memory = model.start(*self.previous, self.memory)
        return self.id_table.take(indices.long())

    def _insert_objects(self, initial_mask: Tensor, indices: Tensor) -> Tensor:
        for value in initial_mask.unique().tolist():
            if not 0 <= value <= IGNORE_INDEX or value % 1:
                raise InputError(f"an initial mask contains {value}, but object ids are integers in 1..254.")
            if 0 < value < IGNORE_INDEX:
                if value not in self.object_ids:
                    self.object_ids.append(int(value))
                indices = indices.masked_fill(initial_mask == value, self.object_ids.index(value))
        return indices

    def _encode_masks(self, indices: Tensor, size: Size) -> Tensor:
        """Return one-hot masks at `size`, downsampled with antialiasing so that no small object is lost."""
        return self._resize_and_pad(_encode_one_hot(indices, len(self.object_ids))[None], size)[0]

    def _resize_and_pad(self, x: Tensor, size: Size) -> Tensor:
        return self.model.pad_input(resize_inputs({"image": x}, size)["image"])


def count_objects(batch: Sample) -> list[int]:
    """Return each clip's object count, including the background, from its reference mask."""
    reference_ids = batch["given"][:, 0]
    return (reference_ids * (reference_ids != IGNORE_INDEX)).amax((1, 2)).long().add(1).tolist()


def copy_to_device(x: Tensor, device: torch.device) -> Tensor:
    """Return `x` on `device`. A copy to a GPU goes through pinned memory, so that it does not synchronize."""
    if device.type == "cuda" and x.is_cpu:
        return torch.empty_like(x, pin_memory=True).copy_(x).to(device, non_blocking=True)
    return x.to(device)


def _compute_logits(
    model: VideoModule, features: Any, previous: Any, masks: Tensor, memory: Any, size: Size
) -> Tensor:
    """Call `model.step`, and return its logits as (1, objects, *size), upsampled and without the padding."""
    logits = model.step(features, previous, masks, memory)
    if logits.ndim != 3 or len(logits) != len(masks):
        raise InputError(f"step returns {list(logits.shape)}, not ({len(masks)} objects, height, width).")
    return model._upsample_logits(logits, masks, size)


def _encode_one_hot(indices: Tensor, count: int) -> Tensor:
    return (indices == torch.arange(count, dtype=indices.dtype, device=indices.device)[:, None, None]).float()


def _split_frames(features: Tensor | Mapping[str, Tensor]) -> list[Any]:
    """Split batched `features` into one tensor, or one dict of tensors, per frame."""
    if isinstance(features, Tensor):
        return list(features.split(1))
    frames = zip(*map(_split_frames, features.values()), strict=True)
    return [dict(zip(features, maps, strict=True)) for maps in frames]
