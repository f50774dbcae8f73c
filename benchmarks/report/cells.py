"""Formats a table as plain text cells, which each output format then escapes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from benchmarks.runs.discovery import UnfinishedRun
from benchmarks.utils.formatting import format_duration, format_interval, format_metric_value
from lightning_modules.metrics.spec import MetricSpec

from .notes import SINGLE_SEED_NOTE, build_notes, get_recipe_differences
from .rows import Comparison, ReportRow
from .tables import ResultTable

TEXT_COLUMNS = (
    "Run",
    "Backbone",
    "Against",
    "Verdict",
    "Subset verdict",
    "Published",
    "Notes",
    "State",
    "Cause",
)
"""These are left-aligned. All others are numeric."""


class Cell(NamedTuple):
    """`sort_value` orders the cell's column in the HTML report."""

    text: str = ""
    sort_value: float | None = None


@dataclass
class FormattedTable:
    """`rows` of cells by column title. The `Notes` column refers to `notes` by 1-based number."""

    rows: list[dict[str, Cell]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    footnotes: list[str] = field(default_factory=list)
    subset_columns: tuple[str, ...] = ()
    """The titles of the value, difference and verdict on the primary metric's subset, if it is shown."""

    @property
    def header(self) -> list[str]:
        """The titles of the columns that are not empty."""
        return [title for title in self.rows[0] if any(row[title].text for row in self.rows)]

    @property
    def text_rows(self) -> list[list[str]]:
        header = self.header
        return [[row[title].text for title in header] for row in self.rows]


def format_table(table: ResultTable, notes: list[str] | None = None, brief: bool = False) -> FormattedTable:
    """Format `table`, appending to `notes` if tables share them. `brief` omits backbones and most metrics."""
    metric = table.protocol.metric_spec
    formatted = FormattedTable(notes=[] if notes is None else notes)
    if metric.subset_name and table.has_variants:
        subset_title = f"{metric.label} {metric.subset_name}"
        formatted.subset_columns = (subset_title, "Subset difference", "Subset verdict")
    secondary_metrics = _select_secondary_metrics(table, brief)
    has_several_seeds = any(len(row.results) + row.pending_seed_count > 1 for row in table.rows)
    devices = list(dict.fromkeys(row.device for row in table.rows))
    for row in table.rows:
        row_notes = build_notes(row) + ([f"Timed on {row.device}."] if len(devices) > 1 else [])
        formatted.notes += [note for note in row_notes if note not in formatted.notes]
        cells = {
            "Run": Cell(row.label + (" *" if get_recipe_differences(row) else "")),
            "Backbone": Cell("" if brief else row.backbone),
            "Seeds": _format_seed_count(row) if has_several_seeds else Cell(),
        }
        cells |= _format_metrics(row, secondary_metrics) if metric.key else {"Metric": Cell(metric.label)}
        cells |= _format_comparison(row) | _format_subset(row, formatted.subset_columns)
        cells |= _format_published(row, formatted.notes) | _format_costs(row)
        note_numbers = sorted(formatted.notes.index(note) + 1 for note in row_notes)
        formatted.rows.append(cells | {"Notes": Cell(", ".join(map(str, note_numbers)))})
    if any(map(get_recipe_differences, table.rows)):
        formatted.footnotes.append("* Its recipe differs from that of the row that it is compared with.")
    if metric.key and any(len(row.results) == 1 for row in table.rows):
        formatted.footnotes.append(SINGLE_SEED_NOTE)
    if len(devices) == 1 and not brief:
        formatted.footnotes.append(f"Timed on {devices[0]}.")
    return formatted


def format_unfinished_runs(runs: Iterable[UnfinishedRun]) -> FormattedTable:
    """Return a table of the name, seed, state and failure cause of each of `runs`."""
    rows = []
    for header, state, cause, _ in runs:
        seed = Cell(str(header.seed), header.seed)
        rows.append({"Run": Cell(header.name), "Seed": seed, "State": Cell(state), "Cause": Cell(cause)})
    return FormattedTable(rows)


def format_difference(metric: MetricSpec, comparison: Comparison) -> str:
    """Return text such as `+1.20 (+0.40 to +2.00)`, with the decimals of `metric`."""
    interval = format_interval(metric, comparison.interval, "+")
    return f"{comparison.difference:+.{metric.decimals}f} ({interval})"


def format_verdict(comparison: Comparison) -> str:
    """Return the verdict of `comparison`, qualified if it ignores the variance between seeds."""
    return comparison.verdict + ("" if comparison.includes_seed_variance else " (one seed)")


def format_significant_digits(value: float) -> str:
    """Return `value` with three significant digits and no exponent."""
    return np.format_float_positional(value, 3, unique=False, fractional=False, trim="k").rstrip(".")


def _select_secondary_metrics(table: ResultTable, brief: bool) -> list[MetricSpec]:
    """Prefixed versions of the primary metric come first, and are the only ones in a `brief` table."""
    primary_key = table.protocol.metric
    results = [row.first_result for row in table.rows]
    specs = {key: result.get_metric_spec(key) for result in results for key in result.metrics}
    secondary = [spec for spec in specs.values() if spec.role == "secondary" and spec.belongs_to(primary_key)]
    prefixed = [spec for spec in secondary if spec.key.endswith(f"_{primary_key}")]
    return prefixed if brief else list(dict.fromkeys(prefixed + secondary))


def _format_seed_count(row: ReportRow) -> Cell:
    count = len(row.results)
    planned_count = count + row.pending_seed_count
    return Cell(f"{count} of {planned_count}" if planned_count > count else str(count), count)


def _format_metrics(row: ReportRow, secondary_metrics: list[MetricSpec]) -> dict[str, Cell]:
    """The primary metric has its standard deviation and an interval column. Others have inline intervals."""
    primary = row.metric
    std = row.get_std(primary.key)
    suffix = "" if std is None else f" ± {format_metric_value(primary, std)}"
    cells = {primary.label: _format_mean(row, primary, suffix)}
    interval = row.get_interval(primary.key)
    cells["95% interval"] = Cell(format_interval(primary, interval), interval.low) if interval else Cell()
    for spec in secondary_metrics:
        interval = row.get_interval(spec.key)
        suffix = f" ({format_interval(spec, interval)})" if interval else ""
        cells[spec.label] = _format_mean(row, spec, suffix)
    return cells


def _format_mean(row: ReportRow, metric: MetricSpec, suffix: str) -> Cell:
    mean = row.get_mean(metric.key)
    return Cell() if mean is None else Cell(format_metric_value(metric, mean) + suffix, mean)


def _format_comparison(row: ReportRow, subset: str | None = None) -> dict[str, Cell]:
    if not (comparison := row.compare_with(row.reference, subset)):
        return dict.fromkeys(("Against", "Difference", "Verdict"), Cell())
    return {
        "Against": Cell("full model" if row.first_result.variant else "best row"),
        "Difference": Cell(format_difference(row.metric, comparison), comparison.difference),
        "Verdict": Cell(format_verdict(comparison)),
    }


def _format_subset(row: ReportRow, titles: tuple[str, ...]) -> dict[str, Cell]:
    if not (titles and (estimate := row.estimates.get(row.metric.subset_name))):
        return dict.fromkeys(titles, Cell())
    value = Cell(format_metric_value(row.metric, estimate.value), estimate.value)
    _, difference, verdict = _format_comparison(row, row.metric.subset_name).values()
    return dict(zip(titles, (value, difference, verdict), strict=True))


def _format_published(row: ReportRow, notes: list[str]) -> dict[str, Cell]:
    """Show the primary metrics, whose companions are in the notes, or all metrics if none is primary."""
    specs = [row.first_result.get_metric_spec(key) for key in row.published]
    values, gaps = [], []
    for spec in [spec for spec in specs if spec.is_primary] or specs:
        prefix = "" if spec.key == row.metric.key else f"{spec.label} "
        values.append(f"{prefix}{row.published[spec.key]:g}")
        if spec.key in row.gaps:
            gaps.append(f"{prefix}{row.gaps[spec.key]:+.{max(0, spec.decimals - 1)}f}")
    provenance = f" ({row.first_result.provenance})" if values and row.first_result.provenance else ""
    note = f" (note {notes.index(row.source_note) + 1})" if gaps and row.source_note else ""
    return {
        "Published": Cell(", ".join(values) + provenance, row.published.get(row.metric.key)),
        "Gap": Cell(", ".join(gaps) + note, row.gaps.get(row.metric.key)),
    }


def _format_costs(row: ReportRow) -> dict[str, Cell]:
    cells = {}
    for title, key, format_value in (
        ("Parameters", "parameters", lambda count: f"{format_significant_digits(count / 1e6)} M"),
        ("GFLOPs", "gflops", format_significant_digits),
        ("FPS", "frames_a_second", format_significant_digits),
        ("Training", "seconds", format_duration),
    ):
        value = row.get_cost(key)
        cells[title] = Cell() if value is None else Cell(format_value(value), value)
    return cells
