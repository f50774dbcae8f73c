"""Helpers for tests that plan runs without executing them."""

import os
from pathlib import Path

from benchmarks.config.datasets import open_custom_directory
from benchmarks.planning.planner import Plan
from benchmarks.planning.selection import BenchRequest
from benchmarks.utils.user_code.loading import clear_projects
from datamodules import CamVid, Cityscapes
from tests.support.datasets import segmentation
from tests.support.helpers import TINY

DATA = Path("data")
SUITE = """\
defaults:
  scenes: {steps: 2, lr: 1e-3}
runs:
  - model: pidnet-s
    dataset: scenes
    variants: {dappm: {model.pyramid: dappm}}
"""
WITH_FILE_ARGUMENT = TINY.replace("width: int = 8", "width: int = 8, prior=None")


def create_plan(suite="smoke", *overrides, data_directory=DATA, **request):
    return Plan(BenchRequest(suite, data_directory, Path("runs"), overrides=list(overrides), **request))


def list_run_names(plan):
    return [run.spec.name for run in plan.runs]


def plan_specs(*overrides, **request):
    """Plan `smoke` with cleared caches, as a new process would. Return the specs by name."""
    clear_projects()
    open_custom_directory.cache_clear()
    return {run.spec.name: run.spec for run in create_plan("smoke", *overrides, **request).runs}


def write_official_data(monkeypatch):
    """Write miniature datasets that count as official, and placeholder weights with the authors' names."""
    segmentation.write_camvid_color(segmentation.write_cityscapes(DATA))
    for dataset, counts in ((CamVid, (4, 2, 2)), (Cityscapes, (3, 2, 2))):
        monkeypatch.setattr(
            dataset, "official_counts", dict(zip(dataset.official_counts, counts, strict=True))
        )
        monkeypatch.setattr(dataset, "official_size", segmentation.SIZE)
    (DATA / "weights").mkdir()
    for name in ("PIDNet_S_ImageNet.pth.tar", "PIDNet_S_Cityscapes_test.pt"):
        (DATA / "weights" / name).write_text(name)


def flip_last_byte(path):
    """Keep the size and the modification time."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
