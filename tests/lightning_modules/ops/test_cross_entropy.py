import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from lightning_modules.ops import cross_entropy

SEEDS, SIZES = st.integers(0, 1000), st.integers(1, 12)


@given(
    SEEDS,
    SIZES,
    SIZES,
    st.integers(1, 50),
    st.integers(1, 50),
    st.booleans(),
    st.sampled_from([1, 400, 1 << 20]),
)
def test_banded_cross_entropy_matches_torch_in_value_and_gradient(
    seed, h, w, height, width, align_corners, band_elements
):
    torch.manual_seed(seed)
    logits = (5 * torch.randn(2, 3, h, w, dtype=torch.float64)).requires_grad_()
    label, grad_output = (
        torch.randint(3, (2, height, width)),
        torch.rand(2, height, width, dtype=torch.float64),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cross_entropy, "CPU_BAND_ELEMENTS", band_elements)
        actual = cross_entropy.compute_upsampled_cross_entropy(logits, label, align_corners)
        actual_gradient = torch.autograd.grad(actual, logits, grad_output)
    upsampled = F.interpolate(logits, (height, width), mode="bilinear", align_corners=align_corners)
    expected = F.cross_entropy(upsampled, label, reduction="none")
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(actual_gradient, torch.autograd.grad(expected, logits, grad_output))


@given(SEEDS, st.integers(1, 70), st.integers(33, 200), st.booleans(), st.sampled_from([1, 300]))
def test_wide_map_with_large_logits_matches_torch(seed, w, width, align_corners, scale):
    torch.manual_seed(seed)
    logits, label = (scale * torch.randn(1, 3, 2, w)).requires_grad_(), torch.randint(3, (1, 5, width))
    actual = cross_entropy.compute_upsampled_cross_entropy(logits, label, align_corners)
    expected = F.cross_entropy(
        F.interpolate(logits, (5, width), mode="bilinear", align_corners=align_corners),
        label,
        reduction="none",
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=3e-5 * scale)
    gradients = (torch.autograd.grad(x.mean(), logits) for x in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)
