import json
import zlib

import numpy as np
import pytest
import timm
import torch

from datamodules import Cityscapes
from lightning_modules import load_weights
from lightning_modules.pidnet import PIDNetL, PIDNetM, PIDNetS
from tests.support.helpers import make_dataset_info
from tests.support.pidnet_weights import get_official_state

SIZES = {"s": PIDNetS, "m": PIDNetM, "l": PIDNetL}


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def make_reference_tensor(key, shape):
    """Return the tensor that the official network had for `key` when its outputs were recorded."""
    if key.endswith("num_batches_tracked"):
        return torch.tensor(0)
    u = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape)
    if len(shape) == 4:
        gain = 0.25 if key.startswith("pag") else 8 if key == "spp.scale3.3.weight" else 1
        u = u * np.sqrt(3 / np.prod(shape[1:])) * gain
    elif key.endswith("running_var"):
        u = 1 + 0.5 * u
    elif key.endswith("weight"):
        u = 1 + 0.25 * u
    else:
        u = 0.1 * u
    return torch.tensor(u, dtype=torch.float32)


@pytest.mark.parametrize("size", SIZES)
def test_keys_and_outputs_match_official_network(shared, size, record_property):
    layout = json.loads((shared / f"reference/pidnet/{size}_layout.json").read_text())
    model = SIZES[size](Cityscapes.info).eval()
    assert {key: list(value.shape) for key, value in get_official_state(model).items()} == layout
    state = {f"model.{key}": make_reference_tensor(key, shape) for key, shape in layout.items()}
    torch.save(state | {"sem_loss.criterion.weight": torch.ones(19)}, "authors.pt")
    load_weights(model, "authors.pt")

    recorded = np.load(shared / f"reference/pidnet/{size}_outputs.npz")
    for memory_format in (torch.contiguous_format, torch.channels_last):
        image = (torch.tensor(recorded["input_int8"]) / 4).contiguous(memory_format=memory_format)
        with torch.no_grad():
            outputs = model.to(memory_format=memory_format).network(image, auxiliary=True)
        max_error = max(
            np.abs(outputs[key].numpy() - recorded[key]).max() for key in ("main", "aux_p", "aux_d")
        )
        record_property("largest difference", float(max_error))
        assert max_error < 1e-4


@pytest.mark.parametrize(
    ("size", "trunk", "without_heads", "with_heads"),
    [
        ("s", 4_280_480, 7_625_715, 7_720_935),
        ("m", 17_107_264, 28_538_515, 28_763_111),
        ("l", 23_377_984, 36_939_571, 37_314_311),
    ],
)
def test_parameter_counts_match_official_network(size, trunk, without_heads, with_heads):
    assert count_parameters(timm.create_model(f"pidnet_{size}")) == trunk
    assert (
        count_parameters(SIZES[size](make_dataset_info(19), aux_loss=False, boundary_loss=False))
        == without_heads
    )
    assert count_parameters(SIZES[size](make_dataset_info(19))) == with_heads


@pytest.mark.parametrize(
    ("options", "terms"),
    [
        ({"aux_loss": False, "boundary_loss": False, "ohem": False}, ["l2"]),
        ({"boundary_loss": False, "lateral": "none", "fusion": "add"}, ["l0", "l2"]),
        ({"boundary_aware_loss": False, "lateral": "add", "fusion": "bag"}, ["l0", "l1", "l2"]),
        ({"pyramid": "dappm", "backbone": "mobilenetv3_small_050@random"}, ["l0", "l1", "l2", "l3"]),
        (
            {"backbone": "test_vit:2@random", "detail_backbone": "test_resnet@random"},
            ["l0", "l1", "l2", "l3"],
        ),
        ({"backbone": "vit_tiny_patch16_224@random", "class_weights": [1, 2, 3]}, ["l0", "l1", "l2", "l3"]),
    ],
)
def test_ablation_trains_every_parameter(options, terms):
    torch.manual_seed(0)
    model = PIDNetS(make_dataset_info(3), **options)
    label = torch.randint(3, (2, 5, 6)).repeat_interleave(13, 1).repeat_interleave(13, 2).byte()
    loss = model.loss_terms({"image": torch.randint(256, (2, 3, 65, 78)).byte(), "label": label})
    assert list(loss) == terms
    assert all(term > 0 for term in loss.values())
    sum(loss.values()).backward()
    assert [name for name, p in model.named_parameters() if p.requires_grad and p.grad is None] == []
    assert count_parameters(model) != count_parameters(PIDNetS(make_dataset_info(3)))
