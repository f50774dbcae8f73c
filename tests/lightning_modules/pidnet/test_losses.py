import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules import IGNORE_INDEX
from lightning_modules.pidnet.losses import PIDNetLoss, compute_boundary_target, select_hard_pixels

SEEDS, SIZES = st.integers(0, 1000), st.integers(1, 12)


@pytest.mark.parametrize("name", ["cityscapes", "camvid_style", "threshold_0p9_rules", "min_kept_rules"])
def test_loss_terms_match_official_values(shared, name, record_property):
    case = json.loads((shared / "reference/pidnet/loss_values.json").read_text())[name]
    arrays = {
        key: torch.tensor(value) for key, value in np.load(shared / "reference/pidnet/loss_case.npz").items()
    }
    weights = arrays["class_weights"].tolist() if case["class_weights"] else [1] * 19
    outputs = {key: arrays[key] for key in ("main", "aux_p", "aux_d")}
    terms = PIDNetLoss(weights, min_kept=case["min_kept"])(
        outputs, arrays["label"], arrays[case["boundary"]].bool()
    )
    factors = {"l0": 0.4, "l1": 20, "l2": 1, "l3": 1}
    max_error = max(abs(terms[key].item() / factor - case[key]) for key, factor in factors.items())
    record_property("largest difference", max_error)
    assert max_error < 1e-5
    assert sum(terms.values()).item() == pytest.approx(case["total"], abs=1e-4)


@given(SEEDS, st.integers(1, 60), st.sampled_from([0.0, 0.1, 1.0]))
def test_ohem_matches_sorting_reference(seed, min_kept, valid_fraction):
    torch.manual_seed(seed)
    probability, valid = 1 - torch.rand(50, dtype=torch.float64) ** 3, torch.rand(50) < valid_fraction
    ranked = sorted(probability[valid].tolist())
    threshold = max(0.9, ranked[min(min_kept, len(ranked) - 1)]) if ranked else 0
    assert torch.equal(
        select_hard_pixels(-probability.log(), valid, min_kept), valid & (probability < threshold)
    )


@given(SEEDS, SIZES, SIZES)
def test_boundary_target_matches_definition(seed, height, width):
    label = np.random.default_rng(seed).choice([0, 1, IGNORE_INDEX], (height, width), p=[0.85, 0.05, 0.1])
    expected = np.zeros_like(label, bool)
    for y, x in np.ndindex(label.shape):
        for ny, nx in ((y, x + 1), (y + 1, x - 1), (y + 1, x), (y + 1, x + 1)):
            if ny < height and 0 <= nx < width and {label[y, x], label[ny, nx]} == {0, 1}:
                expected[max(0, y - 1) : y + 3, max(0, x - 1) : x + 3] = True
    assert np.array_equal(compute_boundary_target(torch.tensor(label, dtype=torch.uint8)[None])[0], expected)


def test_boundary_aware_loss_is_differentiable_zero_without_predicted_boundary():
    outputs = {"main": torch.randn(2, 3, 2, 2, requires_grad=True), "aux_d": torch.full((2, 1, 2, 2), -9.0)}
    l3 = PIDNetLoss([1, 1, 1])(outputs, torch.randint(3, (2, 16, 16)).byte())["l3"]
    l3.backward()
    assert l3 == 0
    assert not outputs["main"].grad.any()
