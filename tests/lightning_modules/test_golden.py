"""Results that a release must keep, unless it raises a `model_version` or adds to `BEHAVIOR_CHANGES`."""

import json

import pytest

from benchmarks.config.models import discover_built_in_models
from tests.support.golden import (
    DATASETS,
    GOLDEN_PATH,
    compute_model_values,
    compute_sample_values,
    get_model_key,
)

GOLDEN_VALUES = json.loads(GOLDEN_PATH.read_text())


def assert_summaries_close(actual, expected):
    """The tolerance is relative to each tensor's standard deviation, the first value of its summary."""
    assert actual.keys() == expected.keys()
    for name, summary in expected.items():
        assert actual[name] == pytest.approx(summary, abs=1e-3 * summary[0]), name


@pytest.mark.parametrize("dataset_name", DATASETS)
def test_first_augmented_samples_match_golden_values(dataset_name):
    actual, expected = compute_sample_values(dataset_name), GOLDEN_VALUES[dataset_name]
    assert actual["ids"] == expected["ids"]
    assert_summaries_close(actual["fields"], expected["fields"])


@pytest.mark.parametrize("model_name", discover_built_in_models())
def test_model_matches_golden_values_of_its_version(model_name):
    assert get_model_key(model_name) in GOLDEN_VALUES, (
        "Record this version with `python -m tests.support.golden`."
    )
    actual, expected = compute_model_values(model_name), GOLDEN_VALUES[get_model_key(model_name)]
    assert actual["state_dict"] == expected["state_dict"]
    assert_summaries_close(actual["outputs"], expected["outputs"])
    assert actual["loss_terms"] == pytest.approx(expected["loss_terms"], rel=1e-3)
    assert actual["loss_after_three_steps"] == pytest.approx(expected["loss_after_three_steps"], rel=1e-2)
    assert actual["update_norm"] == pytest.approx(expected["update_norm"], rel=5e-2)
