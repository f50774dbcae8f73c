import shlex
from dataclasses import asdict
from pathlib import Path

import pytest
import torch

from benchmarks.config.models import discover_built_in_models
from lightning_modules import load_weights
from lightning_modules.pidnet import PIDNetS
from lightning_modules.pidnet.authors import NORMALIZATION_KEYS, to_official_key
from tests.support.datasets import segmentation
from tests.support.helpers import make_dataset_info
from tests.support.planning import (
    create_plan,
    write_official_data,
)


def test_override_applies_only_to_models_that_accept_its_value():
    fusions = {
        run.spec.name: run.spec.config.get("model.fusion")
        for run in create_plan("smoke", "model.fusion=add").runs
    }
    assert (fusions["pidnet-s_scenes"], fusions["tcd_scenes"]) == ("add", "dffm")


def test_command_suggested_for_missing_weights_trains_from_scratch(cli, monkeypatch):
    write_official_data(monkeypatch)
    monkeypatch.setattr(discover_built_in_models()["pidnet-m"].cls, "alternative_weights", {})
    reason = create_plan("paper").skipped["pidnet-m_camvid"]
    assert "PIDNet_M_Cityscapes_test.pt" in reason
    assert "github.com/XuJiacong/PIDNet" in reason
    program, *arguments = shlex.split(reason.partition("from scratch: ")[2])
    assert program == "densebench"
    output = cli(*arguments, "--dry-run").assert_success()
    assert "pidnet-m_camvid" in output
    assert "scratch" in output
    assert "Skipped" not in output
    cli("bench", "paper", "--models", "pidnet-m").assert_refused(
        "nothing to run", "PIDNet_M_ImageNet.pth.tar"
    )


def test_parent_row_is_planned_before_its_child(monkeypatch):
    write_official_data(monkeypatch)
    plan = create_plan("paper", "init=pidnet-s_cityscapes_trainval", models=["pidnet-s"], datasets=["camvid"])
    parent, child = plan.runs
    assert (parent.spec.initial_weights.name, child.spec.initial_weights) == (
        "PIDNet_S_ImageNet.pth.tar",
        parent.directory.checkpoint_path,
    )


def test_evaluation_on_parent_training_split_is_rejected(cli, monkeypatch):
    write_official_data(monkeypatch)
    arguments = ("bench", "paper", "--models", "pidnet-s", "--set", "init=pidnet-s_cityscapes_trainval")
    cli(*arguments, "--dry-run").assert_refused("lindau_000000_000019", "train+val")


def test_init_cycle_is_rejected(cli):
    row = "  - {{name: {}, init: {}, model: pidnet-s, dataset: scenes}}\n"
    Path("mine.yaml").write_text("runs:\n" + row.format("a", "b") + row.format("b", "a"))
    cli("bench", "mine.yaml").assert_refused("a -> b -> a")


@pytest.mark.parametrize("file", ["authors.pt", "earlier.ckpt"])
def test_weights_without_detail_backbone_initialize_row_that_has_one(file):
    segmentation.write_camvid_segnet(Path("data"))
    state_dict = PIDNetS(make_dataset_info(3)).state_dict()
    torch.save(
        {to_official_key(key): x for key, x in state_dict.items() if key not in NORMALIZATION_KEYS},
        "authors.pt",
    )
    metadata = {"format": 1, "data": asdict(make_dataset_info(3)), "arguments": {"backbone": None}}
    torch.save({"state_dict": state_dict, "densebench": metadata}, "earlier.ckpt")
    (run,) = create_plan("quick", f"init={file}", models=["pidnet-s"]).runs
    model = PIDNetS(make_dataset_info(3), **run.settings.model_arguments)
    assert load_weights(model, file, for_training=True) == []
