"""Multi-scale and sliding-window evaluation."""

import itertools
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from lightning_modules import SegmentationModule, Views
from lightning_modules.base.tta import DEFAULT_SCALES
from tests.support.datasets import segmentation
from tests.support.helpers import (
    TINY_DEPTH,
    build_overrides,
    get_only_run,
    make_dataset_info,
    make_random_batch,
    read_result_json,
    write_tiny,
)


def run_asymmetric_network(inputs):
    """Return logits that depend on the scale, the flip and the window."""
    kernel = torch.randn(4, 3, 5, 5, generator=torch.Generator().manual_seed(0))
    return {"logits": F.conv2d(inputs["image"], kernel, padding=2)}


def test_multi_scale_sums_softmax_over_scales_and_flips():
    image, expected = torch.randn(2, 3, 40, 60), 0
    for size in ((20, 30), (30, 45), (40, 60), (50, 75), (60, 90)):
        view = F.interpolate(image, size, mode="bilinear", antialias=True)
        for logits in (
            run_asymmetric_network({"image": view})["logits"],
            run_asymmetric_network({"image": view.flip(3)})["logits"].flip(3),
        ):
            expected = expected + F.interpolate(logits, (40, 60), mode="bilinear").softmax(1)
    torch.testing.assert_close(
        Views(DEFAULT_SCALES).aggregate_outputs(run_asymmetric_network, {"image": image}, (40, 60))["logits"],
        expected,
    )


def test_sliding_windows_average_logits_and_end_at_edge():
    image = torch.randn(1, 3, 50, 100)
    total, window_counts = torch.zeros(1, 4, 50, 100), torch.zeros(50, 100)
    for top, left in itertools.product((0, 14), (0, 32, 52)):
        window = ..., slice(top, top + 36), slice(left, left + 48)
        total[window] += run_asymmetric_network({"image": image[window]})["logits"]
        window_counts[window] += 1
    combined = Views(window=(36, 48)).aggregate_outputs(run_asymmetric_network, {"image": image}, (50, 100))
    torch.testing.assert_close(combined["logits"], total / window_counts)


class IdentityModel(SegmentationModule):
    inputs = ("image", "depth")

    def forward(self, image, depth):
        self.depths |= set(depth.unique().tolist())
        return image


@given(st.integers(1, 120), st.integers(1, 120), st.integers(32, 130), st.sampled_from([(), (1.0,)]))
def test_windows_and_flips_preserve_pixel_positions(height, width, side, scales):
    model, batch = IdentityModel(make_dataset_info(3)).eval(), make_random_batch((height, width))
    model.depths = set()
    batch["image"] = 255 * F.one_hot(batch["image"][:, 0].long() % 3, 3).movedim(3, 1).byte()
    expected = model.predict(batch)["segmentation"]
    model.scoring_views = Views(scales, (side, 162 - side))
    assert torch.equal(model.predict(batch)["segmentation"], expected)


def test_scaling_preserves_depth_values():
    model, batch = IdentityModel(make_dataset_info(3)).eval(), make_random_batch()
    batch["depth"] = torch.where(batch["depth"] > 4, 0, 2.5)
    model.depths, model.scoring_views = set(), Views(DEFAULT_SCALES, (40, 40))
    model.predict(batch)
    assert model.depths == {0, 2.5}


def test_tta_reuses_weights_and_is_named_in_outputs(cli):
    command = ("bench", "smoke", "--models", write_tiny(), *build_overrides(scoring_images=2))
    cli(*command).assert_success()
    checkpoint_mtime = (get_only_run() / "last.ckpt").stat().st_mtime_ns
    tta_overrides = build_overrides(
        score="[test, {split: test, multi_scale: true}, {split: test, window: true}]"
    )
    command_result = cli(*command, *tta_overrides)
    assert (get_only_run() / "last.ckpt").stat().st_mtime_ns == checkpoint_mtime
    results = {
        read_result_json(directory)["views"]: read_result_json(directory)
        for directory in (get_only_run(), *get_only_run().glob("scores/*"))
    }
    assert results.keys() == {None, "multi-scale + flip", "sliding 64x64"}
    assert len({result["metrics"]["miou"] for result in results.values()}) == 3
    for name in ("multi-scale + flip", "sliding 64x64"):
        (table,) = (table for table in command_result.assert_success().split("scenes test") if name in table)
        assert f"{results[name]['metrics']['miou']:.2f}" in table
        assert name in command_result.err
    assert "done" in cli(*command, *tta_overrides, "--dry-run").assert_success()

    assert "test, multi-scale + flip" in cli("evaluate", get_only_run(), "--multi-scale").assert_success()
    assert (
        read_result_json(get_only_run() / "scores/test-multi-scale-flip-2")["metrics"]
        == results["multi-scale + flip"]["metrics"]
    )
    output = cli("evaluate", get_only_run(), "--multi-scale", "1,0.5", "--window", "40,64").assert_success()
    assert "multi-scale 0.5/1 + flip, sliding 64x40" in output


@pytest.mark.parametrize(("model", "metric_key"), [("look-deeper", "miou"), ("tcd", "first_stage_miou")])
def test_tta_evaluates_segmentation_outputs_only(cli, model, metric_key):
    cli(
        "bench",
        "smoke",
        "--models",
        model,
        *build_overrides(score="{split: test, multi_scale: [1]}", scoring_images=1),
    ).assert_success()
    metrics = read_result_json(get_only_run())["metrics"]
    assert metric_key in metrics
    assert "rmse" not in metrics


def test_submission_supports_multi_scale(cli):
    segmentation.write_cityscapes(Path("data"))
    cli(
        "bench", "smoke", "--models", write_tiny(), *build_overrides(score="{split: test, multi_scale: true}")
    ).assert_success()
    assert (get_only_run() / "submission.zip").exists()


@pytest.mark.parametrize(
    ("entry", "messages"),
    [
        ("multi_scale: [0]", ["Scales must be above 0"]),
        ("multi_scale: [100]", ["up to 4"]),
        ("window: [1, 1]", ["at least 32"]),
        ("multiscale: true", ["multiscale"]),
    ],
)
def test_invalid_tta_setting_is_rejected_before_training(cli, entry, messages):
    cli("bench", "smoke", *build_overrides(score=f"{{split: test, {entry}}}")).assert_refused(*messages)
    assert not Path("runs").exists()


def test_tta_is_rejected_for_depth_model(cli):
    command = ("bench", "smoke", "--models", write_tiny(TINY_DEPTH))
    cli(*command, *build_overrides(score="{split: test, window: true}")).assert_refused("predicts no classes")
