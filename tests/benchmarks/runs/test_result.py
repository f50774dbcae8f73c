import json
from dataclasses import replace

import pytest

from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.result import Result
from datamodules.contract import InputError
from lightning_modules.metrics.spec import MetricSpec
from tests.support.fake_runs import create_fake_run


def test_result_without_metric_specs_uses_built_in_ones():
    (result,) = RunDirectory(create_fake_run("a")).results
    assert result.metric_specs == ()
    assert result.get_metric_spec("miou").label == "mIoU"


def test_metric_specs_and_integer_counts_survive_a_round_trip():
    (result,) = RunDirectory(create_fake_run("a")).results
    spec = MetricSpec("angle", "angular error", higher_is_better=False, decimals=1)
    expected = replace(result, metrics={"angle": 1.5}, metric_specs=(spec,), breakdown={"pixels": {"a": 3}})
    expected.write_file()
    actual = Result.from_file(expected.directory / "result.json")
    assert actual == expected
    assert actual.get_metric_spec("angle") == spec
    assert isinstance(actual.breakdown["pixels"]["a"], int)


def test_written_result_keeps_stored_keys_and_values():
    directory = create_fake_run("a", standing="unconfirmed", departures=["x"], left_out=["y"])
    path = directory / "result.json"
    before = json.loads(path.read_text())
    Result.from_file(path).write_file()
    after = json.loads(path.read_text())
    assert {key: after[key] for key in before} == before
    assert list(after["config"]) == list(before["config"])
    assert [after[key] for key in ("model", "dataset", "split", "seed")] == ["a", "toys", "test", 0]


@pytest.mark.parametrize(
    ("key", "value", "location"),
    [
        ("metrics", {"miou": "50"}, "metrics.miou"),
        ("departures", "text", "departures"),
        ("cost", {"seconds": -1}, "cost.seconds"),
        ("metric_specs", [{"key": "miou"}], "metric_specs.0.label"),
    ],
)
def test_invalid_value_is_reported_by_stored_key(key, value, location):
    path = create_fake_run("a", **{key: value}) / "result.json"
    with pytest.raises(InputError, match=f"result.json: is corrupt .{location}"):
        Result.from_file(path)
