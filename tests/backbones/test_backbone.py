import pytest
import torch

from backbones import Backbone

FAMILIES = [
    "resnet18", "mobilenetv3_small_050", "convnext_atto", "xception41", "swin_tiny_patch4_window7_224",
    "vit_small_patch14_dinov2", "pidnet_s",
]  # fmt: skip


@pytest.mark.parametrize("name", [*FAMILIES, "efficientformer_l1", "pvt_v2_b0"])
def test_feature_shapes_match_strides_and_channels_at_any_size(name):
    backbone = Backbone(f"{name}@random", strides=[4, 8, 16, 32]).eval()
    for height, width in ((33, 47), (130, 230), (1, 1)):
        with torch.no_grad():
            maps = backbone(torch.randn(1, 3, height, width))
        expected = [
            (1, c, -(-height // s), -(-width // s))
            for c, s in zip(backbone.channels, (4, 8, 16, 32), strict=True)
        ]
        assert [x.shape for x in maps] == expected


@pytest.mark.parametrize("name", FAMILIES)
def test_every_trainable_parameter_gets_gradient_with_five_input_channels(name):
    backbone = Backbone(f"{name}@random", strides=[8], in_channels=5)
    backbone(torch.randn(2, 5, 40, 56))[0].square().sum().backward()
    trainable = [p for p in backbone.parameters() if p.requires_grad]
    assert trainable
    assert all(p.grad is not None for p in trainable)


def test_features_follow_requested_stride_order():
    maps = Backbone("convnext_atto@random", strides=[32, 2, 64, 32])(torch.randn(1, 3, 70, 70))
    assert [x.shape[-1] for x in maps] == [3, 35, 2, 3]


def test_vit_features_align_with_image():
    """With the blocks zeroed, a feature depends on its patch only, so a bright square keeps its position."""
    backbone = Backbone("vit_small_patch14_dinov2@random", strides=[4]).eval()
    with torch.no_grad():
        for name, parameter in backbone.named_parameters():
            if "gamma" in name or "pos_embed" in name or "bias" in name:
                parameter.zero_()
        image = torch.zeros(1, 3, 150, 201)
        image[..., 112:126, 168:182] = 1
        magnitude = backbone(image)[0][0].norm(dim=0)
    center = [
        4 * ((magnitude.sum(1 - axis) * (torch.arange(magnitude.shape[axis]) + 0.5)).sum() / magnitude.sum())
        for axis in (0, 1)
    ]
    assert center == pytest.approx([119, 175], abs=0.5)


@pytest.mark.parametrize(
    ("name", "mean"), [("resnet18", 0.485), ("xception41", 0.5), ("vit_tiny_patch16_224", 0.5)]
)
def test_mean_comes_from_pretrained_config(name, mean):
    assert Backbone(f"{name}@random", [16]).mean[0].item() == pytest.approx(mean)
