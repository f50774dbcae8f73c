"""The memory limits of this process on Linux, and anonymous files in memory."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path, PurePosixPath

import psutil

GIB = 1 << 30
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMFD_FLAGS = 0x3
"""MFD_CLOEXEC | MFD_ALLOW_SEALING"""


def create_memory_file(name: str) -> FileIO:
    """Return an empty memfd, or raise OSError. It is not in /dev/shm, and is freed with its last user."""
    libc = ctypes.CDLL(None, use_errno=True)  # portable builds of Python lack os.memfd_create
    descriptor = libc.memfd_create(name.encode(), MEMFD_FLAGS) if hasattr(libc, "memfd_create") else -1
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "memfd_create failed or is unavailable")
    os.fchmod(descriptor, 0o600)
    return FileIO(descriptor, "r+")


@dataclass(frozen=True)
class MemoryLimit:
    """A limit of `total_bytes`, set by the machine or SLURM, or by the cgroup in `cgroup_directory`."""

    total_bytes: int
    cgroup_directory: Path | None = None

    @property
    def reserved_bytes(self) -> int:
        """The memory that a cache must leave available: a quarter of the limit, within 2 to 32 GiB."""
        return min(max(self.total_bytes // 4, 2 * GIB), 32 * GIB)

    def read_available_bytes(self) -> int:
        """Return the memory that is free or holds only the page cache, which the kernel can reclaim."""
        if self.cgroup_directory is None:
            return psutil.virtual_memory().available
        used_bytes = sum(_read_integers(self.cgroup_directory, "memory.current", "memory.usage_in_bytes"))
        with suppress(OSError):
            lines = (self.cgroup_directory / "memory.stat").read_text().splitlines()
            counters = dict(map(str.split, lines))
            for name in ("active_file", "inactive_file"):  # in version 1, only total_* includes descendants
                used_bytes -= int(counters.get(f"total_{name}", counters.get(name, 0)))
        return self.total_bytes - used_bytes


def find_memory_limits() -> list[MemoryLimit]:
    """Return the machine's memory, and each lower limit from SLURM or from a cgroup of this process."""
    machine = MemoryLimit(psutil.virtual_memory().total)
    limits = [MemoryLimit(_get_slurm_limit_bytes()), *_find_cgroup_limits()]
    return [machine, *(limit for limit in limits if 0 < limit.total_bytes < machine.total_bytes)]


def _get_slurm_limit_bytes() -> int:
    """Return the job's memory on this node, or 0 if it has no limit. Not every cluster sets a cgroup."""

    def get_integer(name: str) -> int:
        value = os.environ.get(f"SLURM_{name}", "")
        return int(value) if value.isdecimal() else 0

    mebibytes = (
        get_integer("MEM_PER_NODE")
        or get_integer("MEM_PER_CPU") * get_integer("CPUS_ON_NODE")
        or get_integer("MEM_PER_GPU") * get_integer("GPUS_ON_NODE")
    )
    return mebibytes << 20


def _find_cgroup_limits() -> Iterator[MemoryLimit]:
    for directory in find_cgroup_directories("memory"):
        if limits := _read_integers(directory, "memory.max", "memory.high", "memory.limit_in_bytes"):
            yield MemoryLimit(min(limits), directory)


def find_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroups for `controller` and of their ancestors, in v1 and v2.

    Some may not exist, because a container can have its own cgroup mounted as the root.
    """
    with suppress(OSError):
        for line in CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2 lists no controllers
                cgroup = PurePosixPath(name.lstrip("/"))
                yield from (CGROUP_ROOT / controllers / path for path in (cgroup, *cgroup.parents))


def _read_integers(directory: Path, *file_names: str) -> list[int]:
    """Return the values of those files in `directory` that exist and contain a number, rather than `max`."""
    values = []
    for file_name in file_names:
        with suppress(OSError, ValueError):
            values.append(int((directory / file_name).read_text()))
    return values
