import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from datamodules import BenchmarkDataModule, NYUDv2, SunRgbd
from lightning_modules.look_deeper import LookDeeper
from tests.support.datasets import rgbd as mini
from tests.support.datasets.segmentation import create_stripes, save_image
from tests.support.helpers import compute_reference_depth_metrics, get_only_run, read_result_json

DATA = Path("data")
DEPTH_MM = mini.create_depth_millimeters(0)
MILLIMETER_OPTIONS = ("--units-per-metre", 1000)


def write_map(path, pixels):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, pixels)
    else:
        save_image(path, pixels, np.asarray(pixels).dtype)


def score_depth(cli, *options, ground_truth="truth"):
    return json.loads(cli("score", "depth", "pred", ground_truth, "--json", *options).assert_success())


@pytest.mark.parametrize(
    ("write_data", "dataset_class", "ground_truth"),
    [
        (mini.write_nyu_esanet, NYUDv2, "data/nyuv2/test/depth_raw"),
        (mini.write_nyu_official, NYUDv2, "data/nyuv2/nyu_depth_v2_labeled.mat"),
        (mini.write_sun_official, SunRgbd, "data/sunrgbd"),
    ],
)
def test_score_matches_run_evaluation(cli, write_data, dataset_class, ground_truth):
    write_data(DATA)
    cli("bench", "smoke", "--models", "look-deeper").assert_success()
    model, run_metrics = (
        LookDeeper.load_from_checkpoint(get_only_run() / "last.ckpt"),
        read_result_json(get_only_run())["metrics"],
    )
    for batch in BenchmarkDataModule(dataset_class(DATA)).test_dataloader():
        name, predictions = batch["id"][0], model.predict(batch)
        write_map(f"pred/{name}.npy", predictions["depth"].numpy())
        write_map(f"rounded/{name}.png", (1000 * predictions["depth"][0]).round().to(torch.uint16).numpy())
        write_map(f"masks/{name}.png", predictions["segmentation"][0].numpy())
    options = ("--dataset", dataset_class.name, "--json")
    depth = score_depth(cli, *options, ground_truth=ground_truth)
    rounded = json.loads(cli("score", "depth", "rounded", ground_truth, *options).assert_success())
    classes = cli(
        "score", "segmentation", "masks", ground_truth.replace("depth_raw", "labels_40"), *options
    ).assert_success()
    assert depth | json.loads(classes) == pytest.approx(run_metrics, rel=1e-6)
    assert rounded == pytest.approx(depth, abs=2e-3)


def test_constant_prediction_matches_nyuv2_reference_values(cli, shared):
    for path in (shared / "data/nyuv2/test/depth").iterdir():
        write_map(f"pred/{path.name}", np.full((3, 4), 2500, np.uint16))
    output = cli("score", "depth", "pred", shared / "data/nyuv2", "--dataset", "nyuv2").assert_success()
    expected = ("RMSE 1.2105", "pooled RMSE 1.3735", "AbsRel 0.4017", "log10 0.1599", "delta1 0.3814")
    assert all(text in output for text in (*expected, "654 images", "in-painted", "8-10 m"))


def test_evaluation_crop_applies_only_with_nyuv2(cli):
    prediction = np.full((480, 640), 9000, np.uint16)
    prediction[45:471, 41:601] = 2500
    write_map("pred/a.png", prediction)
    write_map("truth/a.png", np.full((480, 640), 2000, np.uint16))
    metrics = score_depth(cli, "--dataset", "nyuv2")
    assert [metrics[k] for k in ("rmse", "abs_rel", "delta1")] == pytest.approx([0.5, 0.25, 0])
    assert score_depth(cli, *MILLIMETER_OPTIONS) == pytest.approx(
        compute_reference_depth_metrics([(prediction / 1000, np.full((480, 640), 2))])
    )
    assert score_depth(cli, *MILLIMETER_OPTIONS, "--max-depth", 2.5)["rmse"] == pytest.approx(0.5)


def test_sunrgbd_depth_is_decoded_and_capped(cli):
    write_map("truth/a.png", np.uint16([[16000, 6465, 0]]))
    write_map("pred/a.png", np.uint16([[2500, 1000, 1000]]))
    assert score_depth(cli, "--dataset", "sunrgbd")["rmse"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("ground_truth", "prediction", "units"),
    [
        (("png", DEPTH_MM), ("png", DEPTH_MM + 250), 1000),
        (("png", DEPTH_MM * 2), ("png", DEPTH_MM * 2 + 500), 2000),
        (("png", DEPTH_MM), ("npy", (DEPTH_MM / 1000 + 0.25)[None, ..., None]), 1000),
        (("png", DEPTH_MM), ("tiff", np.float32(DEPTH_MM / 1000 + 0.25)), 1000),
        (("npy", DEPTH_MM / 1000), ("png", DEPTH_MM + 250), 1),
        (("npy", np.float32(DEPTH_MM)), ("npy", DEPTH_MM + 250.0), 1000),
        (("tif", DEPTH_MM.astype(">u2")), ("npy", DEPTH_MM.astype(np.int64) + 250), 1000),
    ],
)
def test_all_file_formats_give_equal_rmse(cli, ground_truth, prediction, units):
    write_map(f"truth/room/a.{ground_truth[0]}", ground_truth[1])
    write_map(f"pred/room/a.{prediction[0]}", prediction[1])
    Path("pred/room/._a.png").write_text("metadata")
    assert score_depth(cli, "--units-per-metre", units)["rmse"] == pytest.approx(0.25, abs=1e-6)


def test_prediction_is_upsampled_and_invalid_pixels_are_ignored(cli):
    write_map("truth/a.png", np.uint16([[1000, 1500, 2500, 0]] * 2))
    write_map("pred/a.png", np.uint16([[1000, 3000]]))
    assert score_depth(cli, *MILLIMETER_OPTIONS)["rmse"] == 0


def test_poor_prediction_is_evaluated_and_empty_targets_are_counted(cli):
    for name, ground_truth in (("a", DEPTH_MM), ("b", 0 * DEPTH_MM)):
        write_map(f"truth/{name}.png", ground_truth)
        write_map(f"pred/{name}.png", np.full_like(DEPTH_MM, 100))
    assert (
        "over 1 images (1 more have no valid depth)"
        in cli("score", "depth", "pred", "truth", *MILLIMETER_OPTIONS).assert_success()
    )
    write_map("pred/a.png", 0 * DEPTH_MM)
    assert score_depth(cli, *MILLIMETER_OPTIONS) == pytest.approx(
        compute_reference_depth_metrics([(0 * DEPTH_MM, DEPTH_MM / 1000)]), rel=1e-5
    )


@pytest.mark.parametrize(
    ("ground_truth", "file", "prediction", "options", "expected"),
    [
        (DEPTH_MM, "a.png", DEPTH_MM, "--units-per-metre 1", ["truth/a.png", "millimeters read as meters"]),
        (DEPTH_MM // 1000, "a.png", DEPTH_MM, "", ["truth/a.png", "larger unit"]),
        (np.uint8(DEPTH_MM // 40), "a.png", DEPTH_MM, "--units-per-metre 25", ["truth/a.png", "8 bits"]),
        (DEPTH_MM * 10, "a.png", DEPTH_MM, "--dataset nyuv2", ["truth/a.png", "tenths of a millimeter"]),
        (DEPTH_MM, "a.png", DEPTH_MM, "--dataset sunrgbd", ["truth/a.png", "plain millimeters"]),
        (DEPTH_MM, "a.png", np.uint8(DEPTH_MM // 40), "", ["pred/a.png", "8 bits"]),
        (DEPTH_MM, "a.jpg", mini.create_image(0), "", ["pred/a.jpg", "color channels"]),
        (DEPTH_MM, "a.npy", np.float32(DEPTH_MM), "--dataset nyuv2", ["pred", "another unit"]),
        (DEPTH_MM, "a.png", DEPTH_MM // 10, "", ["pred", "0.0999 times", "another unit"]),
        (DEPTH_MM, "a.png", np.uint16(DEPTH_MM * 0.256), "--dataset nyuv2", ["pred", "0.256 times"]),
        (DEPTH_MM, "a.npy", np.where(DEPTH_MM > 3000, np.nan, 2), "", ["pred/a.npy", "NaN"]),
        (DEPTH_MM, "a.npy", np.where(DEPTH_MM > 3000, np.inf, 2), "", ["pred/a.npy", "infinite"]),
        (DEPTH_MM, "a.npy", np.ones((2, 48, 64)), "", ["pred/a.npy", "shape (height, width)"]),
        (DEPTH_MM, "a.npy", np.array([{}]), "", ["pred/a.npy", "cannot be read"]),
        (DEPTH_MM, "a.png", DEPTH_MM.T, "", ["pred/a.png is 48x64", "rotated"]),
        (DEPTH_MM, "a.png", DEPTH_MM[4:47, 4:60], "--dataset nyuv2", ["pred/a.png is 56x43", "cropped"]),
        (DEPTH_MM, "b.png", DEPTH_MM, "", ["No prediction for truth/a.png"]),
        (DEPTH_MM * 0, "a.png", DEPTH_MM, "", ["nothing to evaluate"]),
        (DEPTH_MM, "a.png", DEPTH_MM, "--units-per-metre 0", ["--units-per-metre", "above"]),
        (DEPTH_MM, "a.png", DEPTH_MM, "--units-per-metre nan", ["--units-per-metre", "above"]),
        (DEPTH_MM, "a.png", DEPTH_MM, "--dataset camvid", ["camvid has no depth"]),
        (DEPTH_MM, "a.png", DEPTH_MM, "--dataset nyuv2 --max-depth 5", ["its own cap"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_invalid_input_is_rejected_with_its_cause(cli, ground_truth, file, prediction, options, expected):
    write_map("truth/a.png", ground_truth)
    write_map(f"pred/{file}", prediction)
    cli("score", "depth", "pred", "truth", *(options.split() or MILLIMETER_OPTIONS)).assert_refused(*expected)


@pytest.mark.parametrize("suffix", ["png", "npy"])
@pytest.mark.parametrize("predicted", [[0, 0, 1, 4], [1, 1, 2, 5]])
def test_rgbd_masks_may_use_class_indices_or_stored_ids(cli, predicted, suffix):
    save_image("truth/a.png", create_stripes([0, 1, 2, 5]))
    write_map(f"pred/a.{suffix}", create_stripes(predicted).astype(np.uint8 if suffix == "png" else np.int64))
    result = cli("score", "segmentation", "pred", "truth", "--dataset", "sunrgbd", "--json")
    assert json.loads(result.assert_success())["miou"] == 100
    assert ("on disk" in result.err) == (0 not in predicted)


def test_score_depth_does_not_import_torch():
    write_map("a.png", DEPTH_MM)
    program = "import sys; from benchmarks.cli import main\n"
    program += "exit_status = main(['score', 'depth', 'a.png', 'a.png', '--dataset', 'nyuv2'])\n"
    program += "sys.exit(exit_status or bool({'torch', 'h5py', 'scipy'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
