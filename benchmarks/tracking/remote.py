"""Comparison of a run directory with the server's copy of the run."""

import math
from dataclasses import dataclass
from typing import Any

import wandb
from wandb.apis.public.runs import Run, RunNotFoundError

from benchmarks.runs.history import HistoryRows
from benchmarks.runs.result import Result

from .keys import LEADERBOARD_PREFIX, STEP_KEY
from .payload import RunPayload


@dataclass(frozen=True)
class RunDifference:
    """What the server lacks of a run. False if it lacks nothing."""

    missing_steps: list[int]
    missing_media_keys: list[str]
    """Tables and images that are absent, or whose files have not been uploaded."""
    outdated_keys: list[str]
    """Config and summary keys that are absent, obsolete or have another value."""

    def __bool__(self) -> bool:
        return bool(self.missing_steps or self.missing_media_keys or self.outdated_keys)

    def __str__(self) -> str:
        return (
            f"the server lacks {len(self.missing_steps)} history rows and {len(self.missing_media_keys)} "
            f"tables or image sets, and has {len(self.outdated_keys)} outdated config or summary values"
        )


def fetch_run(payload: RunPayload) -> Run | None:
    """Return None for a run that was never created or has been deleted: the server does not distinguish."""
    api = wandb.Api()  # an instance caches its runs
    entity = payload.destination.entity or api.settings["entity"] or api.default_entity
    try:
        return api.run(f"{entity}/{payload.destination.project}/{payload.state.get_run_id()}")
    except (RunNotFoundError, wandb.errors.CommError) as error:
        if isinstance(getattr(error, "exc", error), RunNotFoundError):
            return None
        raise


def count_history_rows(run: Run | None) -> int:
    """Return the number of history rows that the server has of `run`."""
    return (run.history_line_count or 0) if run else 0


def compare_run(
    run: Run | None, payload: RunPayload, rows: HistoryRows, results: list[Result]
) -> RunDifference:
    """Return what the server's `run` lacks of the payload's config, the history `rows` and the `results`."""
    expected_summary = payload.build_summary(results)
    media_keys_by_result = [keys for result in results if (keys := payload.list_media_keys(result))]
    media_keys = [key for keys in media_keys_by_result for key in keys]
    if run is None:
        return RunDifference(list(rows), media_keys, [*payload.config, *expected_summary])

    summary, row_count = run.summary_metrics, count_history_rows(run)
    lacks_rows = row_count < len(rows) + len(media_keys_by_result)
    # The summary of a later offline log omits the media of earlier ones, which remain in the history.
    needs_history = row_count and (lacks_rows or not summary.keys() >= set(media_keys))
    uploaded_rows = run.history(samples=row_count, pandas=False) if needs_history else []
    steps = {
        row[STEP_KEY] for row in uploaded_rows if row.keys() & rows.get(row.get(STEP_KEY, -1), {}).keys()
    }
    media = {key: row[key] for row in [*uploaded_rows, summary] for key in media_keys if row.get(key)}
    uploaded_files = {file.name for file in run.files(per_page=500) if file.size} if media else set()
    return RunDifference(
        [step for step, row in rows.items() if row and step not in steps] if lacks_rows else [],
        [key for key in media_keys if key not in media or find_media_paths(media[key]) - uploaded_files],
        [
            *(key for key, value in payload.config.items() if not _is_equal(value, run.config.get(key))),
            *(key for key, value in expected_summary.items() if not _is_equal(value, summary.get(key))),
            *(key for key in summary if key.startswith(LEADERBOARD_PREFIX) and key not in expected_summary),
        ],
    )


def find_media_paths(value: Any) -> set[str]:
    """Return the run files that a logged table, image list or video list refers to."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return {path for item in items for path in find_media_paths(item)}
    return {value} if isinstance(value, str) and value.startswith("media/") else set()


def _is_equal(expected: Any, actual: Any) -> bool:
    """Compare JSON values. W&B drops empty mappings, and may store a non-finite float as a string."""
    if isinstance(expected, dict):
        actual = actual or {}
        return isinstance(actual, dict) and all(_is_equal(x, actual.get(key)) for key, x in expected.items())
    if isinstance(expected, list):
        has_same_length = isinstance(actual, list) and len(actual) == len(expected)
        return has_same_length and all(map(_is_equal, expected, actual))
    return expected == actual or (isinstance(expected, float) and not math.isfinite(expected))
