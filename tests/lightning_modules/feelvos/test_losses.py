import pytest
import torch

from lightning_modules.feelvos.losses import compute_bootstrapped_cross_entropy, compute_top_k


def test_top_k_falls_to_final_fraction_at_half_progress():
    assert [compute_top_k(1000, 0.15, t) for t in (0, 0.25, 0.5, 1)] == [1000, 575, 150, 150]
    assert compute_top_k(3, 0.15, 1) == 1


@pytest.mark.parametrize(("top_k", "expected"), [(1, (4 + 3) / 2), (2, (3.5 + 3) / 2), (4, (2.5 + 3) / 2)])
@pytest.mark.parametrize("convert", [int, torch.tensor])
def test_bootstrapped_loss_is_per_sample_and_skips_ignored_pixels(top_k, expected, convert):
    losses = torch.tensor([[1.0, 4, 2, 3], [3, 9, 9, 9]])
    target = torch.tensor([[[0, 0, 0, 0]], [[0, 255, 255, 255]]])
    logits = torch.stack([torch.zeros(2, 4), losses.expm1().log()], 1)[:, :, None]
    loss = compute_bootstrapped_cross_entropy(logits, target, convert(top_k))
    assert loss.item() == pytest.approx(expected)
