"""J&F of videos: each object's mean, recall and decay, and their averages over objects."""

from array import array
from collections.abc import Collection, Sequence

import numpy as np

from datamodules.contract import IGNORE_INDEX, InputError, format_list

from .jf_frame import FrameComparison

COLUMNS = ("video", "object", "frames", "unseen", "j", "j_recall", "j_decay", "f", "f_recall", "f_decay")
"""An object's row: its video's index, its id, its evaluated frame count, whether its category is unseen (NaN
if unknown), and its metrics as fractions (NaN if no frame is evaluated)."""


class VideoAccumulator:
    """Collects the frames of the video `name`, in order. An object is evaluated after its first frame."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.frame_scores: dict[int, array] = {}
        """J and F, interleaved, for each ground-truth id."""
        self.listed_ids: set[int] = set()
        self.first_predicted_frames: dict[int, str] = {}

    def add_frame(
        self, frame: str, comparison: FrameComparison, evaluated_ids: Collection[int] | None = None
    ) -> None:
        """Record `comparison` of the frame named `frame` for `evaluated_ids`, by default for all objects."""
        self.listed_ids.update(evaluated_ids or ())
        for object_id, scores in self.frame_scores.items():
            if evaluated_ids is None or object_id in evaluated_ids:
                scores.extend(comparison.scores.get(object_id, (1, 1)))
        for object_id in comparison.target_ids:
            self.frame_scores.setdefault(object_id, array("d"))
        for object_id in comparison.predicted_ids:
            self.first_predicted_frames.setdefault(object_id, frame)

    def compute_rows(self, video_index: int, unseen_ids: Collection[int] | None = None) -> np.ndarray:
        """Return (objects, COLUMNS) float64. `unseen_ids` have categories that the training split lacks."""
        object_ids = sorted(self.frame_scores.keys() - {IGNORE_INDEX})
        if not object_ids:
            raise InputError(f"{self.name}: the ground truth has no object, so there is nothing to evaluate.")
        for object_id, frame in self.first_predicted_frames.items():
            if object_id not in self.frame_scores:
                raise InputError(
                    f"{self.name}/{frame}: the prediction contains the id {object_id}, which the ground "
                    f"truth lacks. The video's objects are {format_list(object_ids, 12)}."
                )
        if not any(self.frame_scores[object_id] for object_id in object_ids):
            raise InputError(
                f"{self.name}: has no frame to evaluate. An object is evaluated only after its first frame, "
                "and DAVIS's protocol excludes the last frame."
            )
        rows = []
        for object_id in sorted({*object_ids, *self.listed_ids}):
            j, f = np.reshape(self.frame_scores.get(object_id, ()), (-1, 2)).T
            is_unseen = np.nan if unseen_ids is None else object_id in unseen_ids
            metrics = *summarize_frame_scores(j), *summarize_frame_scores(f)
            rows.append([video_index, object_id, len(j), is_unseen, *metrics])
        return np.array(rows, np.float64)


def summarize_frame_scores(scores: np.ndarray) -> tuple[float, float, float]:
    """Return the mean, the recall (fraction above 0.5) and the decay (first minus last quarter's mean)."""
    if not len(scores):
        return np.nan, np.nan, np.nan
    first, third = ((quartile * (len(scores) - 1) + 2) // 4 for quartile in (1, 3))  # rounds half up
    return scores.mean(), (scores > 0.5).mean(), scores[: first + 1].mean() - scores[third:].mean()


def split_columns(rows: np.ndarray) -> dict[str, np.ndarray]:
    """Split `rows` (objects, COLUMNS) into arrays (objects,) by column name."""
    return dict(zip(COLUMNS, rows.T, strict=True))


def compute_metrics(rows: np.ndarray) -> dict[str, float]:
    """Average `rows` over objects, in percent. Known categories add YouTube-VOS's seen and unseen means."""
    rows = rows[split_columns(rows)["frames"] > 0]
    is_unseen = split_columns(rows)["unseen"]
    group_metrics: dict[str, float] = {}
    for flag, group in enumerate(("seen", "unseen")):
        if flag in is_unseen:
            means = _average_objects(rows[is_unseen == flag])
            group_metrics |= {f"unofficial_{key}_{group}": means[key] for key in "jf"}
    overall = {"unofficial_jf": sum(group_metrics.values()) / 4} if len(group_metrics) == 4 else {}
    return _average_objects(rows) | overall | group_metrics


def compute_metrics_by_video(rows: np.ndarray, video_names: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return `jf_by_video` and its companions: the means over each video's objects, in percent."""
    rows = rows[split_columns(rows)["frames"] > 0]
    indices, starts = np.unique(split_columns(rows)["video"].astype(int), return_index=True)
    videos = zip(indices, np.split(rows, starts[1:]), strict=True)
    means = {video_names[index]: _average_objects(video_rows) for index, video_rows in videos}
    return {f"{key}_by_video": {name: means[name][key] for name in means} for key in _average_objects(rows)}


def describe_excluded_objects(rows: np.ndarray, video_names: Sequence[str]) -> list[str]:
    """Return a note on the objects that appear too late to be evaluated, or never, if there are any."""
    excluded = rows[split_columns(rows)["frames"] == 0, :2].astype(int)
    names = format_list(f"{object_id} of {video_names[index]}" for index, object_id in excluded)
    return [f"Objects with no frame to evaluate are excluded: {names}."] if len(excluded) else []


def _average_objects(rows: np.ndarray) -> dict[str, float]:
    means = {name: 100 * float(values.mean()) for name, values in split_columns(rows).items()}
    keys = ("j", "f", "j_recall", "f_recall", "j_decay", "f_decay")
    return {"jf": (means["j"] + means["f"]) / 2} | {key: means[key] for key in keys}
