import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from backbones.onednn import OneDnnLinear, use_onednn
from benchmarks.callbacks.inference_cost import measure_gflops


@given(shape=st.lists(st.integers(1, 9), max_size=3), bias=st.booleans(), transposed=st.booleans())
def test_onednn_linear_matches_torch_values_gradients_and_flops(shape, bias, transposed):
    reference, x = nn.Linear(12, 7, bias), torch.randn(*shape, 12)
    x = x.transpose(0, -1).contiguous().transpose(0, -1) if transposed else x
    model = nn.Sequential(copy.deepcopy(reference))
    use_onednn(model)
    with torch.no_grad():
        torch.testing.assert_close(model(x), reference(x))
        assert measure_gflops(lambda: model(x)) == pytest.approx(x.numel() * 7 / 1e9)
    for layer in (model, reference):
        layer(x).square().sum().backward()
    torch.testing.assert_close(model[0].weight.grad, reference.weight.grad)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="torch was built without MKL")
def test_replacement_shares_parameters_and_consumes_no_random_numbers():
    model = nn.Sequential(nn.Linear(3, 4), nn.Sequential(nn.Linear(4, 2, bias=False)))
    parameter_ids = {name: id(parameter) for name, parameter in model.named_parameters()}
    rng_state = torch.get_rng_state()
    use_onednn(model)
    assert type(model[0]) is type(model[1][0]) is OneDnnLinear
    assert {name: id(parameter) for name, parameter in model.named_parameters()} == parameter_ids
    assert torch.equal(torch.get_rng_state(), rng_state)
