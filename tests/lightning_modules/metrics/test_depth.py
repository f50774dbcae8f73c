"""Depth metrics against reference values and formulas."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules import NYUDv2
from lightning_modules import Depth
from lightning_modules.metrics.depth import DepthProtocol
from tests.support.helpers import (
    compute_reference_depth_metrics,
)

NYU_TASK = Depth(NYUDv2().official_info)


def compute_metrics(pairs, protocol=NYU_TASK.protocol):
    return protocol.compute_metrics(
        np.stack([protocol.compute_statistics(np.float32(d), np.float32(g)) for d, g in pairs])
    )


def test_constant_baselines_match_reference_on_nyuv2(shared):
    dataset = NYUDv2(shared / "data")
    train, test = (
        [dataset.read(i, ["depth_truth"])["depth_truth"] for i in dataset.items(s)] for s in ("train", "test")
    )
    mean = np.mean(train, 0, dtype=np.float64)
    for prediction, protocol, expected in (
        (np.full_like(mean, 2.5), NYU_TASK.protocol, [1.2105, 1.3735, 0.4017, 0.1599, 0.3814]),
        (mean, NYU_TASK.protocol, [1.0965, 1.2052, 0.4017, 0.1444, 0.4284]),
        (mean, DepthProtocol(10), [1.0937, 1.2003, 0.4026, 0.1447, 0.4297]),
    ):
        metrics = compute_metrics(((prediction, target) for target in test), protocol)
        assert [
            round(metrics[k], 4) for k in ("rmse", "rmse_pooled", "abs_rel", "log10", "delta1")
        ] == expected
    statistics = np.stack([NYU_TASK.compute_statistics(target, target) for target in test])
    pixels = NYU_TASK.compute_breakdown(statistics)["pixels_by_range"]
    assert [round(100 * n / sum(pixels.values()), 1) for n in pixels.values()] == [31.5, 54.3, 11.1, 2.4, 0.7]


def test_only_eigen_crop_is_evaluated():
    prediction = np.full((480, 640), 9.0)
    prediction[45:471, 41:601] = 2.5
    metrics = compute_metrics([(prediction, np.full((480, 640), 2.0))])
    assert [metrics[k] for k in ("rmse", "abs_rel", "delta1", "delta2")] == pytest.approx([0.5, 0.25, 0, 1])
    assert NYU_TASK.protocol.get_crop_slices((480, 640)) == np.s_[45:471, 41:601]
    assert NYU_TASK.protocol.get_crop_slices((240, 320)) == np.s_[22:235, 20:300]


def test_rmse_is_averaged_over_valid_images_and_pooled():
    metrics = compute_metrics([([[3]], [[2]]), ([[5]], [[2]]), ([[5]], [[0]])], DepthProtocol(10))
    assert (metrics["rmse"], metrics["rmse_pooled"]) == pytest.approx((2, math.sqrt(5)))


def test_invalid_targets_are_excluded_and_predictions_clamped():
    target = [[0, 0.001, 10, 12, np.nan, np.inf, 2, 2, 2]]
    metrics = compute_metrics([([[5, 5, 5, 5, 5, 5, 50, np.inf, -3]], target)], DepthProtocol(10))
    assert metrics["rmse"] == pytest.approx(math.sqrt((8**2 + 8**2 + 1.999**2) / 3))


def test_ranges_include_lower_edge_and_empty_range_is_nan():
    protocol = DepthProtocol(10)
    rows = [
        protocol.compute_statistics(np.float32([d]), np.float32([g]))
        for d, g in (([1, 1], [1.5, 2]), ([5, 9], [2, 8]))
    ]
    metrics = {
        name: list(column.values())
        for name, column in protocol.compute_metrics_by_range(np.stack(rows)).items()
    }
    assert metrics["pixels_by_range"] == [1, 2, 0, 0, 1]
    np.testing.assert_allclose(metrics["rmse_by_range"], [0.5, math.sqrt(5), np.nan, np.nan, 1])
    np.testing.assert_allclose(metrics["mean_error_by_range"], [-0.5, 1, np.nan, np.nan, 1])
    np.testing.assert_allclose(metrics["abs_rel_by_range"], [1 / 3, 1, np.nan, np.nan, 1 / 8], rtol=1e-6)


@given(st.integers(0, 10_000), st.integers(1, 40), st.integers(1, 40), st.sampled_from([8, 10, 80, math.inf]))
def test_metrics_match_reference_formulas(seed, height, width, cap):
    rng = np.random.default_rng(seed)
    target = np.float32(rng.lognormal(1.5, 1.2, (3, height, width)) * (rng.random((3, height, width)) > 0.2))
    target[0, 0, 0] = 2
    pairs = list(zip(np.float32(target * rng.lognormal(0, 0.4, target.shape) - 0.3), target, strict=True))
    assert compute_metrics(pairs, DepthProtocol(cap)) == pytest.approx(
        compute_reference_depth_metrics(pairs, cap), rel=1e-5
    )


def test_sums_are_accurate_on_large_image():
    metrics = compute_metrics([(np.full((4097, 4097), 2.1), np.full((4097, 4097), 2.0))], DepthProtocol(10))
    assert (metrics["rmse"], metrics["abs_rel"], metrics["delta1"]) == pytest.approx((0.1, 0.05, 1), rel=1e-5)
