"""Restricts a process to the CPU, and counts the cores that it may use. Imports no torch."""

import math
import os
from contextlib import suppress

from datamodules.loading.memory import find_cgroup_directories


def hide_gpus() -> None:
    """Make this process and its children select the CPU. Call it before any library queries CUDA."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def are_gpus_hidden() -> bool:
    """Return whether `hide_gpus` applies. Apple's GPU has no such variable, so it follows CUDA's."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") == ""


def count_usable_cores() -> int:
    """Return the smallest of the affinity mask's size, the cgroup CPU quotas and the SLURM allocation."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    allocation = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    if allocation.isdecimal():
        counts.append(int(allocation))
    for directory in find_cgroup_directories("cpu"):
        for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, v1
            with suppress(OSError, ValueError):  # no quota is "max" in v2, and -1 in v1
                text = " ".join((directory / name).read_text() for name in file_names)
                quota, period = map(int, text.split())
                if quota > 0:
                    counts.append(math.ceil(quota / period))
    return max(1, min(counts))
