import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from backbones import Backbone, skip_pretrained_weights
from benchmarks.config.models import discover_built_in_models
from benchmarks.inference.optimize import make_dummy_batch, optimize_for_inference
from datamodules import Scenes
from lightning_modules import SegmentationModule
from lightning_modules.ops.conv_bn_fusion import compute_relative_error, fuse_conv_bn
from tests.support.helpers import has_equal_weights, make_dataset_info, make_random_batch


def randomize_norms(model):
    for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
        norm.running_mean.uniform_(-0.2, 0.2)
        norm.running_var.uniform_(1.5, 3)
        for parameter in norm.parameters():
            parameter.data.uniform_(0.3, 1)
    return model.eval()


class CustomForward(nn.Module):
    def __init__(self, compute):
        super().__init__()
        self.conv, self.other, self.norm = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
        self.compute = compute

    def forward(self, x):
        return self.compute(self, x)


def fuse_model(model, size=5):
    return fuse_conv_bn(model, lambda clone: {"y": clone(torch.ones(1, 3, size, size))})


def test_fusion_matches_worked_example():
    """2 (3 x + 1 - 4) / sqrt(9) + 5 = 2 x + 3"""
    conv, norm = nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1, eps=1)
    tensors = conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.weight, norm.bias
    for tensor, value in zip(tensors, (3, 1, 4, 8, 2, 5), strict=True):
        tensor.data.fill_(value)
    model = nn.Sequential(conv, norm).eval()
    with fuse_conv_bn(model, lambda clone: {"y": clone(torch.ones(1, 1, 2, 2))}):
        assert (conv.weight.item(), conv.bias.item()) == pytest.approx((2, 3))
        assert model(torch.full((1, 1, 1, 1), 10.0)).item() == pytest.approx(23)
    assert (conv.weight.item(), conv.bias.item()) == (3, 1)


@given(st.sampled_from([1, 3]), st.sampled_from([1, 3]), st.booleans(), st.booleans(), st.booleans())
def test_fusion_preserves_outputs_for_every_layer_configuration(kernel, groups, bias, affine, transposed):
    torch.manual_seed(0)
    conv = (nn.ConvTranspose2d if transposed else nn.Conv2d)(3, 6, kernel, 2, groups=groups, bias=bias)
    model, x = randomize_norms(nn.Sequential(conv, nn.BatchNorm2d(6, affine=affine))), torch.randn(2, 3, 9, 7)
    expected = model(x)
    with fuse_model(model) as fusion:
        assert fusion.fused_count == (0 if transposed and groups > 1 else 1)
        torch.testing.assert_close(model(x), expected)


@pytest.mark.parametrize(
    ("compute", "norm_count"),
    [
        (lambda m, x: m.norm(y := m.conv(x)) * y.shape[1], 1),
        (lambda m, x: m.norm(m.conv(x)) + m.norm(m.conv(-x)), 1),
        (lambda m, x: m.norm(y := m.conv(x)) + 1e-7 * y, 0),
        (lambda m, x: m.norm(m.conv(x)) + 1e-7 * m.conv(x), 0),
        (lambda m, x: m.norm(m.conv(x)) + 1e-7 * m.norm(m.other(x)), 0),
        (lambda m, x: m.norm(m.conv(x)) + 1e-7 * m.conv.weight.sum(), 0),
        (lambda m, x: m.norm(m.conv(x).relu_()), 0),
        (lambda m, x: m.norm(m.conv(x)) + m.conv.bias[0], 0),  # only the verification pass detects this
    ],
)
def test_only_exclusive_pairs_are_fused(compute, norm_count):
    model, x = randomize_norms(CustomForward(compute)), torch.randn(2, 3, 4, 4)
    expected = model(x)
    assert fuse_model(model).fused_count == norm_count
    torch.testing.assert_close(model(x), expected)


def test_timm_norms_keep_their_activation():
    model, x = randomize_norms(Backbone("mobilenetv3_large_100@random", [8])), torch.randn(1, 3, 64, 64)
    expected = model(x)[0]
    assert fuse_conv_bn(model, lambda clone: {"y": clone(torch.ones(1, 3, 32, 32))[0]}).fused_count > 10
    torch.testing.assert_close(model(x)[0], expected)


@pytest.mark.parametrize("name", ["pidnet-s", "tcd", "look-deeper", "feelvos"])
def test_built_in_model_outputs_are_preserved_and_weights_restored(name):
    torch.manual_seed(0)
    with skip_pretrained_weights():
        arguments = {} if name == "pidnet-s" else {"backbone": "resnet18"}
        model = randomize_norms(discover_built_in_models()[name].cls(Scenes.info, **arguments))
    batch, weights = make_dummy_batch(model, (75, 50), object_count=2), copy.deepcopy(model.state_dict())
    with torch.no_grad():
        expected = model.run(batch)
        with optimize_for_inference(model) as fusion:
            assert 0 < compute_relative_error(model.run(batch), expected) < 1e-5
    norm_count = sum(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    # PIDNet has 9 pre-activation norms in its pyramid and head, and 4 in unused auxiliary heads.
    assert norm_count - fusion.fused_count == (13 if name == "pidnet-s" else 0)
    assert has_equal_weights(model.state_dict(), weights)


@pytest.mark.parametrize("behavior", ["rejects_size", "caches_grid"])
def test_verification_does_not_break_fixed_size_model(behavior):
    class FixedSize(SegmentationModule):
        grid = None

        def __init__(self, data):
            super().__init__(data)
            self.layers = nn.Sequential(nn.Conv2d(3, 5, 1), nn.BatchNorm2d(5))

        def forward(self, image):
            assert behavior != "rejects_size" or image.shape[2] == 32
            self.grid = torch.rand(image.shape[2:]) if self.grid is None else self.grid
            return self.layers(image) + self.grid

    with optimize_for_inference(model := FixedSize(make_dataset_info(5))) as fusion:
        assert fusion.fused_count == (behavior == "caches_grid")
        assert model.predict(make_random_batch((32, 32)))["segmentation"].shape == (2, 32, 32)


def test_model_with_custom_input_runs_unfused():
    class Thermal(SegmentationModule):
        inputs = ("image", "heat")

        def __init__(self, data):
            super().__init__(data)
            self.layers = nn.Sequential(nn.Conv2d(3, 5, 1), nn.BatchNorm2d(5))

        def forward(self, image, heat):
            return self.layers(image * heat)

    with optimize_for_inference(model := Thermal(make_dataset_info(5))) as fusion:
        assert fusion.fused_count == 0
        assert model.predict(make_random_batch() | {"heat": torch.ones(2, 64, 96)})["segmentation"].ndim == 3


def test_norm_registered_under_two_names_is_fused_and_restored():
    model = randomize_norms(CustomForward(lambda m, x: m.alias(m.conv(x))))
    model.alias = norm = model.norm
    x = torch.randn(2, 3, 4, 4)
    expected = model(x)
    with fuse_model(model) as fusion:
        assert fusion.fused_count == 1
        torch.testing.assert_close(model(x), expected)
    assert model.alias is model.norm is norm


def test_norm_with_forward_hook_is_not_fused():
    model = randomize_norms(nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)))
    model[1].register_forward_hook(lambda *_: None)
    assert fuse_model(model).fused_count == 0
