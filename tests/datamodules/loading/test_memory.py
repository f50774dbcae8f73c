import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from datamodules.loading import memory
from datamodules.loading.cache import SharedArrayCache
from datamodules.loading.memory import GIB, find_memory_limits

pytestmark = pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="the cache needs Linux")


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """Simulate a machine with 256 GiB, outside SLURM, whose cgroup files are in the working directory."""
    machine = SimpleNamespace(total=256 * GIB, available=200 * GIB)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: machine)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", Path("membership"))
    monkeypatch.setattr(memory, "CGROUP_ROOT", Path("cgroup"))
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    return machine


def write_files(contents):
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")


def get_budget_gb(budget_gb=None):
    return SharedArrayCache.open(str(Path.cwd()), budget_gb).budget_bytes / GIB


@pytest.mark.parametrize(
    ("variables", "expected_gb"),
    [
        ({}, 128),
        ({"MEM_PER_NODE": "32768"}, 16),
        ({"MEM_PER_NODE": "0"}, 128),
        ({"MEM_PER_CPU": "4096", "CPUS_ON_NODE": "4"}, 8),
        ({"MEM_PER_GPU": "20480", "GPUS_ON_NODE": "2"}, 20),
        ({"MEM_PER_NODE": "3072"}, 1),
        ({"MEM_PER_NODE": "unlimited"}, 128),
    ],
)
def test_the_default_budget_is_half_of_the_slurm_limit(monkeypatch, variables, expected_gb):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert get_budget_gb() == expected_gb


def test_version_2_uses_an_ancestors_limit_and_excludes_the_page_cache():
    write_files({
        "membership": "0::/job/step",
        "cgroup/job/step/memory.max": "max",
        "cgroup/job/memory.max": 64 * GIB,
        "cgroup/job/memory.high": 40 * GIB,
        "cgroup/job/memory.current": 39 * GIB,
        "cgroup/job/memory.stat": f"file {30 * GIB}\nactive_file {5 * GIB}\ninactive_file {15 * GIB}",
    })  # fmt: skip
    assert [limit.read_available_bytes() / GIB for limit in find_memory_limits()] == [200, 21]
    assert [get_budget_gb(), get_budget_gb(25), get_budget_gb(1000)] == [20, 25, 30]


def test_version_1_in_a_container_whose_cgroup_is_mounted_as_the_root():
    write_files({
        "membership": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/",
        "cgroup/memory/memory.limit_in_bytes": 16 * GIB,
        "cgroup/memory/memory.usage_in_bytes": 10 * GIB,
        "cgroup/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {3 * GIB}",
    })  # fmt: skip
    assert [limit.read_available_bytes() / GIB for limit in find_memory_limits()] == [200, 9]
    assert get_budget_gb() == 8


@pytest.mark.parametrize(
    ("machine_available_gb", "cgroup_used_gb", "expected"),
    [(200, 11, True), (200, 13, False), (31, 1, False)],
)
def test_nothing_is_stored_in_the_reserve(machine, machine_available_gb, cgroup_used_gb, expected):
    write_files({"membership": "0::/", "cgroup/memory.max": 16 * GIB})
    cache = SharedArrayCache.open(str(Path.cwd()))
    machine.available = machine_available_gb * GIB
    write_files({"cgroup/memory.current": cgroup_used_gb * GIB})
    cache.store_array(b"key", np.ones(4))
    assert (cache.load_array(b"key") is not None) == expected
