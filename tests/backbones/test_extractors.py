import os

import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from backbones import Backbone, BackboneError, skip_pretrained_weights


@pytest.mark.parametrize("name", ["resnet18", "convnext_atto", "mobilenetv3_small_050", "pidnet_s"])
def test_local_weights_reproduce_timm_features(name):
    full_model = timm.create_model(name).eval()
    save_file(full_model.state_dict(), "w.safetensors")
    image = torch.randn(1, 3, 64, 96)
    actual = Backbone(f"{name}@w.safetensors", [32]).eval()(image)[0]
    torch.testing.assert_close(actual, getattr(full_model, "forward_features", full_model)(image))


def test_local_weights_load_into_single_channel_vit():
    full_model = timm.create_model("vit_tiny_patch16_224").eval()
    torch.save(full_model.state_dict(), "w.pth")
    grayscale = torch.randn(1, 1, 224, 224)
    actual = Backbone("vit_tiny_patch16_224@w.pth", [16], in_channels=1).eval()(grayscale)[0]
    expected = full_model.forward_features(grayscale.expand(1, 3, 224, 224))[:, 1:]
    torch.testing.assert_close(actual.flatten(2).transpose(1, 2), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["resnet18", "convnext_atto", "vit_tiny_patch16_224", "pidnet_s"])
def test_mismatched_weights_file_raises(name):
    torch.save({"something.weight": torch.zeros(3)}, "wrong.pth")
    with pytest.raises(BackboneError, match=r"wrong\.pth"):
        Backbone(f"{name}@wrong.pth", [8])


def test_missing_weights_and_unknown_name_errors_give_remedy():
    with pytest.raises(BackboneError, match="pidnet_s@random"):
        Backbone("pidnet_s", [8])
    with pytest.raises(BackboneError, match=r"absent\.pth: no such file"):
        Backbone("resnet18@absent.pth", [8])
    with pytest.raises(BackboneError, match="Did you mean 'convnext_atto'"):
        Backbone("convnext_ato", [8])


def test_unreachable_hub_raises_unless_weights_are_skipped(monkeypatch):
    def raise_connection_error(*args, **kwargs):
        raise ConnectionError("no route to the hub")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", raise_connection_error)
    with pytest.raises(BackboneError, match="no route to the hub"):
        Backbone("resnet18", [8])
    with skip_pretrained_weights():
        assert Backbone("resnet18", [8]).channels == Backbone("resnet18@gone.pth", [8]).channels == [128]


@pytest.mark.skipif(not os.environ.get("CI"), reason="downloads weights; set CI=true to run it")
def test_hub_weights_reproduce_timm_features():
    image = torch.randn(1, 3, 65, 97)
    expected = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().forward_features(image)
    torch.testing.assert_close(Backbone("resnet18.a1_in1k", [32]).eval()(image)[0], expected)


def test_selected_blocks_are_concatenated_at_every_stride():
    full_model = timm.create_model("vit_tiny_patch16_224").eval()
    torch.save(full_model.state_dict(), "w.pth")
    image = torch.randn(1, 3, 224, 224)
    tokens, block_outputs = full_model._pos_embed(full_model.patch_embed(image)), []
    for block in full_model.blocks:
        tokens = block(tokens)
        block_outputs.append(full_model.norm(tokens)[:, 1:].transpose(1, 2).unflatten(2, (14, 14)))
    backbone = Backbone("vit_tiny_patch16_224:5 + 2@w.pth", [16, 32]).eval()
    fine, coarse = backbone(image)
    torch.testing.assert_close(fine, torch.cat([block_outputs[1], block_outputs[4]], 1))
    torch.testing.assert_close(coarse, F.avg_pool2d(fine, 2), atol=1e-4, rtol=0)
    assert (backbone.channels, len(backbone.extractor.model.blocks)) == ([384, 384], 5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("vit_tiny_patch16_224:13", "from 1 to 12"),
        ("vit_tiny_patch16_224:0+3", "from 1 to 12"),
        ("vit_tiny_patch16_224:", "followed by blocks"),
        ("vit_tiny_patch16_224:9,12", "followed by blocks"),
        ("vit_tiny_patch16_224:-1", "followed by blocks"),
        ("resnet18:2", "only a plain transformer"),
    ],
)
def test_invalid_blocks_are_rejected(name, message):
    with pytest.raises(BackboneError, match=message):
        Backbone(f"{name}@random", [16])


def test_unknown_name_without_near_match_gets_no_suggestion():
    with pytest.raises(BackboneError, match=r"no backbone 'qqq'\. timm\.list_models"):
        Backbone("qqq", [8])
