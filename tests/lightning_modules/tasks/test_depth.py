"""The depth task: its default loss, its visualization, and a model that implements only `forward`."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from datamodules import Cityscapes, InputError, NYUDv2, Scenes, ScenesDataModule
from lightning_modules import Depth, DepthModule
from tests.support.datasets import rgbd as mini
from tests.support.helpers import (
    TINY_DEPTH,
    build_overrides,
    get_only_run,
    make_dataset_info,
    read_examples,
    read_result_json,
    write_tiny,
)

NYU_TASK = Depth(NYUDv2().official_info)


class RedChannelModel(DepthModule):
    returns_nan = False

    def forward(self, image):
        return 4 + image[:, :1] * (math.nan if self.returns_nan else 1)


def evaluate_in_batches(model, batch_size):
    loader = DataLoader(ScenesDataModule().create_split_dataset("test", 5), batch_size=batch_size)
    return Trainer(accelerator="cpu", logger=False, enable_progress_bar=False).test(
        model, loader, verbose=False
    )


def test_metrics_are_independent_of_batch_size_and_nan_is_rejected():
    model = RedChannelModel(Scenes.info)
    assert evaluate_in_batches(model, 1) == evaluate_in_batches(model, 2) == evaluate_in_batches(model, 5)
    model.returns_nan = True
    with pytest.raises(InputError, match="test_0000: the predicted depth contains NaN"):
        evaluate_in_batches(model, 1)


@pytest.mark.parametrize(("predicted", "loss", "gradient"), [(0, 2, -1), (-5, 7, -1), (2, 0, 0), (30, 28, 1)])
def test_default_loss_gradient_points_to_target(predicted, loss, gradient):
    output = torch.full((1, 1, 1, 5), float(predicted), requires_grad=True)
    (term,) = (
        Depth(make_dataset_info(1))
        .compute_loss(output, torch.tensor([[[2, 0, math.nan, math.inf, 10]]]))
        .values()
    )
    term.backward()
    assert (term.item(), output.grad.flatten().tolist()) == (loss, [gradient, 0, 0, 0, 0])


def test_batch_without_valid_depth_has_zero_loss():
    output = torch.ones(1, 1, 2, 2, requires_grad=True)
    (term,) = Depth(make_dataset_info(1)).compute_loss(output, torch.zeros(1, 2, 2)).values()
    term.backward()
    assert (term.item(), output.grad.abs().sum()) == (0, 0)


def test_multiple_channels_and_missing_depth_cap_are_rejected():
    with pytest.raises(InputError, match="3 channels, but depth has one"):
        NYU_TASK.decode_output(torch.ones(1, 3, 2, 2))
    with pytest.raises(InputError, match="cityscapes has no depth_cap"):
        RedChannelModel(Cityscapes.info)


def test_target_prediction_and_error_share_color_scale():
    task, image = Depth(make_dataset_info(1)), np.zeros((1, 4, 3), np.uint8)
    target, prediction = np.float32([[3, 3, 0, 1]]), np.float32([[6, 3, 3, 1]])
    maps = (target, prediction, task.compute_error_maps(prediction, target)["error"])
    names = {color: name for name, color in task.build_legend(*maps).items()}
    assert [[names[tuple(pixel)] for pixel in task.colorize_map(image, x)[0].tolist()] for x in maps] == [
        ["3 m", "3 m", "unknown or not evaluated", "1 m"],
        ["6 m", "3 m", "3 m", "1 m"],
        ["3 m", "0 m", "unknown or not evaluated", "0 m"],
    ]


def test_documented_model_outperforms_mean_depth(cli):
    (source,) = [example for example in read_examples("docs/custom-models.md") if "DepthModule" in example]
    Path("mine.py").write_text(source)
    overrides = build_overrides(model__backbone="test_resnet@random", lr=0.01)
    table = cli("bench", "quick", "--models", "mine.py:LinearDepth", *overrides).assert_success()
    result, stats = read_result_json(get_only_run()), np.load(get_only_run() / "stats.npz")
    assert result["metrics"]["rmse"] < 1.3  # the standard deviation of the depths is 1.76 m
    assert f"{result['metrics']['rmse']:.4f}" in table
    assert "mIoU" not in table
    per_image = np.sqrt(stats["depth_squared"].sum(1) / stats["depth_pixels"].sum(1))
    assert (per_image.mean(), len(per_image)) == (pytest.approx(result["metrics"]["rmse"]), 48)
    assert sum(result["breakdown"]["pixels_by_range"].values()) == 48 * 96 * 128
    assert "6-8 m" in cli("evaluate", get_only_run()).assert_success()


def test_inpainted_ground_truth_is_recorded_as_deviation(cli):
    mini.write_nyu_esanet(Path("data"), raw=False)
    assert "in-painted depth" in cli("bench", "smoke", "--models", write_tiny(TINY_DEPTH)).assert_success()
    result = read_result_json(get_only_run())
    assert result["scoring"]["depth"] == "in-painted"
    assert any("in-painted truth" in deviation for deviation in result["departures"])
