"""How metrics are labeled, formatted, ranked and reported. This module does not import torch."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, Self

FAR_RANGE_START = 6
FAR_RANGE_NAME = f"beyond {FAR_RANGE_START} m"
"""Indoors, few pixels are this distant, so the mean over all pixels hides their error."""


@dataclass(frozen=True)
class MetricSpec:
    """Everything that shared code knows about the metric `key`. Results store these field names."""

    key: str
    label: str
    _: KW_ONLY
    higher_is_better: bool = True
    decimals: int = 4
    unit: str = ""
    """Such as "%" or "m"."""
    role: Literal["primary", "secondary", "detail"] = "primary"
    """A primary metric ranks a table. Secondary metrics are further columns, and details are only stored."""
    primary_key: str = ""
    """The primary metric that a secondary or detail metric belongs to."""

    # These fields apply to primary metrics only.
    task_name: str = ""
    """Set by `Task.get_metric_specs`. It is part of the visualizations' file names."""
    item_name: str = "image"
    """What the split consists of."""
    media_key: str = ""
    """The W&B key of the task's visualizations. If empty, the tracker derives it from the task's name."""
    protocol_key: str = ""
    """A key of the result's `scoring` whose value must also be equal for two results to share a table."""
    breakdown_key: str = ""
    """The key of the result's `breakdown` that holds this metric per class, range or video."""
    breakdown_count_key: str = ""
    """Where the breakdown is an ordered histogram, the key of the `breakdown` with each bin's pixel count."""
    breakdown_axis_label: str = ""
    subset_name: str = ""
    """A subset of the pixels on which the metric is also compared, as `build_ratios_by_range` names it."""

    @property
    def is_primary(self) -> bool:
        return self.role == "primary"

    def belongs_to(self, primary_key: str) -> bool:
        """Return whether this is the primary metric `primary_key`, or one of its companions."""
        return primary_key == (self.primary_key or self.key)

    def compute_ranking_score(self, value: float) -> float:
        """Return `value` with the sign that makes higher better."""
        return value if self.higher_is_better else -value

    def add_prefix(self, prefix: str) -> Self:
        """Return the spec of `prefix + key`, for a model's second output of one task. It is never primary."""
        if not prefix:
            return self
        return type(self)(
            prefix + self.key,
            prefix.replace("_", " ") + self.label,
            higher_is_better=self.higher_is_better,
            decimals=self.decimals,
            unit=self.unit,
            role="secondary" if self.is_primary else "detail",
            primary_key=self.primary_key or self.key,
        )


def _create_percentage(primary_key: str, key: str, label: str, is_secondary: bool = False) -> MetricSpec:
    role: Literal["secondary", "detail"] = "secondary" if is_secondary else "detail"
    return MetricSpec(key, label, decimals=2, unit="%", role=role, primary_key=primary_key)


SEGMENTATION_METRICS = (
    MetricSpec(
        "miou",
        "mIoU",
        decimals=2,
        unit="%",
        task_name="segmentation",
        media_key="pictures",
        breakdown_key="iou",
    ),
    _create_percentage("miou", "pixel_acc", "pixel accuracy", is_secondary=True),
    _create_percentage("miou", "mean_acc", "mean accuracy"),
    _create_percentage("miou", "iou", "IoU"),
)
DEPTH_METRICS = (
    MetricSpec(
        "rmse",
        "RMSE",
        higher_is_better=False,
        unit="m",
        task_name="depth",
        media_key="depth_pictures",
        protocol_key="depth",
        breakdown_key="rmse_by_range",
        breakdown_count_key="pixels_by_range",
        breakdown_axis_label="ground-truth depth (m)",
        subset_name=FAR_RANGE_NAME,
    ),
    MetricSpec("abs_rel", "AbsRel", higher_is_better=False, role="secondary", primary_key="rmse"),
    MetricSpec("log10", "log10", higher_is_better=False, role="secondary", primary_key="rmse"),
    MetricSpec("rmse_log", "RMSE log", higher_is_better=False, role="detail", primary_key="rmse"),
    MetricSpec("delta1", "delta1", role="secondary", primary_key="rmse"),
    MetricSpec("delta2", "delta2", role="detail", primary_key="rmse"),
    MetricSpec("delta3", "delta3", role="detail", primary_key="rmse"),
    MetricSpec("rmse_pooled", "pooled RMSE", higher_is_better=False, role="detail", primary_key="rmse"),
)
VIDEO_METRICS = (
    MetricSpec(
        "jf",
        "J&F",
        decimals=2,
        unit="%",
        task_name="objects",
        item_name="video",
        media_key="clips",
        breakdown_key="jf_by_video",
    ),
    _create_percentage("jf", "unofficial_jf", "unofficial J&F", is_secondary=True),
    *(_create_percentage("jf", key, key.upper(), is_secondary=True) for key in "jf"),
    *(_create_percentage("jf", f"{key}_recall", f"{key.upper()} recall") for key in "jf"),
    *(
        replace(_create_percentage("jf", f"{key}_decay", f"{key.upper()} decay"), higher_is_better=False)
        for key in "jf"
    ),
    *(
        _create_percentage("jf", f"unofficial_{key}_{group}", f"unofficial {key.upper()} {group}")
        for group in ("seen", "unseen")
        for key in "jf"
    ),
)
BUILTIN_METRICS = (*SEGMENTATION_METRICS, *DEPTH_METRICS, *VIDEO_METRICS)


def get_metric_spec(key: str, specs: Iterable[MetricSpec] = ()) -> MetricSpec:
    """Return the spec of `key` from `specs`, or else from the built-in tasks, whose keys may be prefixed.

    An undeclared key, such as a breakdown's pixel count, gets a detail spec with the default format.
    """
    candidates = (*specs, *BUILTIN_METRICS)
    for spec in candidates:
        if spec.key == key:
            return spec
    for spec in candidates:
        if key.endswith(f"_{spec.key}"):
            return spec.add_prefix(key.removesuffix(spec.key))
    return MetricSpec(key, key.replace("_", " "), role="detail")
