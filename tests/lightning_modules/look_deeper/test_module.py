"""No official code exists to compare with, so these properties define our interpretation."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage

from datamodules import IGNORE_INDEX
from lightning_modules import load_weights
from lightning_modules.look_deeper import LookDeeper
from tests.support.datasets import rgbd
from tests.support.datasets.segmentation import create_stripes, save_image
from tests.support.helpers import (
    build_overrides,
    can_halve_loss,
    count_decoder_parameters,
    get_only_run,
    has_gradients,
    make_dataset_info,
    make_random_batch,
    read_result_json,
    read_state_dict,
)


def make_model(num_classes=5, **options):
    torch.manual_seed(0)
    return LookDeeper(make_dataset_info(num_classes), "test_resnet@random", width=16, **options).eval()


@pytest.mark.parametrize("size", [(240, 320), (67, 93)])
@pytest.mark.parametrize("bias", [-1, -1e3, 1e3])
def test_outputs_have_image_size_and_depth_in_range(size, bias):
    model = make_model()
    assert model.network.depth.output.bias.item() == -1
    torch.nn.init.constant_(model.network.depth.output.bias, bias)
    outputs = model.run(make_random_batch(size))
    assert (outputs["depth"].shape, outputs["segmentation"].shape) == ((2, 1, *size), (2, 5, *size))
    assert 0.001 <= outputs["depth"].min() <= outputs["depth"].max() <= 10


@pytest.mark.parametrize("invalid_depth", [0, math.nan, math.inf, 10, -1])
def test_invalid_target_pixels_do_not_affect_loss(invalid_depth):
    model, batch = make_model(), make_random_batch()
    batch["depth_truth"][:, 10:20] = invalid_depth
    outputs = model.run(batch)
    terms = model.loss(outputs, batch)
    sum(terms.values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
    changed = outputs["depth"].clone()
    changed[:, :, 10:20] = 7
    assert model.loss(outputs | {"depth": changed}, batch) == terms


@pytest.mark.parametrize("phi_s", [0, 0.5])
def test_depth_loss_reaches_semantic_decoder_only_through_lsu(phi_s):
    model = make_model()
    torch.nn.init.constant_(model.network.lsus[1].phi_s, phi_s)
    model.loss_terms(make_random_batch())["l_da"].backward()
    assert has_gradients(model.network.semantic) == bool(phi_s)


@pytest.mark.parametrize(("backbone", "count"), [("resnet18", 6_364_021), ("resnet50", 7_936_885)])
def test_decoder_parameter_count(backbone, count):
    assert count_decoder_parameters(LookDeeper(make_dataset_info(40), f"{backbone}@random")) == count


def test_model_overfits_two_images():
    assert can_halve_loss(make_model(num_classes=40))


def test_loss_terms_equal_reference_formulas():
    model, batch = make_model(), make_random_batch((67, 93))
    batch["depth_truth"][:, 30:34, 40:50] = 0
    outputs = model.run(batch)
    d, g, label = (
        x.detach().double().numpy() for x in (outputs["depth"][:, 0], batch["depth_truth"], batch["label"])
    )
    a, b, valid = np.log1p(d), np.log1p(g), g > 0
    l_da = ((g / 10 + 1 - np.minimum(a, b) / np.maximum(a, b)) * abs(d - g))[valid].mean()

    window, inner = (1, 3, 3), np.s_[:, 1:-1, 1:-1]
    all_valid = ndimage.minimum_filter(valid, window)[inner]
    edge = (ndimage.minimum_filter(label, window) != ndimage.maximum_filter(label, window)) | (
        label == IGNORE_INDEX
    )
    gradients = [
        [np.stack([ndimage.sobel(image, axis) / 8 for image in x]) for x in (d, g)] for axis in (0, 1)
    ]
    g_1, g_e = (
        sum(abs(predicted - e * target) for predicted, target in gradients)[inner][all_valid].mean()
        for e in (1, edge)
    )

    ln_p = -F.cross_entropy(
        outputs["segmentation"], batch["label"].long(), ignore_index=IGNORE_INDEX, reduction="none"
    )
    l_sf = (-0.25 * (1 - ln_p.exp()) ** 2 * ln_p)[batch["label"] != IGNORE_INDEX].mean().item()
    terms = {name: term.item() for name, term in model.loss(outputs, batch).items()}
    assert terms == pytest.approx({"l_da": l_da, "l_jg": g_1 + 0.1 * g_e, "l_sf": l_sf}, rel=1e-5)
    assert make_model(gradient_loss="depth").loss(outputs, batch)["l_jg"].item() == pytest.approx(
        g_1, rel=1e-5
    )


@pytest.mark.parametrize(
    ("options", "changed", "absent_name"),
    [
        ({"depth_weight": "alpha"}, {"l_da"}, None),
        ({"depth_weight": "uniform"}, {"l_da"}, None),
        ({"distance": "l2"}, {"l_da"}, None),
        ({"gradient_loss": "depth"}, {"l_jg"}, None),
        ({"gradient_loss": "none"}, {"l_jg"}, None),
        ({"focal_gamma": 0}, {"l_sf"}, None),
        ({"lsu": False}, set(), "lsus"),
        ({"suc": False}, {"l_da", "l_jg", "l_sf"}, "skips"),
        ({"semantic": False}, {"l_jg", "l_sf"}, "semantic"),
    ],
)
def test_option_changes_only_its_terms_and_builds_no_unused_parameters(options, changed, absent_name):
    batch, model = make_random_batch(), make_model(**options).train()
    default_terms = make_model().train().loss_terms(batch)
    terms = model.loss_terms({field: batch[field] for field in model.requirements.fields})
    assert {name for name in default_terms if terms.get(name) != default_terms[name]} == changed
    sum(terms.values()).backward()
    assert all(
        p.grad is not None and (absent_name or "?") not in name for name, p in model.named_parameters()
    )
    assert ("label" in model.requirements.fields) == ("semantic" not in options)


def test_attention_is_min_max_normalized_feature_energy():
    model, batch = make_model(), make_random_batch((64, 96))
    energy = model.network(model.normalize_input("image", batch["image"]))["o"].square().sum(1, keepdim=True)
    energy = F.interpolate(energy, (64, 96), mode="bilinear")[1, 0]
    expected = (energy - energy.min()) / (energy.max() - energy.min())
    torch.testing.assert_close(model.predict(batch)["attention"][1], expected, atol=1e-4, rtol=0)
    for parameter in model.network.depth.parameters():
        torch.nn.init.zeros_(parameter)
    torch.nn.init.constant_(model.network.depth.stages[-1][1].bias, 0.3)
    assert not model.predict(batch)["attention"].any()


def test_ground_truth_does_not_affect_prediction():
    model, batch = make_model(), make_random_batch()
    other = make_random_batch(seed=1) | {"image": batch["image"]}
    assert not torch.equal(other["depth_truth"], batch["depth_truth"])
    for variant in (other, {"image": batch["image"]}):
        torch.testing.assert_close(model.predict(variant), model.predict(batch), rtol=0, atol=0)


def test_ground_truth_files_affect_metrics_but_not_predictions(cli):
    rgbd.write_nyu_esanet(Path("data"))
    cli("bench", "smoke", "--models", "look-deeper").assert_success()
    for path in Path("data/nyuv2/test").glob("depth*/*.png"):
        save_image(path, np.full(rgbd.SIZE, 9000), np.uint16)
        save_image(path.parents[1] / "labels_40" / path.name, create_stripes([7], rgbd.SIZE))
    cli("evaluate", get_only_run()).assert_success()
    before, after = get_only_run(), get_only_run() / "scores/test"
    assert read_result_json(after)["metrics"]["rmse"] > read_result_json(before)["metrics"]["rmse"] + 1
    for name, columns in (("0001_depth.png", 5), ("0001_segmentation.png", 3)):
        panels = [
            np.hsplit(np.asarray(Image.open(f / "pictures" / name))[:382], columns) for f in (before, after)
        ]
        is_unchanged = [np.array_equal(a, b) for a, b in zip(*panels, strict=True)]
        assert is_unchanged == [True, False, True, False, True][:columns]


def test_d_max_changes_only_when_training_on_another_dataset(cli):
    rgbd.write_sun_official(rgbd.write_nyu_esanet(Path("data")))
    command = ("bench", "smoke", "--models", "look-deeper", *build_overrides(model__semantic="false"))
    cli(*command, "--datasets", "sunrgbd").assert_success()
    assert "trained on sunrgbd" in cli("evaluate", get_only_run(), "--dataset", "nyuv2").assert_success()
    trained = LookDeeper.load_from_checkpoint(get_only_run() / "last.ckpt")
    transferred = LookDeeper(replace(make_dataset_info(3), depth_cap=10.0), **trained.arguments).eval()
    load_weights(transferred, get_only_run() / "last.ckpt")
    assert torch.equal(
        transferred.predict(make_random_batch())["depth"], trained.predict(make_random_batch())["depth"]
    )
    cli(
        *command, "--datasets", "nyuv2", "--out", "tuned", *build_overrides(init=get_only_run())
    ).assert_success()
    assert read_state_dict(get_only_run())["d_max"] == 8
    assert read_state_dict(get_only_run("tuned"))["d_max"] == 10
