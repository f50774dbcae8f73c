"""Depth metrics against BTS's evaluator, and the RGB-D readers against decoding alone."""

import runpy
import subprocess
import sys
from functools import partial
from unittest import mock

import h5py
import numpy as np
from PIL import Image

from datamodules import NYUDv2, SunRgbd
from datamodules.io.matlab import MatlabSlice
from lightning_modules import Depth
from tests.performance.benchmark import Benchmark
from tests.performance.inputs import generate_field
from tests.performance.metrics import run_score_command
from tests.support.datasets import rgbd as rgbd
from tests.support.datasets.segmentation import save_image

SIZE = (480, 640)


def generate_depth(seed, size=SIZE, raw=False):
    """Return millimeters. With `raw`, a tenth of the pixels is missing."""
    return np.uint16(
        (800 + 6000 * generate_field(seed, size)) * (not raw or generate_field(seed + 1, size) > 0.15)
    )


def generate_depth_pair():
    return np.float32(generate_depth(5) / 1000), np.float32(generate_depth(0, raw=True) / 1000)


def run_depth_metrics(clock):
    task, pair = Depth(NYUDv2().official_info), generate_depth_pair()
    clock.repeat_workload(lambda: task.compute_metrics(task.compute_statistics(*pair)[None])["rmse"])


def run_bts_metrics(script, clock):
    prediction, ground_truth = generate_depth_pair()
    with mock.patch("sys.argv", ["", "--pred_path", ""]):
        compute_errors = runpy.run_path(str(script))["compute_errors"]

    def compute_rmse():
        crop = np.zeros(ground_truth.shape)
        crop[45:471, 41:601] = 1
        valid = np.logical_and((ground_truth > 0.001) & (ground_truth < 10), crop)
        return compute_errors(ground_truth[valid], prediction.clip(0.001, 10)[valid])[4]

    clock.repeat_workload(compute_rmse)


def run_bts_command(script, directory, clock):
    options = ["--pred_path", directory / "their-pred", "--gt_path", "their-truth", "--max_depth_eval", "10"]
    clock.repeat_workload(
        lambda: subprocess.check_output(
            [sys.executable, script, *options, "--eigen_crop"], cwd=directory, text=True
        ),
        lambda output: float(output.splitlines()[-2].split(",")[5]),
    )


def list_metric_benchmarks(work_directory, options):
    missing = options.find_missing("bts")
    script = missing or options.bts / "utils/eval_with_pngs.py"
    workload = "Depth errors of a 640x480 frame; ours also by range"
    yield Benchmark(
        workload, "BTS's", run_depth_metrics, partial(run_bts_metrics, script), rounds=50, missing=missing
    )
    for frames in (654, 2):
        directory = work_directory / f"depth-{frames}"
        for n in range(0 if missing else frames):
            for our_path, bts_path, pixels in (
                (f"truth/{n}.png", f"their-truth/a/sync_depth_{n}.png", generate_depth(n, raw=True)),
                (f"pred/{n}.png", f"their-pred/a_rgb_{n}.png", generate_depth(n + 5)),
            ):
                (directory / bts_path).parent.mkdir(parents=True, exist_ok=True)
                (directory / bts_path).hardlink_to(
                    save_image(directory / our_path, pixels, np.uint16, compress_level=3)
                )
        candidates = (
            partial(run_score_command, directory, "depth pred truth --dataset nyuv2", "rmse"),
            partial(run_bts_command, script, directory),
        )
        workload = f"`score depth`, whole command, {frames} frames"
        yield Benchmark(workload, "BTS's script", *candidates, rounds=3, tolerance=1e-3, missing=missing)


def decode_source(source):
    """Decode with the library alone, without conversion or validation."""
    if not isinstance(source, MatlabSlice):
        return np.load(source) if source.suffix == ".npy" else np.asarray(Image.open(source))
    with h5py.File(source.path) as file:
        stored = file[source.key][source.index]
        return file[stored[0]][()] if stored.dtype == object else stored


def run_reader(cls, directory, use_densebench, clock):
    dataset = cls(directory)
    frame, fields = (
        dataset.items("train")[0],
        [f for f in ("image", "label", "depth") if f in dataset.info.fields],
    )
    if use_densebench:
        clock.repeat_workload(lambda: [x.size for x in dataset.read(frame, fields).values()])
    clock.repeat_workload(lambda: [decode_source(frame.sources[field]).size for field in fields])


def list_loading_benchmarks(work_directory, options):
    rgbd.SIZE = SIZE
    rgbd.create_image = lambda n, _=None: np.uint8(255 * generate_field(n, SIZE, 3, noise=0.01))
    rgbd.create_depth_millimeters = lambda n, _=None, raw=False: generate_depth(n, SIZE, raw)
    frames = {name: (split, SIZE) for name, (split, _) in rgbd.SUN_FRAMES.items()}
    layouts = {
        "NYUDv2's `.mat`": (NYUDv2, lambda data: rgbd.write_nyu_official(data, "nyuv2", 1449, [3], SIZE)),
        "NYUDv2 by ESANet": (NYUDv2, rgbd.write_nyu_esanet),
        "NYUDv2 by DFormer": (NYUDv2, rgbd.write_nyu_dformer),
        "SUN RGB-D's archives": (SunRgbd, partial(rgbd.write_sun_official, frames=frames)),
        "SUN RGB-D by ESANet": (SunRgbd, partial(rgbd.write_sun_esanet, frames=frames)),
        "SUN RGB-D by DFormer": (SunRgbd, partial(rgbd.write_sun_dformer, frames=frames)),
    }
    for index, (title, (cls, write)) in enumerate(layouts.items()):
        (directory := work_directory / f"layout-{index}").mkdir()
        candidates = [
            partial(run_reader, cls, write(directory), True),
            partial(run_reader, cls, directory, False),
        ]
        yield Benchmark(f"A validated 640x480 frame of {title}", "Decoding alone", *candidates, rounds=30)
