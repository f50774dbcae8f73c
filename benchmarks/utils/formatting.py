"""Formats metrics, durations and settings for display. This module does not import torch."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_modules.metrics.spec import MetricSpec, get_metric_spec

from .console import print_table


def format_metric_value(spec: MetricSpec, value: float) -> str:
    """Format `value` with `spec.decimals`. An int is a count, and NaN is "undefined"."""
    if isinstance(value, int):
        return f"{value:,}"
    return "undefined" if math.isnan(value) else f"{value:.{spec.decimals}f}"


def format_interval(spec: MetricSpec, bounds: Sequence[float], sign: str = "") -> str:
    """Format `bounds` as "LOW to HIGH". With `sign="+"`, positive bounds show their sign too."""
    return " to ".join(f"{bound:{sign}.{spec.decimals}f}" for bound in bounds)


def format_metrics(
    metrics: Mapping[str, float],
    intervals: Mapping[str, Sequence[float]] | None = None,
    specs: Sequence[MetricSpec] = (),
) -> str:
    """Format `metrics` and their 95% `intervals` on one line. `specs` adds to the built-in tasks' specs."""
    entries = []
    for key, value in metrics.items():
        spec = get_metric_spec(key, specs)
        entry = f"{spec.label} {format_metric_value(spec, value)}"
        if intervals and key in intervals:
            entry += f" (95%: {format_interval(spec, intervals[key])})"
        entries.append(entry)
    return ", ".join(entries)


def parse_breakdown_name(name: str) -> tuple[str, str]:
    """Split `METRIC_by_GROUPING` into its two parts. A name without `_by_` is grouped by class."""
    metric_key, _, grouping = name.partition("_by_")
    return metric_key, grouping or "class"


def print_breakdown(breakdown: Mapping[str, Mapping[str, float]], specs: Sequence[MetricSpec] = ()) -> None:
    """Print a result's `breakdown` as one table per grouping. `specs` adds to the built-in tasks' specs."""
    tables: dict[str, dict[MetricSpec, Mapping[str, float]]] = defaultdict(dict)
    for name, values in breakdown.items():
        metric_key, grouping = parse_breakdown_name(name)
        tables[grouping][get_metric_spec(metric_key, specs)] = values
    for grouping, columns in tables.items():
        rows = [
            [group, *(format_metric_value(spec, values[group]) for spec, values in columns.items())]
            for group in next(iter(columns.values()))
        ]
        print_table([grouping.capitalize(), *(spec.label for spec in columns)], rows)


def format_duration(seconds: float) -> str:
    """Format `seconds` in s, min or h, whichever is the first to give a number below 100."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def format_setting(key: str, value: Any) -> str:
    """Format the `value` of the suite setting `key`, abbreviating a list of more than four elements."""
    if isinstance(value, list) and len(value) > 4:
        return f"[{value[0]}, {value[1]}, ...]"
    if value is None:
        return "default" if key.startswith("model.") or key.endswith("precision") else "none"
    return value if isinstance(value, str) else json.dumps(value)
