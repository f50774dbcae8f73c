import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lightning_modules.feelvos import network


def test_split_first_layer_equals_one_separable_convolution(monkeypatch):
    monkeypatch.setattr(network, "MAX_CELLS_PER_CHUNK", 2 * 9 * 11)
    head, features, cues = (
        network.DynamicHead(256, 3, 256),
        torch.randn(1, 256, 9, 11),
        torch.rand(5, 3, 9, 11),
    )
    convs = head.shared, head.own
    for bias in (head.shared.depthwise.bias, head.own.depthwise.bias, head.shared.pointwise.bias):
        nn.init.normal_(bias)
    x = torch.cat([features.expand(5, -1, -1, -1), cues], 1)
    kernels, biases = (torch.cat([getattr(p.depthwise, name) for p in convs]) for name in ("weight", "bias"))
    x = F.conv2d(x, kernels, biases, padding=3, groups=259).relu()
    x = F.conv2d(x, torch.cat([p.pointwise.weight for p in convs], 1), head.shared.pointwise.bias).relu()
    torch.testing.assert_close(head(features, cues), head.rest(x)[:, 0], atol=1e-4, rtol=1e-4)


def test_official_initialization_leaves_distances_unsaturated():
    torch.manual_seed(0)
    embedding, head = network.Embedding(256, 100), network.DynamicHead(256, 3, 256)
    for weight, std in (
        (embedding.depthwise.weight[1:], 0.03),
        (embedding.pointwise.weight[..., 0, 0] - torch.eye(100, 256), 0.03),
        (head.shared.depthwise.weight, 0.33),
        (head.rest[0].pointwise.weight, 0.06),
        (head.rest[-1].weight, 0.01),
    ):
        assert weight.abs().max() <= 2 * std + 1e-6
        assert weight.std().item() == pytest.approx(0.88 * std, rel=0.1)  # after truncation at 2 sigma
    assert embedding.depthwise.weight[0, 0, 1, 1] > 0.9
    assert not any(
        p.any() for name, p in [*embedding.named_parameters(), *head.named_parameters()] if "bias" in name
    )
    cells = embedding(torch.randn(1, 256, 24, 24).relu())[0].flatten(1).T
    assert 0.2 < torch.pdist(cells).square().median() < 0.8
