"""The W&B keys of a result's metrics and media, which logging and the workspace's panels share."""

import math
import re
from collections.abc import Iterable
from typing import Any

from benchmarks.runs.protocol import EvaluationProtocol
from benchmarks.runs.result import Result
from benchmarks.utils.formatting import parse_breakdown_name
from lightning_modules.metrics.spec import BUILTIN_METRICS, MetricSpec

STEP_KEY = "trainer/global_step"
LEADERBOARD_PREFIX = "boards/"
COST_LABELS = {"frames_a_second": "FPS", "gflops": "GFLOPs"}
"""The keys of `Result.cost` that a leaderboard includes."""


def list_primary_specs(specs: Iterable[MetricSpec]) -> list[MetricSpec]:
    """Return the primary metrics among the built-in ones and `specs`. Old results store no specs."""
    return list({spec.key: spec for spec in (*BUILTIN_METRICS, *specs) if spec.is_primary}.values())


def get_media_key(spec: MetricSpec) -> str:
    """Return the key of the visualizations of the task whose primary metric is `spec`."""
    return spec.media_key or f"{spec.task_name}_pictures"


def is_default_media_key(key: str) -> bool:
    """Return whether the history key `key` has the form of a built-in or default media key."""
    return re.fullmatch(r"(test|scores/[^/]+)/(clips|(\w+_)?pictures)", key) is not None


def get_defined_breakdowns(result: Result) -> dict[str, dict[str, float]]:
    """Return `result.breakdown` without undefined values."""
    return {
        name: {group: value for group, value in values.items() if value is not None and not math.isnan(value)}
        for name, values in result.breakdown.items()
    }


def build_result_summary(result: Result) -> dict[str, Any]:
    """Return the metrics, intervals, breakdowns and description of `result` under flat, unprefixed keys."""
    summary: dict[str, Any] = dict(result.metrics)
    for name, (low, high) in result.intervals.items():
        summary |= {f"{name}_low": low, f"{name}_high": high}
    for name, values in get_defined_breakdowns(result).items():
        summary |= {f"{name}/{group}": value for group, value in values.items()}
    summary |= {"split": result.evaluation["split"], "views": result.views}
    return summary | {"departures": result.deviations}


def list_ranked_protocols(result: Result) -> list[EvaluationProtocol]:
    """Return the protocols of `result` that have a primary metric, and so a leaderboard."""
    return [protocol for protocol in EvaluationProtocol.list_from_result(result) if protocol.metric]


def format_leaderboard_key(protocol: EvaluationProtocol, name: str) -> str:
    """Return the key of `name` that is specific to `protocol`: a panel ranks every run that has its key."""
    return f"{LEADERBOARD_PREFIX}{protocol.key}/{name}"


def build_leaderboard_entries(result: Result) -> dict[str, float]:
    """Return the primary metric, the cost and the breakdown of `result` for each of its leaderboards."""
    entries: dict[str, float] = {}
    for protocol in list_ranked_protocols(result):
        spec = result.get_metric_spec(protocol.metric)
        values: dict[str, Any] = {spec.key: result.metrics[spec.key]}
        values |= {key: cost for key in COST_LABELS if (cost := result.cost.get(key)) is not None}
        if parse_breakdown_name(spec.breakdown_key)[1] != spec.item_name:  # items are too many for a panel
            for group, value in get_defined_breakdowns(result).get(spec.breakdown_key, {}).items():
                values[f"{spec.breakdown_key}/{group.replace('.', '_')}"] = value
        entries |= {format_leaderboard_key(protocol, name): value for name, value in values.items()}
    return entries
