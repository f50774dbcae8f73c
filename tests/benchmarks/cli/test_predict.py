"""`densebench predict` and `Predictor`, on trained runs."""

import json
import shutil
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from benchmarks import Predictor
from benchmarks.cli import main
from datamodules import InputError
from tests.support.datasets.custom import (
    IMAGE_SIZE,
    open_custom_dataset,
    write_custom_dataset,
    write_custom_videos,
    write_dataset_config,
    write_depth_maps,
    write_unique_image,
)
from tests.support.datasets.segmentation import save_image
from tests.support.datasets.video import create_moving_mask
from tests.support.helpers import (
    TINY,
    build_overrides,
    get_only_run,
    read_examples,
    read_result_json,
    write_tiny,
)
from tests.support.video_files import write_video

RGBD_MODEL_SOURCE = """
import torch
from torch import nn
from lightning_modules import Depth, Segmentation, SegmentationModule

class Tiny(SegmentationModule):
    inputs, tasks = ("image", "depth"), (Segmentation, Depth)

    def __init__(self, data):
        super().__init__(data)
        self.head = nn.Conv2d(4, data.num_classes + 1, 3, stride=2, padding=1)

    def forward(self, image, depth):
        x = self.head(torch.cat([image, depth], 1))
        return {"segmentation": x[:, 1:], "depth": 2 + x[:, :1]}
"""


class TrainedRun(NamedTuple):
    directory: Path
    dataset: Path


def train_run(tmp_path_factory, write_dataset, model_source, **overrides):
    """Train on the custom dataset that `write_dataset` writes, then delete the original model file."""
    root = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        patch.setenv("WANDB_MODE", "disabled")
        write_dataset()
        command = ["bench", "smoke", "--datasets", "own", "--models", write_tiny(model_source)]
        assert main([*command, *build_overrides(validations=0, **overrides)]) == 0
        Path("tiny.py").unlink()
        return TrainedRun(root / get_only_run(), root / "own")


@pytest.fixture(scope="module")
def image_run(tmp_path_factory):
    return train_run(tmp_path_factory, lambda: write_custom_dataset((1, 2, 4)), TINY, scoring_size=24)


@pytest.fixture(scope="module")
def rgbd_run(tmp_path_factory):
    def write_dataset():
        write_custom_dataset()
        write_depth_maps((256, 512, 0, 768))
        write_dataset_config("units_per_metre: 256")

    return train_run(tmp_path_factory, write_dataset, RGBD_MODEL_SOURCE)


@pytest.fixture(scope="module")
def video_run(tmp_path_factory):
    def write_dataset():
        write_custom_videos(["a", "b", "train"], frames=5)
        Path("own/test.txt").write_text("b")
        for index in (0, 1):  # object 2 first appears in frame 2
            save_image(f"own/Annotations/b/{index:05d}.png", create_moving_mask([1, 0], index))

    example = next(source for source in read_examples("docs/custom-models.md") if "Prototypes" in source)
    source = example.replace("Prototypes", "Tiny")
    return train_run(tmp_path_factory, write_dataset, source, model__backbone="test_resnet@random")


def score_predictions(cli, task, dataset):
    return json.loads(cli("score", task, "out", dataset, "--dataset", dataset, "--json").assert_success())


def test_predicted_masks_reproduce_run_metrics_with_dataset_ids(cli, image_run):
    run, data = image_run
    cli("predict", run, data / "images", "--out", "out").assert_success()
    assert score_predictions(cli, "segmentation", data) == read_result_json(run)["metrics"]
    masks = [Image.open(path) for path in Path("out/masks").iterdir()]
    assert ({mask.mode for mask in masks}, set(np.unique(masks))) == ({"P"}, {1, 2, 4})
    overlay = Image.open("out/overlays/p0.jpg")
    assert (overlay.mode, overlay.size) == ("RGB", IMAGE_SIZE[::-1])
    legend = json.loads(Path("out/predictions.json").read_text())["classes"]
    assert [entry["id"] for entry in legend] == [1, 2, 4]


def test_predicted_depth_reproduces_run_metrics_within_rounding(cli, rgbd_run):
    run, data = rgbd_run
    cli("predict", run, data / "images", "--out", "out").assert_refused("needs --depth")
    cli("predict", run, data / "images", "--depth", data / "depth", "--out", "out").assert_success()
    metrics = read_result_json(run)["metrics"]
    assert score_predictions(cli, "depth", data)["rmse"] == pytest.approx(metrics["rmse"], abs=5e-4)
    assert score_predictions(cli, "segmentation", data)["miou"] == metrics["miou"]
    millimeters = np.array(Image.open("out/depth/p0.png"))
    input_depth = np.array(Image.open(data / "depth/p0.png")) / 256
    meters = Predictor(run)(data / "images/p0.jpg", input_depth)["depth"]
    assert millimeters.dtype == np.uint16
    assert np.abs(millimeters - 1000 * meters).max() <= 0.501
    inputs = [write_unique_image("q.jpg"), data / "images/p0.jpg"]
    cli("predict", run, *inputs, "--depth", data / "depth", "--out", "b").assert_refused("q.jpg needs one")


def test_tracked_masks_reproduce_run_metrics(cli, video_run):
    run, data = video_run
    cli("predict", run, data / "JPEGImages", "--mask", data / "Annotations", "--out", "out").assert_success()
    assert score_predictions(cli, "video", data) == read_result_json(run)["metrics"]
    assert (np.array(Image.open("out/masks/b/00002.png")) == 2).sum() >= (
        create_moving_mask([0, 2], 2) == 2
    ).sum()


@pytest.mark.parametrize("foreground", [255, 1, (200, 30, 90)])
def test_video_file_is_tracked_from_initial_mask(cli, video_run, foreground):
    write_video(
        "clip.mp4", [np.array(Image.open(write_unique_image(f"{index}.png", (48, 64)))) for index in range(3)]
    )
    initial_mask = create_moving_mask([1], 0)
    save_image("first.png", np.multiply.outer(initial_mask, foreground))
    cli("predict", video_run.directory, "clip.mp4", "--mask", "first.png", "--out", "out").assert_success()
    masks = [np.array(Image.open(path)) for path in sorted(Path("out/masks/clip").iterdir())]
    assert (masks[0] == initial_mask).all()
    assert np.array_equal(masks, list(Predictor(video_run.directory).track("clip.mp4", initial_mask)))
    assert len(masks) == 3


def test_invalid_video_model_inputs_are_rejected(cli, video_run):
    run, data = video_run
    frames = data / "JPEGImages/a"
    cli("predict", run, frames, "--out", "a").assert_refused("needs --mask")
    cli(
        "predict", run, frames, "--mask", save_image("m.png", np.zeros((48, 64))), "--out", "b"
    ).assert_refused("no object")
    cli("predict", run, frames, "--mask", save_image("m.png", np.eye(9)), "--out", "c").assert_refused(
        "9x9", "64x48"
    )
    cli("predict", run, frames / "00000.jpg", "--mask", "m.png", "--out", "d").assert_refused(
        "directory of frames"
    )


def test_documented_example_needs_only_the_run_directory(image_run):
    shutil.copytree(image_run.directory, "RUN")
    write_unique_image("photo.jpg", (33, 47))
    source, namespace = read_examples("docs/inference.md")[0], {}
    exec(source, namespace)
    assert len([line for line in source.splitlines() if line]) == 3
    assert (namespace["mask"].shape, namespace["mask"].dtype) == ((33, 47), np.uint8)
    for image in (Image.open("photo.jpg"), np.array(Image.open("photo.jpg"))):
        assert (namespace["model"](image)["segmentation"] == namespace["mask"]).all()
    with pytest.raises(InputError, match="uint8 RGB"):
        namespace["model"](np.zeros((3, 33, 47), np.float32))


def test_outputs_have_input_sizes_and_unique_names(cli, image_run):
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image("in/phone.jpg", np.zeros((20, 50, 3)), exif=exif)
    sizes = {"in/a.jpg": (33, 47), "in/A.png": (9, 5), "in/deep/a.jpg": (1, 1), "other/a.jpg": (40, 8)}
    for path, size in sizes.items():
        write_unique_image(path, size)
    write_video("in/deep.mov", [np.zeros((16, 32, 3), np.uint8)] * 2)
    Path("in/._a.jpg").write_bytes(b"")
    cli("predict", image_run.directory, "in", "other/a.jpg", "in/a.jpg", "--out", "in/out").assert_success()
    masks = Path("in/out/masks")
    assert {
        path.relative_to(masks).as_posix(): np.array(Image.open(path)).shape for path in masks.rglob("*.png")
    } == {
        "in/a.jpg.png": (33, 47),
        "in/A.png.png": (9, 5),
        "in/deep/a.png": (1, 1),
        "other/a.png": (40, 8),
        "in/phone.png": (50, 20),
        "in/deep.mov/00000.png": (16, 32),
        "in/deep.mov/00001.png": (16, 32),
    }


def test_existing_outputs_are_not_overwritten(cli, image_run):
    write_custom_dataset()
    original_mask = Path("own/masks/p0.png").read_bytes()
    cli("predict", image_run.directory, "own/images", "--out", "own").assert_refused(
        "own/masks/p0.png", "would be overwritten"
    )
    cli("predict", image_run.directory, "own/masks", "--out", "own").assert_refused("would be overwritten")
    assert Path("own/masks/p0.png").read_bytes() == original_mask
    assert sorted(path.name for path in Path("own").iterdir()) == ["images", "masks"]
    assert open_custom_dataset().info.num_classes == 2


def test_unreadable_inputs_are_skipped_and_listed(cli, image_run):
    write_unique_image("in/good.jpg")
    Path("in/truncated.jpg").write_bytes(Path("in/good.jpg").read_bytes()[:-99])
    Path("in/phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    Path("in/list.mp4").write_text("ffconcat version 1.0\nfile good.jpg\n")
    noise = list(np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8))
    content = write_video("complete.mp4", noise, movflags="faststart").read_bytes()
    Path("in/short.mp4").write_bytes(content[: len(content) // 2])
    result = cli("predict", image_run.directory, "in", "--out", "out")
    result.assert_refused(
        "4 of the inputs failed",
        "truncated.jpg",
        "Export it as JPEG",
        "list.mp4: cannot be read",
        "short.mp4",
    )
    assert Path("out/masks/good.png").exists()


def test_invalid_run_and_input_paths_are_rejected(cli, image_run):
    write_unique_image("in/good.jpg")
    cli("predict", image_run.directory.parent, "in", "--out", "b").assert_refused(
        "Specify one of the runs", image_run.directory.name
    )
    cli("predict", image_run.directory, image_run.directory, "in", "--out", "b").assert_refused(
        "Specify one run"
    )
    cli("predict", image_run.directory, "absent.jpg", "--out", "b").assert_refused("absent.jpg: no such file")


def test_peak_memory_does_not_grow_with_video_length(cli, image_run):
    peak_bytes = []
    for count in (20, 100):
        write_video(f"{count}.mp4", [np.zeros((192, 256, 3), np.uint8)] * count)
        tracemalloc.start()
        cli("predict", image_run.directory, f"{count}.mp4", "--out", count).assert_success()
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[1] - peak_bytes[0] < 40 * 192 * 256 * 3 / 2
