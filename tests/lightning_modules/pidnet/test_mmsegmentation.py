"""Loading mmsegmentation's PIDNet checkpoints."""

import os
import re
from pathlib import Path

import pytest
import torch

from benchmarks.planning.suite import Suite
from datamodules import CamVid, InputError
from lightning_modules import load_weights
from lightning_modules.pidnet import PIDNet, PIDNetL, PIDNetM, PIDNetS
from lightning_modules.pidnet.authors import NORMALIZATION_KEYS, TRUNK_PREFIX
from tests.support.helpers import make_dataset_info
from tests.support.mmsegmentation_files import make_backbone_state, make_segmentor_state, save_checkpoint

STEM_BIASES = (f"{TRUNK_PREFIX}conv1.0.bias", f"{TRUNK_PREFIX}conv1.3.bias")


def make_random_model(model_class=PIDNetS, num_classes=19):
    """No two floating-point tensors are equal, so a swapped pair of keys is detected."""
    model = model_class(make_dataset_info(num_classes))
    for key, tensor in model.network.state_dict().items():
        if tensor.is_floating_point() and f"network.{key}" not in NORMALIZATION_KEYS:
            tensor.uniform_(0.5, 1.5)
    return model


def list_unequal_keys(model, source):
    expected = source.state_dict()
    return tuple(key for key, x in model.state_dict().items() if not torch.equal(x, expected[key]))


@pytest.mark.parametrize(("model_class", "tensor_count"), [(PIDNetS, 477), (PIDNetM, 477), (PIDNetL, 543)])
def test_segmentor_checkpoint_fills_every_tensor(model_class, tensor_count):
    source, model = make_random_model(model_class), model_class(make_dataset_info(19))
    state = make_segmentor_state(source)
    assert len(state) == tensor_count  # as in mmsegmentation's own network
    save_checkpoint(state, "segmentor.pth")
    assert load_weights(model, "segmentor.pth") == []
    assert list_unequal_keys(model, source) == STEM_BIASES
    assert not any(model.state_dict()[key].any() for key in STEM_BIASES)


def test_classifiers_are_reset_for_other_classes_and_never_reordered():
    save_checkpoint(make_segmentor_state(make_random_model()), "cityscapes.pth")
    new_keys = load_weights(PIDNetS(CamVid().info), "cityscapes.pth", for_training=True)
    assert {key.rpartition(".")[0] for key in new_keys} == {
        "network.final_layer.conv2",
        "network.seghead_p.conv2",
    }
    source, model = make_random_model(num_classes=11), PIDNetS(CamVid().info)
    save_checkpoint(make_segmentor_state(source), "camvid.pth")
    load_weights(model, "camvid.pth")
    assert list_unequal_keys(model, source) == STEM_BIASES


def test_backbone_checkpoint_initializes_every_ablation_and_must_contain_trunk():
    source = make_random_model()
    state = make_backbone_state(source)
    state["stem.0.conv.bias"] = source.state_dict()[STEM_BIASES[0]]
    torch.save(state | {"linear.weight": torch.zeros(2)}, "backbone.pth")
    for row in (row for row in Suite.load("ablations").experiments if row.dataset == "camvid"):
        model = PIDNetS(make_dataset_info(3), **row.resolve_settings().model_arguments)
        load_weights(model, "backbone.pth", for_training=True)
        for key in (
            STEM_BIASES[0],
            f"{TRUNK_PREFIX}layer4.2.bn2.running_var",
            "network.layer5.1.conv3.weight",
        ):
            assert torch.equal(model.state_dict()[key], source.state_dict()[key])
    with pytest.raises(InputError, match="not a complete model"):
        load_weights(PIDNetS(make_dataset_info(19)), "backbone.pth")
    del state["stem.4.0.conv1.conv.weight"]
    torch.save(state, "incomplete.pth")
    with pytest.raises(InputError, match=r"1 missing.*layer2\.0\.conv1\.weight"):
        load_weights(PIDNetS(make_dataset_info(19)), "incomplete.pth", for_training=True)


def test_mmengine_checkpoint_calls_no_pickled_function():
    class CreatesDirectory:
        def __reduce__(self):
            return os.makedirs, ("executed",)

    class CreatesFile:
        def __reduce__(self):
            return open, ("executed", "w")

    model = PIDNetS(make_dataset_info(19))
    save_checkpoint(make_segmentor_state(model), "function.pth", hook=CreatesFile())
    assert load_weights(model, "function.pth") == []
    save_checkpoint(make_segmentor_state(model), "blocked.pth", hook=CreatesDirectory())
    with pytest.raises(InputError, match="cannot be read as weights"):
        load_weights(model, "blocked.pth")
    assert not Path("executed").exists()


def test_every_suite_init_file_has_alternative_of_same_size():
    rows = [
        row
        for suite in ("paper", "ablations")
        for row in Suite.load(suite).experiments
        if row.settings.get("init")
    ]
    assert {row.settings["init"] for row in rows} == PIDNet.alternative_weights.keys()
    for row in rows:
        weights = PIDNet.alternative_weights[row.settings["init"]]
        dataset = "imagenet" if "ImageNet" in row.settings["init"] else "cityscapes"
        assert re.fullmatch(
            rf"{row.model.name}_.*{dataset}.*-{weights.sha256_prefix}\.pth", weights.file_name
        )
