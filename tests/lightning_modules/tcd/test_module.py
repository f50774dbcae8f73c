"""No official code exists to compare with, so these properties define our interpretation."""

import pytest
import torch
import torch.nn.functional as F

from datamodules import IGNORE_INDEX, InputError
from lightning_modules.tcd import TCD
from tests.support.helpers import (
    can_halve_loss,
    count_decoder_parameters,
    has_gradients,
    make_dataset_info,
    make_random_batch,
)

ABLATIONS = [
    ({}, None),
    ({"fusion": "sum"}, "dffms.0.gate"),
    ({"fusion": "rgb"}, "depth"),
    ({"mpdm": False}, "mpdms"),
    ({"dpm": False}, ".dpms"),
    ({"stages": 1}, "second_decoder"),
    ({"stages": 1, "fusion": "rgb", "mpdm": False, "aux_weight": 0}, "embed"),
    ({"aux_weight": 0}, None),
]


def make_model(backbone="test_resnet", num_classes=5, **options):
    torch.manual_seed(0)
    return TCD(
        make_dataset_info(num_classes), f"{backbone}@random", **{"high_width": 32, "low_width": 16} | options
    ).eval()


@pytest.mark.parametrize(
    ("backbone", "strides"),
    [
        ("test_resnet", [2, 4, 8, 16, 32]),
        ("vgg11", [2, 4, 8, 16, 32]),
        ("test_convnext", [4, 4, 8, 16, 32]),
        ("test_vit", [4, 4, 8, 16, 32]),
    ],
)
@torch.no_grad()
def test_both_outputs_have_image_size_for_every_backbone_family(backbone, strides):
    model = make_model(backbone)
    assert model.network.rgb_encoder.strides == model.network.depth_encoder.strides == strides
    for size in [(67, 93)] if backbone == "vgg11" else [(240, 320), (67, 93)]:
        outputs = model.run(make_random_batch(size))
        assert outputs["first_stage"].shape == outputs["segmentation"].shape == (2, 5, *size)


def test_depth_backbone_can_differ_from_rgb_backbone():
    model, batch = make_model("test_vit:2", depth_backbone="test_resnet@random"), make_random_batch((67, 93))
    assert model.network.rgb_encoder.channels != model.network.depth_encoder.channels
    first, second = (model.run(b)["segmentation"] for b in (batch, batch | {"depth": batch["depth"] + 1}))
    assert first.shape == (2, 5, 67, 93) and not torch.equal(first, second)


@pytest.mark.parametrize("fusion", ["dffm", "sum", "rgb"])
def test_depth_affects_output_unless_fusion_is_rgb(fusion):
    model, batch = make_model(fusion=fusion), make_random_batch()
    first, second = (model.run(b)["segmentation"] for b in (batch, batch | {"depth": batch["depth"] + 1}))
    assert torch.equal(first, second) == (fusion == "rgb")
    if fusion == "rgb":
        assert model.network.depth_encoder is None
        assert torch.equal(model.run({"image": batch["image"]})["segmentation"], first)
    else:
        with pytest.raises(InputError, match="TCD needs depth"):
            model.predict({"image": batch["image"]})


def test_first_stage_loss_does_not_reach_second_stage():
    model = make_model()
    model.loss_terms(make_random_batch())["hp"].backward()
    network = model.network
    assert not any(map(has_gradients, (network.dffms[:2], network.dpms, network.second_decoder)))
    assert all(map(has_gradients, (*network.dffms[2:], network.first_decoder)))


def test_first_classifier_gets_gradient_without_auxiliary_loss():
    model = make_model(aux_weight=0)
    terms = model.loss_terms(make_random_batch())
    assert list(terms) == ["fp"]
    terms["fp"].backward()
    assert has_gradients(model.network.first_decoder.classifier)


def test_second_stage_is_added_to_first_stage():
    model = make_model()
    assert not torch.equal(*map(model.run(make_random_batch()).get, ("segmentation", "first_stage")))
    for parameter in model.network.second_decoder.classifier.parameters():
        torch.nn.init.zeros_(parameter)
    assert torch.equal(*map(model.run(make_random_batch()).get, ("segmentation", "first_stage")))


def test_logits_at_ignored_pixels_do_not_affect_loss():
    model, batch = make_model(), make_random_batch((64, 96))
    outputs = {"h": torch.randn(2, 5, 64, 96), "correction": torch.randn(2, 5, 64, 96)}
    is_ignored = (batch["label"] == IGNORE_INDEX)[:, None]
    changed = {name: x + is_ignored * 50 * torch.randn_like(x) for name, x in outputs.items()}
    assert is_ignored.any()
    assert model.loss(changed, batch) == model.loss(outputs, batch)


@pytest.mark.parametrize(("options", "absent_name"), ABLATIONS)
def test_every_parameter_gets_gradient_under_every_option(options, absent_name):
    model = make_model(**options).train()
    sum(model.loss_terms(make_random_batch()).values()).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == []
    if absent_name:
        assert any(absent_name in name for name, _ in make_model().named_parameters())
        assert not any(absent_name in name for name, _ in model.named_parameters())


@pytest.mark.parametrize(
    ("backbone", "count"), [("resnet18", 14_893_456), ("resnet50", 16_294_288), ("resnet101", 16_294_288)]
)
def test_decoder_parameter_count(backbone, count):
    assert count_decoder_parameters(TCD(make_dataset_info(40), f"{backbone}@random")) == count


def test_model_overfits_two_images():
    assert can_halve_loss(make_model(num_classes=40))


@pytest.mark.parametrize("backbone", ["test_resnet", "test_convnext"])
@pytest.mark.parametrize("stages", [1, 2])
def test_loss_equals_full_size_cross_entropy_in_value_and_gradient(backbone, stages):
    model, batch = make_model(backbone, aux_weight=0.4, stages=stages), make_random_batch((67, 93))
    outputs, label = model.run(batch), batch["label"].long()
    expected = F.cross_entropy(outputs["segmentation"], label, ignore_index=IGNORE_INDEX)
    if stages == 2:
        expected = expected + 0.4 * F.cross_entropy(outputs["first_stage"], label, ignore_index=IGNORE_INDEX)
    actual, weights = sum(model.loss_terms(batch).values()), list(model.network.dffms.parameters())
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, weights), torch.autograd.grad(expected, weights))


@pytest.mark.parametrize("scoring_size", [None, 40, (50, 70)])
def test_depth_is_standardized_with_zero_at_holes_and_padding(scoring_size):
    model, batch, encoder_inputs = make_model(), make_random_batch((67, 93)), []
    batch["depth"] = torch.where(torch.rand(2, 67, 93) < 0.5, 0, 5.0)
    model.network.depth_encoder.register_forward_pre_hook(lambda _, inputs: encoder_inputs.extend(inputs))
    model.scoring_size = scoring_size
    model.predict(batch)
    assert encoder_inputs[0].unique().tolist() == [0, (5 - 3) / 2]
    assert not encoder_inputs[0][..., -1, :].any()


def test_encoders_share_no_parameters():
    network = make_model().network
    assert (network.rgb_encoder.in_channels, network.depth_encoder.in_channels) == (3, 1)
    assert not set(network.rgb_encoder.parameters()) & set(network.depth_encoder.parameters())
