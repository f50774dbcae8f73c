"""Reading weights files, and loading them into a model."""

from pathlib import Path

import pytest
import torch

from datamodules import InputError, Scenes
from lightning_modules import load_weights
from tests.support.helpers import make_dataset_info
from tests.support.small_model import SmallModel, fit_one_step


@pytest.mark.parametrize("prefix", ["", "module.", "model.", "module.model.", "_orig_mod."])
def test_wrapper_prefixes_are_stripped(prefix):
    source, target = SmallModel(make_dataset_info(3)), SmallModel(make_dataset_info(3))
    torch.save({prefix + key: value for key, value in source.state_dict().items()}, "w.pt")
    assert load_weights(target, "w.pt") == []
    assert torch.equal(target.model[3].weight, source.model[3].weight)


@pytest.mark.parametrize("for_training", [False, True])
def test_mismatched_keys_are_reported_and_nothing_loads(for_training):
    source, target = SmallModel(make_dataset_info(3)).state_dict(), SmallModel(make_dataset_info(3))
    before = target.model[0].weight.clone()
    torch.save({f"net.{key}": value for key, value in source.items()}, "prefixed.pt")
    with pytest.raises(
        InputError, match=r"(?s)prefixed\.pt.*9 missing.*9 unknown to the model: net\.model\.0"
    ):
        load_weights(target, "prefixed.pt", for_training=for_training)
    torch.save({key: value for key, value in source.items() if not key.startswith("model.3")}, "headless.pt")
    with pytest.raises(InputError, match=r"2 missing from the file: model\.3\.weight"):
        load_weights(target, "headless.pt", for_training=for_training)
    assert torch.equal(target.model[0].weight, before)


def test_class_layers_are_reinitialized_only_for_training():
    source = SmallModel(Scenes.info)
    fit_one_step(source).save_checkpoint("saved.ckpt")
    target = SmallModel(make_dataset_info(Scenes.info.num_classes))
    with pytest.raises(InputError, match="floor"):
        load_weights(target, "saved.ckpt")
    assert load_weights(target, "saved.ckpt", for_training=True) == ["model.3.weight", "model.3.bias"]
    assert torch.equal(target.model[0].weight, source.model[0].weight)
    assert not torch.equal(target.model[3].weight, source.model[3].weight)


class SideEffectPickle:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def test_invalid_files_are_rejected_without_executing_code():
    torch.save({"state_dict": SideEffectPickle()}, "trap.pt")
    torch.save([1, 2], "list.pt")
    torch.save({"densebench": {"format": 2}}, "newer.pt")
    Path("page.pt").write_text("<html>Sign in</html>")
    for name in ("trap.pt", "list.pt", "newer.pt", "page.pt", "absent.pt"):
        with pytest.raises(InputError, match=name):
            load_weights(SmallModel(make_dataset_info(3)), name)
    assert not Path("executed").exists()
