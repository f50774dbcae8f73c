import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from datamodules import Cityscapes
from lightning_modules.pidnet import PIDNetS
from lightning_modules.pidnet.authors import NORMALIZATION_KEYS, to_official_key
from tests.support.datasets import custom, segmentation
from tests.support.helpers import (
    build_overrides,
    get_only_run,
    read_result_json,
    write_tiny,
)
from tests.support.planning import (
    DATA,
)

DEPTH_MODEL = """
from torch import nn
from lightning_modules import DepthModule

class Tiny(DepthModule):
    inputs = ("image", "depth")

    def __init__(self, data):
        super().__init__(data)
        self.head = nn.Conv2d(1, 1, 1)

    def forward(self, image, depth):
        return self.data.depth_cap / 4 + self.head((depth - self.data.depth_mean) / self.data.depth_std) / 9
"""


def test_evaluation_is_reproducible_from_run_directory_alone(cli):
    torch.save(timm.create_model("mobilenetv3_small_050").state_dict(), "w.pth")
    overrides = build_overrides(model__backbone="mobilenetv3_small_050@w.pth", model__align_corners="false")
    cli("bench", "smoke", "--models", "pidnet-s", *overrides).assert_success()
    Path("w.pth").unlink()
    run = get_only_run().rename("moved")
    first = read_result_json(run)
    for subdirectory in ("scores/test", "scores/test-2"):
        assert f"{first['metrics']['miou']:.2f}" in cli("evaluate", run).assert_success()
        assert read_result_json(run / subdirectory)["metrics"] == first["metrics"]
    file = ("--model", "pidnet-s", "--weights", run / "last.ckpt", "--dataset", "scenes")
    cli("evaluate", *file, "--set", "scoring_images=8").assert_success()
    assert read_result_json(get_only_run())["metrics"] == first["metrics"]
    cli("evaluate", *file, "--split", "train").assert_refused("cannot be evaluated")


def test_cityscapes_submission_from_official_weights_matches_metrics(cli):
    segmentation.write_cityscapes(DATA)
    torch.manual_seed(0)
    state = PIDNetS(Cityscapes.info).state_dict()
    torch.save(
        {f"model.{to_official_key(k)}": v for k, v in state.items() if k not in NORMALIZATION_KEYS},
        "authors.pt",
    )
    command = ("evaluate", "--model", "pidnet-s", "--weights", "authors.pt", "--dataset", "cityscapes")
    cli(*command).assert_success()
    assert "submission.zip" in cli(*command, "--split", "test").assert_success()
    assert read_result_json(get_only_run() / "scores/test")["metrics"] == {}

    with zipfile.ZipFile(get_only_run() / "scores/test/submission.zip") as archive:
        assert archive.namelist() == [f"berlin_00000{n}_000019_labelIds.png" for n in (0, 1)]
        for name in archive.namelist():  # the miniature dataset's test images are its val images
            mask = Image.open(io.BytesIO(archive.read(name)))
            assert (mask.mode, mask.size) == ("L", (56, 40))
            segmentation.save_image(f"pred/{name.replace('berlin', 'lindau')}", np.asarray(mask))
    outcome = cli(
        "score", "segmentation", "pred", "data/cityscapes/gtFine/val", "--dataset", "cityscapes", "--json"
    )
    assert json.loads(outcome.assert_success()) == read_result_json(get_only_run())["metrics"]


def test_split_with_private_labels_produces_submission(cli):
    segmentation.write_cityscapes(DATA)
    table = cli(
        "bench", "smoke", "--models", write_tiny(), *build_overrides(train="train+val", score="test")
    ).assert_success()
    assert "private labels" in table
    assert str(get_only_run() / "submission.zip") in table
    cli("evaluate", get_only_run(), "--split", "val").assert_refused(
        "lindau_000000_000019", "cannot be evaluated"
    )


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        ("", ["--model, --weights and --dataset"]),
        ("nowhere", ["nowhere", "run.json"]),
        ("--model pidnet-s --weights gone.pt --dataset scenes", ["gone.pt"]),
        ("{run} --dataset camvid", ["last.ckpt", "predicts 6 classes", "camvid has 11"]),
        ("{run} --set steps=3", ["no setting 'steps'"]),
        ("--model pidnet-s --weights {run}/last.ckpt --dataset scenes", ["does not fit"]),
    ],
)
def test_invalid_arguments_name_the_cause(cli, arguments, fragments):
    cli("bench", "smoke", "--models", write_tiny()).assert_success()
    segmentation.write_camvid_segnet(DATA)
    cli("evaluate", *arguments.format(run=get_only_run()).split()).assert_refused(*fragments)


def test_model_keeps_its_depth_statistics_and_metrics_use_the_evaluated_cap(cli):
    for name, training_depths, cap in (
        ("near", (1000, 2000), 10),
        ("far", (3000, 9000), 20),
        ("low", (1000,), 3),
    ):
        for split, names, values in (("train", "abcd", training_depths), ("test", "ef", (1000, 2000, 5000))):
            custom.write_custom_dataset(None, f"{split}/images/{{}}.png", names=names)
            custom.write_depth_maps(values, f"{split}/depth/{{}}.png", names)
        custom.write_dataset_config(f"units_per_metre: 1000\nmax_depth: {cap}")
        Path("own").rename(name)
    model, evaluations = write_tiny(DEPTH_MODEL), "[test, {split: test, dataset: low}]"
    cli(
        "bench", "smoke", "--models", model, "--datasets", "near", *build_overrides(score=evaluations)
    ).assert_success()
    run = get_only_run()
    cli("evaluate", run, "--dataset", "far").assert_success()
    cli(
        "evaluate", "--model", model, "--weights", run / "last.ckpt", "--dataset", "far", "--out", "other"
    ).assert_success()
    expected = read_result_json(run)["metrics"]
    assert (
        read_result_json(run / "scores/far-test")["metrics"]
        == read_result_json(get_only_run("other"))["metrics"]
        == expected
    )
    counts = [np.load(x / "stats.npz")["depth_pixels"].sum() for x in (run, run / "scores/low-test")]
    depth = np.array(Image.open("low/test/depth/e.png"))
    assert counts == [2 * depth.size, 2 * np.count_nonzero(depth < 3000)]
