"""Compares matching with the paper's definition, on a GPU if there is one."""

import math
from collections import Counter
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lightning_modules.feelvos import matching
from lightning_modules.feelvos.matching import (
    compute_global_distances,
    compute_local_distances,
    compute_sampled_distances,
)
from tests.support.reference_matching import match_all_pairs, match_by_offsets

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = st.tuples(st.integers(1, 30), st.integers(1, 30))


def make_inputs(seed, size, objects=4):
    """Return two embeddings, and masks with an empty object, a rare object and unassigned cells."""
    torch.manual_seed(seed)
    pair = (0.4 * torch.randn(2, 8, *size, device=DEVICE)).requires_grad_()
    weights = torch.tensor([*[1.0] * (objects - 2), 0.02, 0, 0.3], device=DEVICE)
    labels = torch.multinomial(weights, math.prod(size), replacement=True).view(size)
    return pair, labels == torch.arange(objects, device=DEVICE)[:, None, None]


def match_globally(pair, masks):
    return compute_global_distances(pair[0], [pair[1].permute(1, 2, 0)[mask] for mask in masks])


def assert_same_values_and_gradients(match, expected, pair):
    actual = match(pair)
    torch.testing.assert_close([actual, match(pair.detach())], [expected.float()] * 2, atol=1e-5, rtol=0)
    grad_output = torch.randn_like(actual)
    gradients = [
        torch.autograd.grad((x * grad_output).sum() + 0 * pair.sum(), pair)[0] for x in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@given(st.integers(0, 2**32), SIZES, st.sampled_from([(256, 2048), (7, 64)]))
def test_global_matching_equals_reference(seed, size, tile):
    pair, masks = make_inputs(seed, size)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(matching.GLOBAL_TILE_SHAPE, "cpu", tile)
        assert_same_values_and_gradients(
            lambda x: match_globally(x, masks), match_all_pairs(*pair.double(), masks), pair
        )


@given(
    st.integers(0, 2**32), SIZES, st.sampled_from([1, 2, 4]), st.sampled_from(["cpu", "gpu"]), st.booleans()
)
def test_local_matching_equals_reference(seed, size, window, device_kind, is_chunked):
    pair, masks = make_inputs(seed, size)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_get_device_kind", lambda _: device_kind)
        if is_chunked:
            patch.setattr(matching, "MAX_MASKED_SCORES", 1)
        expected = match_by_offsets(*pair.double(), masks, window)
        assert_same_values_and_gradients(lambda x: compute_local_distances(*x, masks, window), expected, pair)


@given(st.integers(0, 2**32), SIZES, st.sampled_from(["cpu", "gpu"]), st.booleans())
def test_batched_matching_equals_reference_of_each_clip(seed, size, device_kind, is_local):
    pairs, masks = zip(make_inputs(seed, size, 3), make_inputs(seed + 1, size, 4), strict=True)
    pair = torch.stack(pairs, 1)
    clip_indices = torch.tensor([0, 0, 0, 1, 1, 1, 1], device=DEVICE)

    def match_batch(pair):
        if is_local:
            return compute_local_distances(*pair, torch.cat(masks), 2, clip_indices)
        return compute_sampled_distances(*pair, torch.cat(masks).flatten(1), 900, clip_indices)

    match_clip = partial(match_by_offsets, window=2) if is_local else match_all_pairs
    expected = torch.cat([match_clip(*pair[:, clip].double(), masks[clip]) for clip in range(2)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_get_device_kind", lambda _: device_kind)
        patch.setattr(matching, "MAX_MASKED_SCORES", 1 << 21)
        assert_same_values_and_gradients(match_batch, expected, pair)


def test_sampled_cells_are_uniform_without_replacement():
    """With one-hot embeddings, a query has the distance 0 exactly if its own cell is in the sample."""
    torch.manual_seed(0)
    embedding = torch.eye(6, device=DEVICE).view(1, 6, 2, 3)
    masks = torch.tensor([1, 0, 1, 1, 0, 1], device=DEVICE).bool().expand(3000, -1)
    clip_indices = torch.zeros(3000, dtype=torch.long, device=DEVICE)
    is_sampled = compute_sampled_distances(embedding, embedding, masks, 2, clip_indices).flatten(1) < 0.1
    counts = Counter(tuple(np.flatnonzero(row)) for row in is_sampled.cpu().numpy())
    assert counts == pytest.approx(dict.fromkeys(combinations([0, 2, 3, 5], 2), 500), abs=80)


def test_local_window_is_clipped_at_frame_border():
    embedding, masks = torch.zeros(1, 40, 50), torch.zeros(2, 40, 50, dtype=torch.bool)
    masks[0], masks[1, 20, 3] = True, True
    full_mask, single_cell = compute_local_distances(embedding, embedding + 1, masks, 15)
    torch.testing.assert_close(full_mask, torch.full((40, 50), 1 - 2 / (1 + math.e)))
    assert (single_cell < 1).nonzero()[[0, -1]].tolist() == [[5, 0], [35, 18]]
    assert (single_cell < 1).sum() == 31 * 19


def test_frame_sized_window_equals_global_matching():
    pair, masks = make_inputs(0, (9, 13))
    torch.testing.assert_close(compute_local_distances(*pair, masks, 10**6), match_globally(pair, masks))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_matching_is_accurate_under_mixed_precision(dtype):
    """Far from the origin, a half-precision product would lose every digit of the distances."""
    pair, masks = make_inputs(0, (12, 20))
    pair = (pair.detach() + 8).to(dtype).requires_grad_()
    with torch.autocast(DEVICE, dtype):
        actual = match_globally(pair, masks), compute_local_distances(*pair, masks, 3)
        with torch.no_grad():
            without_gradients = match_globally(pair, masks), compute_local_distances(*pair, masks, 3)
    expected = match_all_pairs(*pair.double(), masks), match_by_offsets(*pair.double(), masks, 3)
    torch.testing.assert_close(
        [actual, without_gradients], [[x.float() for x in expected]] * 2, atol=2e-4, rtol=0
    )
    gradients = [torch.autograd.grad(sum(maps).sum(), pair)[0].float() for maps in (actual, expected)]
    assert (gradients[0] - gradients[1]).norm() < 0.03 * gradients[1].norm()


def test_equal_embeddings_have_zero_distance_and_gradient():
    embedding, masks = torch.randn(8, 5, 6, requires_grad=True), torch.ones(1, 5, 6, dtype=torch.bool)
    distances = compute_local_distances(embedding, embedding, masks, 2) + match_globally(
        [embedding] * 2, masks
    )
    distances.sum().backward()
    assert not distances.any()
    assert not embedding.grad.any()
