"""The sample format and dataset metadata: the only part of `datamodules` that a model may import."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, Literal

import numpy as np

IGNORE_INDEX = 255
"""The label of a pixel that is excluded from losses and metrics. Labels are uint8, so classes end at 254."""

MIN_DEPTH_METERS = 0.001
"""Ground truth at or below this depth is invalid, and predictions are clamped to it."""

MIN_SUGGESTION_SIMILARITY = 0.7

Color = tuple[int, int, int]

Span = tuple[int, int, int]
"""(start, stop, length): a range of an axis of that length, scaled in proportion for other lengths."""

Sample = dict[str, Any]
"""The fields of one image. A batch has the same keys, stacked into tensors.

    image        (3, H, W) uint8 RGB
    label        (H, W) uint8, 0..C-1 or IGNORE_INDEX
    depth        (H, W) float32 meters, 0 where unknown: an input
    depth_truth  the same format as a target, under a separate key so that it cannot reach a network
    id, index    the image's name, and its index in the split

Video masks are (H, W) uint8: 0 for the background, an object id, or IGNORE_INDEX. Training uses clips:

    image        (3, 3, H, W): the reference, previous and current frames
    given        (2, H, W) the first two frames' masks, with the reference's objects numbered from 1: an input
    objects      the current frame's mask: the target

Evaluation iterates over frames in order. Each batch is one frame, and only its per-pixel fields are tensors:

    image        (1, 3, H, W)
    given        (1, H, W) the objects that first appear in this frame; absent if there are none
    objects      (1, H, W) the ground truth; absent if the frame has none
    id, index    `["video/frame"]`, and the video's index in the split
    frame, frames    the frame's index in the video, and the video's frame count
    counted, unseen, submitted    `Video.get_evaluated_objects`, `.unseen_objects` and `.is_submitted`
"""


class InputError(ValueError):
    """Invalid user input. The message names the file or setting, and the cause."""


@dataclass(frozen=True)
class FieldSpec:
    """How the per-pixel field `name` of a sample is stored, padded, resized, flipped and batched."""

    name: str
    dtype: type[np.generic]
    fill_value: float
    """The value of padding. In a target, losses and metrics must ignore it."""
    interpolation: Literal["nearest", "bilinear"] = "nearest"
    channel_count: int | None = None
    """With C channels, a dataset returns (H, W, C) and a batch holds (N, C, H, W). None means (H, W)."""
    flip_negated_channels: tuple[int, ...] = ()
    """The channels whose sign a horizontal flip changes, such as the x component of a normal."""
    flip_swapped_ids: tuple[tuple[int, int], ...] = ()
    """The pairs of ids that a horizontal flip exchanges, such as left hand and right hand."""


IMAGE_FIELD = FieldSpec("image", np.uint8, 0, "bilinear", channel_count=3)
LABEL_FIELD = FieldSpec("label", np.uint8, IGNORE_INDEX)
DEPTH_INPUT_FIELD = FieldSpec("depth", np.float32, 0)
DEPTH_TARGET_FIELD = FieldSpec("depth_truth", np.float32, 0)
INITIAL_MASKS_FIELD = FieldSpec("given", np.uint8, IGNORE_INDEX)
OBJECTS_FIELD = FieldSpec("objects", np.uint8, IGNORE_INDEX)

RGBD_FIELD_SPECS = (IMAGE_FIELD, LABEL_FIELD, DEPTH_INPUT_FIELD, DEPTH_TARGET_FIELD)
RGBD_FIELDS = tuple(spec.name for spec in RGBD_FIELD_SPECS)
FIELD_SPECS = {spec.name: spec for spec in (*RGBD_FIELD_SPECS, INITIAL_MASKS_FIELD, OBJECTS_FIELD)}


@dataclass(frozen=True)
class DatasetInfo:
    """A dataset's metadata. `colours` holds an RGB color for each of `classes`; `fields` are sample keys."""

    name: str
    classes: tuple[str, ...]
    colours: tuple[Color, ...]
    fields: tuple[str, ...] = ("image", "label")
    protocol: str = ""
    """The label protocol, for a dataset with several whose metrics are not comparable."""
    depth_cap: float | None = None
    """Meters. Ground truth at or beyond this depth is ignored, and predictions are clamped to it."""
    depth_mean: float = 0.0
    depth_std: float = 1.0
    """The mean and standard deviation of the valid training depths, in meters."""
    depth_crop: tuple[Span, Span] | None = None
    """The rows and columns in which depth is evaluated."""
    units_per_metre: float | None = None
    """The scale of a custom dataset's depth files, so that prediction decodes such files as training did."""
    ids: tuple[int, ...] = ()
    """Each class's id in a custom dataset's masks, which predictions also use. Empty means 0..C-1."""

    @property
    def num_classes(self) -> int:
        """The class count, C."""
        return len(self.classes)

    @property
    def class_ids(self) -> tuple[int, ...]:
        """Each class's id in mask files."""
        return self.ids or tuple(range(self.num_classes))


def run_length_encode(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and the lengths of the runs of equal elements in `pixels`, in row-major order."""
    flat = pixels.ravel()
    is_boundary = np.ones(flat.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_boundary[1:-1])
    (boundaries,) = is_boundary.nonzero()
    return flat[boundaries[:-1]], boundaries[1:] - boundaries[:-1]


def find_nonzero_ids(mask: np.ndarray) -> list[int]:
    """Return the distinct nonzero values of the uint8 `mask`, ascending."""
    run_values, _ = run_length_encode(mask)  # a mask has far fewer runs than pixels
    return (np.flatnonzero(np.bincount(run_values)[1:]) + 1).tolist()


def format_list(values: Iterable[object], limit: int = 5) -> str:
    """Join the first `limit` of `values` for a message: `a, b, c and 7 more`."""
    names = [str(value) for value in values]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def create_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `choices`. It suggests a near match, if there is one."""
    choices = sorted(choices)
    similarities = {choice: _compute_similarity(name.lower(), choice.lower()) for choice in choices}
    matches = [choice for choice in choices if similarities[choice] >= MIN_SUGGESTION_SIMILARITY]
    hint = f" Did you mean '{max(matches, key=similarities.__getitem__)}'?" if matches else ""
    return InputError(f"There is no {kind} '{name}'.{hint} The choices are: {', '.join(choices) or 'none'}.")


def _compute_similarity(name: str, choice: str) -> float:
    """Return a similarity in 0..1. A prefix is a near match; a shared namespace, as `model.`, is not."""
    namespace = name[: name.rfind(".") + 1]
    if choice.startswith(namespace):
        name, choice = name.removeprefix(namespace), choice.removeprefix(namespace)
    similarity = SequenceMatcher(None, choice, name).ratio()
    is_prefix = len(name) >= 3 and choice.startswith(name)
    return max(similarity, MIN_SUGGESTION_SIMILARITY) if is_prefix else similarity
