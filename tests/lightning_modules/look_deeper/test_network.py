import torch

from lightning_modules.look_deeper.network import LSU


def test_lsu_starts_as_identity_with_nonzero_gradients():
    lsu, (d, s) = LSU(), torch.randn(2, 1, 4, 3, 3)
    shared = lsu(d, s)
    assert torch.equal(torch.stack(shared), torch.stack([d, s]))
    torch.stack(shared).square().sum().backward()
    assert [bool(p.grad) for p in lsu.parameters()] == [True] * 4


def test_lsu_computes_both_outputs_from_its_inputs():
    lsu = LSU()
    lsu.load_state_dict(
        dict(zip(("phi_d", "phi_s", "gamma_d", "gamma_s"), torch.arange(1.0, 5), strict=True))
    )
    assert lsu(torch.tensor(1.0), torch.tensor(10.0)) == (1 + 1 + 20, 10 + 3 + 40)
