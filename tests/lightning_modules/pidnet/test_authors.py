import numpy as np
import pytest
import torch

from datamodules import CamVid, InputError
from lightning_modules import load_weights
from lightning_modules.pidnet import PIDNetM, PIDNetS
from lightning_modules.pidnet.authors import to_official_key
from tests.support.helpers import make_dataset_info
from tests.support.pidnet_weights import get_official_state

TRUNK_MODULES = ("conv1.", "layer1.", "layer2.", "layer3.", "layer4.")


def test_imagenet_checkpoint_initializes_trunk_only():
    trunk = {
        key: value
        for key, value in get_official_state(PIDNetS(make_dataset_info(19))).items()
        if key.startswith(TRUNK_MODULES)
    }
    classifier = {name: torch.zeros(2) for name in ("down5.0.weight", "last_layer.0.weight", "linear.bias")}
    torch.save({"state_dict": trunk | classifier, "best": np.float64(75.2)}, "imagenet.pth.tar")
    model = PIDNetS(make_dataset_info(19))
    new_keys = load_weights(model, "imagenet.pth.tar", for_training=True)
    assert torch.equal(get_official_state(model)["layer4.2.conv2.weight"], trunk["layer4.2.conv2.weight"])
    assert {to_official_key(key) for key in new_keys} == get_official_state(model).keys() - trunk.keys()
    with pytest.raises(InputError, match="not a complete model"):
        load_weights(model, "imagenet.pth.tar")

    del trunk["layer2.0.conv1.weight"]
    torch.save({"state_dict": trunk | classifier}, "incomplete.pth.tar")
    with pytest.raises(InputError, match=r"1 missing.*layer2\.0\.conv1\.weight"):
        load_weights(model, "incomplete.pth.tar", for_training=True)


def test_camvid_checkpoint_classes_are_reordered():
    state = get_official_state(PIDNetS(make_dataset_info(11)))
    state["final_layer.conv2.bias"] = state["seghead_p.conv2.bias"] = torch.arange(11.0)
    torch.save({f"model.{key}": value for key, value in state.items()}, "camvid.pt")
    model = PIDNetS(CamVid().info)
    load_weights(model, "camvid.pt")
    order = [9, 1, 3, 6, 7, 10, 8, 4, 2, 5, 0]
    assert (
        model.network.final_layer.conv2.bias.tolist() == model.network.seghead_p.conv2.bias.tolist() == order
    )
    assert torch.equal(model.network.final_layer.conv2.weight, state["final_layer.conv2.weight"][order])


def test_cityscapes_checkpoint_loads_only_into_compatible_models():
    torch.save(
        {
            "state_dict": {
                f"model.{k}": v for k, v in get_official_state(PIDNetS(make_dataset_info(19))).items()
            }
        },
        "city.pt",
    )
    new_keys = load_weights(PIDNetS(CamVid().info), "city.pt", for_training=True)
    assert {to_official_key(key).rpartition(".")[0] for key in new_keys} == {
        "final_layer.conv2",
        "seghead_p.conv2",
    }
    assert load_weights(PIDNetS(make_dataset_info(19), aux_loss=False, boundary_loss=False), "city.pt") == []
    with pytest.raises(InputError, match=r"4 of another shape"):
        load_weights(PIDNetS(CamVid().info), "city.pt")
    for incompatible_model in (
        PIDNetM(make_dataset_info(19)),
        PIDNetS(make_dataset_info(19), pyramid="dappm"),
        PIDNetS(make_dataset_info(19), "resnet18@random"),
    ):
        with pytest.raises(InputError, match=r"city\.pt: does not fit"):
            load_weights(incompatible_model, "city.pt", for_training=True)
