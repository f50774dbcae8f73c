import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules import IGNORE_INDEX
from lightning_modules.look_deeper.losses import (
    compute_attention_loss,
    compute_focal_loss,
    compute_gradient_loss,
    compute_regularizer,
)
from tests.support.helpers import (
    make_random_batch,
)

DEPTHS = st.floats(0.001, 10)
RAMP = (2 + 0.1 * torch.arange(8.0)).expand(1, 6, 8)


def compute_l_da(d, g, **options):
    d, g = torch.as_tensor(d), torch.as_tensor(g)
    return compute_attention_loss(d, g, torch.ones_like(g, dtype=torch.bool), 10, **options)


def compute_l_jg(d, g, label=None):
    return compute_gradient_loss(d, g, torch.ones_like(g, dtype=torch.bool), label).item()


def test_attention_loss_matches_worked_example():
    d = torch.tensor(1.0, requires_grad=True)
    assert compute_regularizer(d, torch.tensor(3.0)).item() == pytest.approx(0.5)
    assert compute_l_da(d, 3.0, weight="alpha").item() == pytest.approx(0.3 * 2)
    assert compute_l_da(d, 3.0, distance="l2").item() == pytest.approx(0.8 * 4)
    loss = compute_l_da(d, 3.0)
    loss.backward()
    assert (loss.item(), d.grad.item()) == pytest.approx((1.6, -0.8))


@given(DEPTHS, DEPTHS | st.sampled_from([0.5, 1.0]))
def test_regularizer_is_in_unit_interval(d, g):
    assert 0 <= compute_regularizer(torch.tensor(d), torch.tensor(g)) < 1


def test_equal_error_has_higher_loss_at_larger_depth():
    assert (compute_l_da(1.5, 1.0).item(), compute_l_da(8.5, 8.0).item()) == pytest.approx(
        (0.172, 0.412), abs=5e-4
    )


def test_uniform_weight_is_mean_attention():
    assert compute_l_da([1.0, 1.0], [3.0, 1.0], weight="uniform").item() == pytest.approx((0.8 + 0.1) / 2 * 1)


def test_exact_prediction_is_penalized_only_for_gradients_inside_segments():
    assert compute_l_da(RAMP, RAMP) == compute_l_jg(RAMP, RAMP) == 0
    assert compute_l_jg(RAMP, RAMP, torch.zeros(1, 6, 8)) == pytest.approx(0.1 * 0.1)
    assert compute_l_jg(RAMP, RAMP, torch.full((1, 6, 8), IGNORE_INDEX)) == 0


def test_gradient_loss_equals_ramp_slope_and_ignores_offset():
    flat = torch.full((1, 6, 8), 2.0)
    assert (compute_l_jg(RAMP, flat), compute_l_jg(RAMP.mT, flat.mT)) == pytest.approx((0.1, 0.1))
    assert compute_l_jg(flat + 1, flat) == 0


@given(st.permutations(range(5)))
def test_gradient_loss_is_invariant_to_class_ids(order):
    batch, renumber = make_random_batch((24, 32)), torch.tensor([*order, *range(5, 256)])
    d, g, label = batch["depth"], batch["depth_truth"], batch["label"]
    assert compute_l_jg(d, g, renumber[label.long()]) == compute_l_jg(d, g, label) != compute_l_jg(d, g)


def test_focal_loss_at_probability_one_half():
    cross_entropy, label = torch.tensor([math.log(2), 9]), torch.tensor([0, IGNORE_INDEX])
    assert compute_focal_loss(cross_entropy, label).item() == pytest.approx(0.0433, abs=5e-5)
    assert compute_focal_loss(cross_entropy, label, gamma=0).item() == pytest.approx(0.25 * math.log(2))


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_gradient_is_finite_at_probability_one(gamma):
    cross_entropy = torch.zeros(1, requires_grad=True)
    compute_focal_loss(cross_entropy, torch.zeros(1), gamma).backward()
    assert cross_entropy.grad.isfinite().all()
