"""Metric specs of the built-in tasks, and their lookup."""

import pytest

from lightning_modules.metrics.spec import BUILTIN_METRICS, MetricSpec, get_metric_spec


@pytest.mark.parametrize(
    ("key", "label", "decimals", "role", "primary_key"),
    [
        ("miou", "mIoU", 2, "primary", "miou"),
        ("first_stage_miou", "first stage mIoU", 2, "secondary", "miou"),
        ("first_stage_pixel_acc", "first stage pixel accuracy", 2, "detail", "miou"),
        ("first_stage_iou", "first stage IoU", 2, "detail", "miou"),
        ("rmse_pooled", "pooled RMSE", 4, "detail", "rmse"),
        ("unofficial_jf", "unofficial J&F", 2, "secondary", "jf"),
        ("unofficial_j_unseen", "unofficial J unseen", 2, "detail", "jf"),
        ("mean_error", "mean error", 4, "detail", "mean_error"),
    ],
)
def test_key_without_stored_spec_resolves(key, label, decimals, role, primary_key):
    spec = get_metric_spec(key)
    assert (spec.key, spec.label, spec.decimals, spec.role) == (key, label, decimals, role)
    assert spec.belongs_to(primary_key)


def test_stored_spec_takes_precedence_over_built_in_suffix():
    spec = MetricSpec("boundary_f", "Boundary F", higher_is_better=False)
    assert get_metric_spec("boundary_f", [spec]) is spec


def test_error_metrics_rank_lower_values_higher():
    keys = {
        spec.key for spec in BUILTIN_METRICS if spec.compute_ranking_score(1) > spec.compute_ranking_score(2)
    }
    assert keys == {"rmse", "rmse_log", "rmse_pooled", "abs_rel", "log10", "j_decay", "f_decay"}
