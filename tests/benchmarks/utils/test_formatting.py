import math

import pytest

from benchmarks.utils.formatting import format_interval, format_metric_value, format_metrics, print_breakdown
from lightning_modules.metrics.spec import MetricSpec

ANGLE = MetricSpec("angle", "angular error", higher_is_better=False, decimals=1)


@pytest.mark.parametrize(("value", "expected"), [(12.34, "12.3"), (12345, "12,345"), (math.nan, "undefined")])
def test_metric_value_uses_decimals_of_spec(value, expected):
    assert format_metric_value(ANGLE, value) == expected


def test_interval_shows_sign_on_request():
    assert format_interval(ANGLE, (-0.26, 1.0), sign="+") == "-0.3 to +1.0"


def test_metrics_use_custom_and_built_in_specs():
    text = format_metrics({"angle": 2.0, "first_stage_miou": 50.0}, {"angle": (1.0, 3.0)}, [ANGLE])
    assert text == "angular error 2.0 (95%: 1.0 to 3.0), first stage mIoU 50.00"


def test_breakdown_prints_one_table_per_grouping(capsys):
    print_breakdown({"angle_by_video": {"bear": 2.0}, "iou": {"road": 50.0}}, [ANGLE])
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if any(map(str.isalnum, line))]
    assert rows == [["Video", "angular", "error"], ["bear", "2.0"], ["Class", "IoU"], ["road", "50.00"]]
