"""`densebench score`: prints the metrics of saved predictions."""

import importlib
import json
from typing import Any

from benchmarks.utils.console import log_message
from benchmarks.utils.formatting import format_metrics, parse_breakdown_name, print_breakdown
from lightning_modules.metrics.bootstrap import compute_intervals


def main(task: str, dataset: str | None, as_json: bool, per_video: bool = False, **arguments: Any) -> int:
    """Pass `dataset` and `arguments` to `benchmarks.score.<task>`, print its summary, and return 0."""
    module = importlib.import_module(f"benchmarks.score.{task}")
    metrics, breakdown, statistics, scope = module.score_predictions(dataset_name=dataset, **arguments)
    if not as_json:
        print_breakdown(breakdown)
        log_message(f"{format_metrics(metrics, compute_intervals(statistics))}, over {scope}", stderr=False)
        return 0
    if per_video:
        videos: dict[str, dict[str, float]] = {}
        for name, values in breakdown.items():
            for video, value in values.items():
                videos.setdefault(video, {})[parse_breakdown_name(name)[0]] = value
        metrics["videos"] = videos
    print(json.dumps(metrics))
    return 0
