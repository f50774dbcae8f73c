import pytest
import torch

from lightning_modules.tcd.blocks import DFFM, MPDM


@pytest.mark.parametrize(("bias", "depends_on_depth"), [(1e4, False), (-1e4, True)])
def test_saturated_dffm_gate_discards_depth(bias, depends_on_depth):
    dffm = DFFM(8, 8, 8, "dffm").eval()
    torch.nn.init.constant_(dffm.gate[0].bias, bias)
    rgb, depth, other = torch.randn(3, 1, 8, 6, 6)
    assert torch.equal(dffm(rgb, depth), dffm(rgb, other)) != depends_on_depth


def test_mpdm_receptive_field_has_radius_eight():
    torch.manual_seed(0)
    x = torch.randn(1, 32, 25, 25, requires_grad=True)
    MPDM(32).eval()(x)[0, :, 12, 12].sum().backward()
    offsets = x.grad[0].abs().sum(0).nonzero() - 12
    assert (offsets.amin(0).tolist(), offsets.amax(0).tolist()) == ([-8, -8], [8, 8])
