"""A user's own task, which shared code knows only through its declarations."""

import csv
from pathlib import Path

import numpy as np
import pytest

from lightning_modules.metrics.bootstrap import compute_intervals
from tests.support.helpers import build_overrides, list_runs, read_examples, read_result_json

(SOURCE,) = [example for example in read_examples("docs/custom-models.md") if "MetricSpec" in example]


def test_lower_is_better_metric_is_formatted_ranked_and_has_interval(cli):
    Path("mine.py").write_text(SOURCE)
    command = ("bench", "smoke", "--models", "mine.py:LogDepthNet", *build_overrides(scoring_images=8))
    cli(*command, *build_overrides(lr=1e-6)).assert_success()
    table = cli(*command, *build_overrides(lr=0.05)).assert_success()
    results = [read_result_json(run) for run in list_runs()]
    values = sorted(result["metrics"]["mae"] for result in results)
    assert values[0] < values[1]
    assert "MAE" in table
    assert any(f"{value:.3f} " in table for value in values)
    for result in results:
        low, high = result["intervals"]["mae"]
        assert low < result["metrics"]["mae"] < high
    rows = list(csv.DictReader(Path("runs/report.csv").read_text("utf-8-sig").splitlines()))
    assert [float(row["mean"]) for row in rows] == pytest.approx(values)
    assert not rows[1]["verdict"].startswith("better")
    assert "lower is better" in Path("runs/report.html").read_text()


def test_interval_of_signed_metric_is_not_clipped_at_zero():
    arrays = {"bias_numerator": -np.arange(1.0, 21), "bias_denominator": np.ones(20)}
    low, high = compute_intervals(arrays)["bias"]
    assert low < -10.5 < high < 0
