import pytest
import torch
import torch.nn.functional as F

from backbones import Backbone, backbone
from benchmarks.export.operators import DynamicSizeOperators


@pytest.mark.parametrize("operator", [F.adaptive_avg_pool2d, F.adaptive_max_pool2d, F.interpolate])
def test_replacement_operator_matches_torch(operator):
    for height in range(1, 60, 4):
        x = torch.randn(2, 3, height, 61 - height)
        for size in (1, 3, (6, 2), (82, 195)):
            with DynamicSizeOperators():
                actual = operator(x, size)
            torch.testing.assert_close(actual, operator(x, size))


@torch.no_grad()
def test_backbone_resampling_is_unchanged_during_export(monkeypatch):
    network = Backbone("test_vit@random", [4, 12, 32]).eval()
    image = torch.randn(1, 3, 70, 130)
    expected = network(image)
    monkeypatch.setattr(backbone, "is_exporting", lambda: True)
    torch.testing.assert_close(network(image), expected, atol=1e-4, rtol=0)
