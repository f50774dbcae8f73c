"""`report.csv`: one record of unrounded values per table row, then unfinished runs and unreadable files."""

import csv
import io
import re
from typing import Any

from benchmarks.runs.discovery import RunIndex

from .cells import format_verdict
from .commands import format_command
from .rows import Comparison, ReportRow
from .tables import ResultTable

BYTE_ORDER_MARK = "\ufeff"
"""Excel needs it to detect UTF-8."""
FILE_PREFIX = BYTE_ORDER_MARK + '"table","dataset","split",'
NON_TEXT_PATTERN = re.compile(r"\s*[-=+@]|[\t\r]|[\d\s.,:/%eE+-]*\d[\s%]*$")
"""Strings that a spreadsheet would parse as a formula, a number or a date."""


def render_report(tables: list[ResultTable], index: RunIndex) -> str:
    """Return the CSV text of `tables`, and of the unfinished runs and errors in `index`."""
    records = [_build_record(table, row) for table in tables for row in table.rows]
    for header, state, cause, _ in index.unfinished:
        names = {"dataset": header.dataset_name, "run": header.name, "model": header.model_name}
        records.append(names | {"state": state, "seed": header.seed, "cause": cause})
    records += [{"state": "unreadable", "cause": error} for error in index.errors]
    columns = dict.fromkeys(["table", "dataset", "split", *(key for record in records for key in record)])
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(columns), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({key: _escape_value(value) for key, value in record.items()} for record in records)
    return BYTE_ORDER_MARK + buffer.getvalue()


def _build_record(table: ResultTable, row: ReportRow) -> dict[str, Any]:
    result = row.first_result
    key = row.metric.key
    low, high = row.get_interval(key) or (None, None)
    comparison = row.compare_with(row.reference)
    record = {
        "table": table.title,
        "dataset": table.protocol.dataset,
        "split": table.protocol.split,
        "items": table.protocol.item_count,
        "run": row.label,
        "model": result.model_name,
        "backbone": row.backbone,
        "inputs": " ".join(result.inputs),
        "variant": result.variant,
        "state": "finished" if key else "withheld",
        "seeds": len(row.results),
        "metric": key,
        "mean": row.get_mean(key),
        "spread": row.get_std(key),
        "low": low,
        "high": high,
        "against": row.reference.label if comparison and row.reference else None,
        **_build_difference_columns(comparison),
        "verdict": format_verdict(comparison) if comparison else None,
        "published": row.published.get(key),
        "standing": result.provenance if row.published else None,
        "source": result.source if row.published else None,
        "gap": row.gaps.get(key),
        "source_note": row.source_note,
        "departures": "; ".join(row.deviations),
        **{name: row.get_cost(name) for name in ("parameters", "gflops", "frames_a_second", "seconds")},
        "device": row.device,
        "command": format_command(row.results),
        **{name: row.get_mean(name) for name in row.select_task_metrics(result.metrics) if key},
    }
    if subset_estimate := row.estimates.get(row.metric.subset_name):
        record[f"far_{key}"] = subset_estimate.value
        record |= _build_difference_columns(row.compare_with(row.reference, row.metric.subset_name), "far_")
    return record


def _build_difference_columns(comparison: Comparison | None, prefix: str = "") -> dict[str, float | None]:
    values = (comparison.difference, *comparison.interval) if comparison else (None, None, None)
    return dict(zip((f"{prefix}difference{suffix}" for suffix in ("", "_low", "_high")), values, strict=True))


def _escape_value(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and NON_TEXT_PATTERN.match(value) else value
