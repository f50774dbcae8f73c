"""`make paper-check`: a few steps and the evaluations of every row of `paper`, without data or a download.

Frames have the official sizes and layouts, but there are few of them. Weights are random, in files with the
names and keys of the authors'.
"""

import argparse
import math
import os
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

import torch
from PIL import Image

from benchmarks.config.models import discover_built_in_models
from benchmarks.planning.suite import Suite
from benchmarks.runs.directory import RunDirectory
from lightning_modules.pidnet.authors import NORMALIZATION_KEYS, TRUNK_PREFIX, to_official_key
from tests.support.datasets import rgbd, segmentation, video
from tests.support.helpers import EXECUTABLE, build_overrides, list_runs, make_dataset_info

SUN_SIZES = {"kv1": (427, 561), "kv2": (530, 730), "realsense": (531, 681), "xtion": (441, 591)}
PRIVATE_LABEL_DATASETS = ("cityscapes", "davis2017", "youtube-vos")
"""A submission needs every frame."""


def resize_images(directory, width, height):
    for path in (path for path in directory.rglob("*") if path.suffix in (".png", ".jpg")):
        with Image.open(path) as image:
            image.resize((width, height), Image.Resampling.NEAREST).save(path)


def write_datasets(data):
    resize_images(segmentation.write_cityscapes(data) / "cityscapes", 2048, 1024)
    resize_images(segmentation.write_camvid_color(data) / "CamVid", 960, 720)
    segmentation.write_pascal_context(data, zoom=11)
    rgbd.write_nyu_official(data, size=(480, 640))
    frames = {k: (split, SUN_SIZES[k.split("/")[0]]) for k, (split, _) in rgbd.SUN_FRAMES.items()}
    rgbd.write_sun_official(data, frames=frames)
    resize_images(video.write_davis2016(data / "davis2016"), 854, 480)
    resize_images(video.write_davis2017(data / "davis2017"), 854, 480)
    resize_images(video.write_youtube_vos(data / "youtube-vos"), 1280, 720)


def write_weights(directory):
    directory.mkdir()
    for size in "SML":
        state = discover_built_in_models()[f"pidnet-{size.lower()}"].cls(make_dataset_info(19)).state_dict()
        trunk = {to_official_key(key): x for key, x in state.items() if key.startswith(TRUNK_PREFIX)}
        classifier = {"linear.bias": torch.zeros(1000)}
        torch.save({"state_dict": trunk | classifier}, directory / f"PIDNet_{size}_ImageNet.pth.tar")
        full_state = {
            f"model.{to_official_key(key)}": x for key, x in state.items() if key not in NORMALIZATION_KEYS
        }
        full_state["sem_loss.criterion.weight"] = torch.ones(19)
        torch.save(full_state, directory / f"PIDNet_{size}_Cityscapes_test.pt")


def check_row(row, overrides):
    """Run the row's own command with `overrides` and a random backbone."""
    settings = row.resolve_settings()
    if backbone := settings.training_settings["model.backbone"]:
        overrides = overrides | {"model.backbone": f"{backbone}@random"}
    if row.dataset not in PRIVATE_LABEL_DATASETS:
        overrides = overrides | {"scoring_images": 1}
    with tempfile.TemporaryDirectory(dir=".") as output_directory:
        command = [
            EXECUTABLE,
            "bench",
            "paper",
            "--row",
            row.name,
            "--out",
            output_directory,
            *build_overrides(**overrides),
        ]
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert process.returncode == 0, f"{row.name}\n{process.stdout}{process.stderr}"
        (run,) = list_runs(output_directory)
        results = RunDirectory(run).results
        assert len(results) == len(settings.evaluations), f"{row.name}\n{process.stderr}"
        for result in results:
            assert result.metrics or (result.directory / result.submission).is_file()
            assert all(map(math.isfinite, result.metrics.values()))
    cost = results[0].cost
    print(
        f"{row.name}: trained in {cost['seconds']:.0f} s and {cost['peak_memory_mb'] / 1024:.1f} GB; "
        f"evaluations: {len(results)}",
        flush=True,
    )


def main():
    rows = {row.name: row for row in Suite.load("paper").experiments}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="(default: all)")
    parser.add_argument("--whole-batches", action="store_true", help="instead of two images or clips")
    arguments = parser.parse_args()
    if unknown := sorted({*arguments.rows} - {*rows}):
        parser.error(f"`paper` has no row {unknown[0]}. It has {', '.join(rows)}.")
    overrides = {"steps": 3, "validations": 0} | ({} if arguments.whole_batches else {"batch_size": 2})
    os.environ.update(WANDB_MODE="disabled")
    with tempfile.TemporaryDirectory(prefix="paper-check-") as directory, chdir(directory):
        write_datasets(Path("data"))
        write_weights(Path("data/weights"))
        for name in arguments.rows or rows:
            check_row(rows[name], overrides)
    print("Each of these rows trains, and writes all its results and submissions.")


if __name__ == "__main__":
    main()
