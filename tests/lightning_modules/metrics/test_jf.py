"""J and F against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.contract import find_nonzero_ids
from lightning_modules.metrics import jf
from lightning_modules.metrics.jf_frame import compare_masks
from tests.support.datasets.video import (
    compute_reference_j_and_f,
)
from tests.support.video_models import make_random_mask


@pytest.mark.parametrize(
    ("shift", "expected"), [(8, (0.851852, 1)), (9, (0.834862, 0.54)), (20, (2 / 3, 0.485))]
)
def test_shifted_square_matches_reference_at_480p(shift, expected):
    target = np.zeros((480, 854), np.uint8)
    target[200:300, 300:400] = 1
    assert compare_masks(target, np.roll(target, shift, 1)).scores[1] == pytest.approx(expected, abs=1e-6)


def test_full_mask_has_no_boundary():
    empty = np.zeros((480, 854), np.uint8)
    assert compare_masks(empty, empty + 1).scores == {1: (0, 1)}
    assert compare_masks(empty, empty).scores == {}


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 2, 9, 70, 130]),
    st.sampled_from([1, 2, 63, 64, 65, 127, 700, 1500]),
)
def test_frame_scores_match_reference(seed, height, width):
    rng = np.random.default_rng(seed)
    target = make_random_mask(rng, (height, width), [0, 0, 1, 7, 254, 255])
    prediction = np.roll(target * (target != 255), rng.integers(-9, 10, 2), (0, 1))
    prediction[rng.random(target.shape) < rng.choice([0, 1e-3, 0.2])] = 7
    if seed % 2:  # so that the objects lie inside a smaller window
        for mask in (target, prediction):
            mask[: height // 3] = mask[:, width // 2 :] = 0
    comparison = compare_masks(target, prediction)
    assert comparison.target_ids == find_nonzero_ids(target) == sorted(set(np.unique(target)) - {0})
    for object_id in (1, 7, 254):
        expected = compute_reference_j_and_f(target == object_id, prediction == object_id)
        assert comparison.scores.get(object_id, (1, 1)) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("radius", [17, 70, 140])
def test_tolerance_is_exact_on_wide_frames(radius):
    target = np.zeros((1, 125 * radius - 1), np.uint8)
    target[0, :500] = 1
    for shift, f in ((radius, 1), (radius + 1, 0)):
        prediction = (np.arange(target.size)[None] < 500 + shift).astype(np.uint8)
        assert compare_masks(target, prediction).scores[1][1] == f


def test_recall_is_strict_and_decay_rounds_half_up():
    assert jf.summarize_frame_scores(np.linspace(1, 0, 10))[2] == pytest.approx(0.777778, abs=1e-6)
    assert jf.summarize_frame_scores(np.linspace(1, 0, 400))[2] == pytest.approx(0.749, abs=5e-4)
    assert jf.summarize_frame_scores(np.array([1, 0.5, 0])) == pytest.approx((0.5, 1 / 3, 0.75))
    assert jf.summarize_frame_scores(np.array([0.3])) == (0.3, 0, 0)
