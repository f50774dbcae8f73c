"""Confidence intervals against SciPy and against simulations with known values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lightning_modules.metrics import iou, jf
from lightning_modules.metrics.bootstrap import Estimate, compute_intervals
from lightning_modules.metrics.depth import DepthProtocol
from lightning_modules.metrics.ratios import Ratio, build_ratios, build_ratios_by_range
from lightning_modules.tcd.module import FirstStage
from tests.support.helpers import make_dataset_info
from tests.support.simulations import Simulation


def estimate_mean(values):
    return Estimate.from_ratio(Ratio(np.array(values, float)[:, None], np.ones((len(values), 1))))


def estimate_seed_mean(values):
    """Every item of a run has the same value, so only the seeds vary."""
    return Estimate.from_seeds([estimate_mean([value] * 10) for value in values])


@given(st.integers(0, 10**6), st.integers(1, 9))
def test_ratios_equal_their_metrics(seed, image_count):
    rng, protocol = np.random.default_rng(seed), DepthProtocol(10)
    labels = rng.choice(np.uint8([0, 1, 2, 4, 255]), (image_count, 2, 3, 3))
    labels[0, 0, 0, 0] = 0
    counts = np.stack(
        [iou.SparseConfusionMatrix.from_label_maps(*pair).count_class_pixels(6) for pair in labels]
    )
    depths = rng.uniform(0.1, 9, (image_count + 1, 2, 4, 4)).astype(np.float32)
    depths[-1, 1] = 0
    sums = np.stack([protocol.compute_statistics(*pair) for pair in depths])
    videos = np.repeat(np.arange(image_count + 1), 3)
    rows = np.column_stack(
        [videos, videos, np.arange(len(videos)) % 3, videos % 2, rng.random((len(videos), 6))]
    )
    rows[rows[:, 2] == 0, 4:] = np.nan
    stage = FirstStage(make_dataset_info(6))
    for arrays, metrics, names in (
        (stage.to_stored_arrays(counts), stage.compute_metrics(counts), ["first_stage_miou"]),
        (protocol.to_stored_arrays(sums), protocol.compute_metrics(sums), ["rmse", "rmse_pooled"]),
        (jf.split_columns(rows), jf.compute_metrics(rows), ["jf", "unofficial_jf"]),
    ):
        assert {k: x.value for k, x in build_ratios(arrays).items()} == pytest.approx(
            {k: metrics[k] for k in names}
        )
        assert all(
            low <= metrics[name] + 1e-9 <= high + 2e-9
            for name, (low, high) in compute_intervals(arrays).items()
        )
    expected = {k: v for k, v in protocol.compute_metrics_by_range(sums)["rmse_by_range"].items() if v == v}
    if (far := depths[:, 1] >= 6).any():
        expected["beyond 6 m"] = np.sqrt(np.mean((depths[:, 0] - depths[:, 1])[far] ** 2, dtype=np.float64))
    assert {
        k: x.value for k, x in build_ratios_by_range(protocol.to_stored_arrays(sums)).items()
    } == pytest.approx(expected)


def test_interval_matches_scipy_bootstrap():
    ((arrays,),) = Simulation("miou", 400, 0).sample_statistics(np.random.default_rng(0), [0], seed_count=1)
    counts = np.stack([arrays[name] for name in iou.COUNT_NAMES], 1)
    expected = stats.bootstrap(
        [np.arange(400)],
        lambda indices: iou.compute_metrics(counts[indices])["miou"],
        n_resamples=3000,
        random_state=0,
    ).confidence_interval
    assert compute_intervals(arrays)["miou"] == pytest.approx(
        expected, abs=0.06 * (expected.high - expected.low)
    )
    assert compute_intervals(arrays) == compute_intervals(arrays)


def test_objects_of_one_video_are_resampled_together():
    once = {"video": np.arange(20), "frames": np.ones(20), "unseen": np.zeros(20)}
    once |= dict.fromkeys("jf", np.random.default_rng(0).random(20))
    repeated = {name: np.repeat(x, 3) for name, x in once.items()}
    assert compute_intervals(repeated)["jf"] == pytest.approx(compute_intervals(once)["jf"], abs=1e-4)


def test_seed_variance_gives_student_and_welch_intervals():
    a, b = [70.0, 71.0, 73.5], [68.0, 68.4, 69.1, 68.8]
    assert estimate_seed_mean(a).interval == pytest.approx(
        stats.ttest_1samp(a, 0).confidence_interval(), abs=1e-4
    )
    welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert (estimate_seed_mean(a) - estimate_seed_mean(b)).interval == pytest.approx(welch, abs=1e-4)


def test_pairing_detects_small_consistent_difference():
    rng = np.random.default_rng(0)
    baseline, improvement = rng.uniform(20, 90, 30), rng.normal(1, 0.5, 30)
    a, b = estimate_mean(baseline + improvement), estimate_mean(baseline)
    assert a.interval.low < b.value < a.interval.high
    assert (a - b).interval == pytest.approx(
        stats.ttest_1samp(improvement, 0).confidence_interval(), abs=0.02
    )


def test_one_image_has_no_interval_and_two_are_not_significant():
    assert estimate_mean([50]).interval is None
    assert (estimate_mean([51, 63]) - estimate_mean([50, 60])).interval.low < 0


@pytest.mark.parametrize(
    "simulation",
    [Simulation("miou", 60, 0.1), Simulation("rmse", 100, 0.1), Simulation("jf", 20, 0.1)],
    ids=repr,
)
def test_coverage_and_false_positive_rates_are_nominal(simulation):
    rates = simulation.measure_coverage(trial_count=600)
    assert rates.pop("false positives") <= 8
    assert all(92 <= rate <= 98 for rate in rates.values()), rates
