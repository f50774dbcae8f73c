"""The cores that a job may use, and the selection of the CPU on a machine with a GPU."""

import os
from pathlib import Path

import pytest
import torch
from PIL import Image

from benchmarks import Predictor
from benchmarks.utils import cpu
from benchmarks.utils.hardware import Hardware
from datamodules.loading import memory
from tests.support.fault_injection import build_bench_command, inject_fault
from tests.support.helpers import get_only_run, read_result_json

GPU = Hardware("cuda", "bf16-mixed", "a GPU")


@pytest.fixture
def write_cgroups(monkeypatch):
    """Return a function that writes the cgroup files of a machine with 64 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(memory, "CGROUP_ROOT", Path("cgroup"))
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", Path("membership"))
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)

    def write_files(membership, files):
        Path("membership").write_text(membership)
        for name, text in files.items():
            Path("cgroup", name).parent.mkdir(parents=True, exist_ok=True)
            Path("cgroup", name).write_text(f"{text}\n")

    return write_files


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "800000 100000"}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        (
            "2:cpuset:/\n1:cpu,cpuacct:/docker/abc",
            {"cpu,cpuacct/cpu.cfs_quota_us": 300000, "cpu,cpuacct/cpu.cfs_period_us": 50000},
            6,
        ),
    ],
)
def test_core_count_respects_cgroup_quota(write_cgroups, membership, files, expected):
    write_cgroups(membership, files)
    assert cpu.count_usable_cores() == expected


@pytest.mark.parametrize(
    ("variables", "process_count", "expected"),
    [
        ({}, 1, 12),
        ({}, 8, 7),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "32"}, 1, 3),
        ({"SLURM_CPUS_ON_NODE": "16"}, 4, 3),
        ({"SLURM_CPUS_PER_TASK": "1"}, 2, 1),
    ],
)
def test_default_workers_share_the_allocation(write_cgroups, monkeypatch, variables, process_count, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert GPU.get_worker_count(None, process_count) == expected
    assert GPU.get_worker_count(20, process_count) == 20


def test_threads_beside_a_gpu_respect_the_quota(write_cgroups, monkeypatch):
    write_cgroups("0::/", {"cpu.max": "800000 100000"})
    thread_counts = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", thread_counts.append)
    GPU.limit_thread_count(2)
    assert thread_counts == [4]


def test_cpu_option_leaves_gpus_unused(cli, monkeypatch):
    """The simulated GPUs fail at their first use. CUDA's disappears with its variable, as a real one does."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: os.environ["CUDA_VISIBLE_DEVICES"] != "")
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: pytest.fail("CUDA was initialized"))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)

    def run_on_cpu(*arguments):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
        return cli(*arguments, "--cpu").assert_success()

    inject_fault("self.training", "assert os.environ['CUDA_VISIBLE_DEVICES'] == ''")
    run_on_cpu(*build_bench_command(steps=1))
    run = get_only_run()
    run_on_cpu("evaluate", run)
    assert all(
        "CPU" in read_result_json(path)["environment"]["device"] for path in (run, run / "scores/test")
    )
    Image.new("RGB", (48, 32)).save("image.png")
    run_on_cpu("predict", run, "image.png", "--out", "predictions")
    monkeypatch.setattr("benchmarks.inference.profiler.MIN_DURATION_SECONDS", 0)
    assert "CPU" in run_on_cpu("speed", run, "--size", "32,32")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert Predictor(run, use_cpu=True)("image.png")["segmentation"].shape == (32, 48)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
