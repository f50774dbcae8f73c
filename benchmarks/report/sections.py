"""The data of one section of the HTML report: a table with its charts, breakdown and galleries."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.discovery import RunIndex
from benchmarks.runs.history import HistoryRows, read_history_file
from benchmarks.runs.schema import GalleryCase, GalleryCases, GalleryFile, read_json
from benchmarks.utils.formatting import parse_breakdown_name

from .cells import format_difference, format_table
from .charts import Axis, Chart, Series, build_chart
from .rows import ReportRow
from .tables import ResultTable

MAX_CURVE_POINTS = 60
MAX_REFERENCE_ROWS = 50
"""The page embeds every row's difference from this many rows, so its script computes no statistics."""


class Section:
    """The input of `templates/section.html` for `table`. Errors in the files that it reads go to `index`."""

    def __init__(self, table: ResultTable, index: RunIndex) -> None:
        self.table = table
        self.index = index
        self.metric = table.protocol.metric_spec
        self.formatted = format_table(table)
        self.row_numbers = {row: number for number, row in enumerate(table.rows, 1)}
        self.axis_label = self.metric.label
        if self.metric.unit not in ("", "%"):
            self.axis_label += f" ({self.metric.unit})"
        breakdown_metric, self.breakdown_kind = parse_breakdown_name(self.metric.breakdown_key)
        self.breakdown_label = table.rows[0].first_result.get_metric_spec(breakdown_metric).label

    @cached_property
    def interval_axis(self) -> Axis:
        """The axis on which the table draws its intervals."""
        key = self.metric.key
        bounds = [bound for row in self.table.rows for bound in row.get_interval(key) or row.get_values(key)]
        return Axis.from_values("", bounds)

    def format_comparison(self, row: ReportRow, reference: ReportRow | None) -> tuple[Any, ...]:
        """Return `row - reference` as text and as a number, the verdict, and the verdict's caption."""
        if not (reference and (comparison := row.compare_with(reference))):
            return "", None, "", ""
        caption = f"against {self.row_numbers[reference]}"
        if not comparison.includes_seed_variance:
            caption += ", one seed"
        text = format_difference(self.metric, comparison)
        return text, round(comparison.difference, 6), comparison.verdict, caption

    @cached_property
    def comparisons(self) -> list[list[Any]]:
        """`format_comparison`, indexed by [reference][row]."""
        rows = self.table.rows
        return [[self.format_comparison(row, other) for row in rows] for other in rows[:MAX_REFERENCE_ROWS]]

    @property
    def charts(self) -> Iterator[Chart]:
        """The metric against FPS (one chart per device) and against GFLOPs, then the training curves."""
        label, y = self.metric.label, self.axis_label
        charts = []
        for device in dict.fromkeys(row.device for row in self.table.rows):
            points = self._build_cost_series("frames_a_second", device)
            charts.append(build_chart(f"{label} against speed", device, "FPS", y, points, "x"))
        points = self._build_cost_series("gflops")
        validation = self._build_curves(f"val/{self.metric.key}")
        losses = self._build_curves("train/loss")
        charts += [
            build_chart(f"{label} against GFLOPs", "billions of multiply-adds", "GFLOPs", y, points, "x"),
            build_chart(f"Validation {label}", "the last weights are evaluated", "step", y, validation),
            build_chart("Training loss", "not comparable between models", "step", "loss", losses, "y"),
        ]
        return filter(None, charts)

    @cached_property
    def breakdown(self) -> dict[str, list[float | None]]:
        """For each class, range or video, every row's mean over its seeds."""
        key = self.metric.breakdown_key
        by_row = [[result.breakdown.get(key, {}) for result in row.results] for row in self.table.rows]

        def compute_mean(name: str, seeds: list[dict[str, float | None]]) -> float | None:
            values = [value for seed in seeds if (value := seed.get(name)) is not None]
            return fmean(values) if values else None

        names = dict.fromkeys(name for seeds in by_row for name in seeds[0])
        return {name: [compute_mean(name, seeds) for seeds in by_row] for name in names}

    @property
    def range_chart(self) -> Chart | None:
        """The `breakdown` as one line per row, for a breakdown by ordered ranges."""
        names = [name.removesuffix(f" {self.metric.unit}") for name in self.breakdown]
        x_axis = Axis.from_categories(self.metric.breakdown_axis_label, names)
        series = []
        for row, number in self.row_numbers.items():
            values = (by_row[number - 1] for by_row in self.breakdown.values())
            series.append(Series(number, row.label, [(x, y) for x, y in enumerate(values) if y is not None]))
        title = f"{self.breakdown_label} by {self.breakdown_kind}"
        return build_chart(title, "pooled over its pixels", x_axis, self.axis_label, series)

    @cached_property
    def pixel_percentages(self) -> dict[str, float]:
        """Each range's share of the evaluated pixels."""
        counts = self.table.rows[0].first_result.breakdown.get(self.metric.breakdown_count_key, {})
        total = sum(filter(None, counts.values())) or 1
        return {name: 100 * (counts.get(name) or 0) / total for name in self.breakdown}

    @cached_property
    def galleries(self) -> dict[ReportRow, list[GalleryCases]]:
        """Each row's cases, per seed."""
        return {row: list(map(self._read_gallery, row.gallery_paths)) for row in self.table.rows}

    @cached_property
    def samples(self) -> dict[str, dict[int, GalleryCase]]:
        """The cases of each row's first seed that has any, by sample id and row number."""
        samples: dict[str, dict[int, GalleryCase]] = {}
        for row, number in self.row_numbers.items():
            cases_by_seed = (gallery["samples"] for gallery in self.galleries[row])
            for case in next(filter(None, cases_by_seed), []):
                samples.setdefault(case["id"], {})[number] = case
        return samples

    @property
    def legend(self) -> dict[str, list[int]]:
        """The RGB color of each class in the galleries, in the order of the `breakdown`."""
        colors: dict[str, list[int]] = {}
        for gallery in (gallery for seeds in self.galleries.values() for gallery in seeds):
            for case in gallery["samples"] + gallery["worst"]:
                colors |= case["legend"]
        return {name: colors[name] for name in (*self.breakdown, *colors) if name in colors}

    def _build_cost_series(self, cost_key: str, device: str | None = None) -> Iterator[Series]:
        for row, number in self.row_numbers.items():
            if (cost := row.get_cost(cost_key)) and device in (None, row.device):
                point = cost, fmean(row.get_values(self.metric.key))
                yield Series(number, row.label, [point], row.get_interval(self.metric.key) or ())

    def _build_curves(self, key: str) -> Iterator[Series]:
        for row, number in self.row_numbers.items():
            yield Series(number, row.label, _compute_mean_curve(self._histories[row], key))

    @cached_property
    def _histories(self) -> dict[ReportRow, list[HistoryRows]]:
        histories = {}
        for row in self.table.rows:
            runs = (RunDirectory.from_result_directory(result.directory) for result in row.results)
            histories[row] = [self.index.try_read(read_history_file, run.history_path) or {} for run in runs]
        return histories

    def _read_gallery(self, path: Path) -> GalleryCases:
        document = self.index.try_read(read_json, path, GalleryFile) if path.exists() else None
        cases_by_metric = document["metrics"] if document else {}
        return cases_by_metric.get(self.metric.key, {"samples": [], "worst": []})


def _compute_mean_curve(histories: list[HistoryRows], key: str) -> list[tuple[float, float]]:
    """Average `key` over the seeds at their common steps, and then over at most `MAX_CURVE_POINTS` bins."""
    curves = []
    for history in histories:
        curve = {step: row[key] for step, row in history.items() if math.isfinite(row.get(key, math.nan))}
        if curve:
            curves.append(curve)
    steps = sorted(set.intersection(*map(set, curves))) if curves else []
    if not steps:
        return []
    points = np.column_stack([steps, np.mean([[curve[step] for step in steps] for curve in curves], 0)])
    bins = np.array_split(points, min(MAX_CURVE_POINTS, len(steps)))
    return [tuple(bin_points.mean(0).tolist()) for bin_points in bins]
