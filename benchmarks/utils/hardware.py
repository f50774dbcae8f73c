"""Selects the accelerator and precision, and measures the process's resource usage."""

import ctypes
import json
import os
import platform
import resource
import subprocess
import sys
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, Self

import psutil
import torch

from benchmarks import __version__
from datamodules.contract import InputError

from .cpu import are_gpus_hidden, count_usable_cores
from .distributed import get_world_size

Precision = Literal["32-true", "bf16-mixed", "16-mixed"]
PrecisionName = Literal["float32", "bf16", "fp16"]
PRECISIONS: dict[str, Precision] = {"float32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}
"""Lightning's name for each value of the `precision` setting."""
AUTOCAST_DTYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
MAX_DEFAULT_WORKERS = 12
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Hardware:
    """A Lightning `accelerator` and `precision`, and the `device` name that results record."""

    accelerator: str
    precision: Precision
    device: str

    @classmethod
    def detect(cls, use_cpu: bool = False) -> Self:
        """Select CUDA in mixed precision, else MPS or the CPU in float32. `use_cpu` queries no GPU."""
        use_cpu = use_cpu or are_gpus_hidden()
        if not use_cpu and torch.cuda.is_available():
            return cls("cuda", "bf16-mixed" if _has_cuda_bf16() else "16-mixed", torch.cuda.get_device_name())
        if not use_cpu and torch.backends.mps.is_available():
            return cls("mps", "32-true", "Apple GPU")
        threads = torch.get_num_threads()
        return cls("cpu", "32-true", f"{platform.machine()} CPU, {threads} thread{'s' * (threads > 1)}")

    @property
    def device_model(self) -> str:
        """`device` without the thread count."""
        return self.device.partition(",")[0]

    @property
    def supported_precisions(self) -> tuple[PrecisionName, ...]:
        """Those in which this device trains and evaluates. On a CPU, Lightning replaces fp16 with bf16."""
        if self.accelerator == "cuda":
            return ("float32", "bf16", "fp16") if _has_cuda_bf16() else ("float32", "fp16")
        return ("float32", "bf16") if self.accelerator == "cpu" else ("float32",)

    def apply_precision(self, name: str | None) -> Self:
        """Return a copy with the precision `name`, unless None. Raise `InputError` if it is unsupported."""
        if name is None:
            return self
        if name not in self.supported_precisions:
            raise InputError(
                f"precision={name} is not supported on {self.device_model}. Set precision to "
                f"{', '.join(self.supported_precisions)} or null, which selects the device's default."
            )
        return replace(self, precision=PRECISIONS[name])

    def autocast(self) -> AbstractContextManager[object]:
        """Return the autocast context for `precision`."""
        dtype = AUTOCAST_DTYPES.get(self.precision)
        return torch.autocast(self.accelerator if dtype else "cpu", dtype, enabled=bool(dtype))

    def get_worker_count(self, requested: int | None, process_count: int = 1) -> int:
        """Return `requested`, or the default DataLoader worker count for each of `process_count` processes.

        On a CPU the default is 0, because the network needs every core. On a GPU, each process keeps one
        core for launching kernels.
        """
        if requested is not None:
            return requested
        if self.accelerator == "cpu":
            return 0
        return min(MAX_DEFAULT_WORKERS, max(1, count_usable_cores() // process_count - 1))

    def limit_thread_count(self, process_count: int) -> None:
        """Divide torch's threads among `process_count` processes. Its default ignores a cgroup's quota."""
        thread_count = torch.get_num_threads()
        if self.accelerator != "cpu":  # on a CPU, the count affects rounding
            thread_count = min(thread_count, count_usable_cores())
        if (thread_count := max(1, thread_count // process_count)) != torch.get_num_threads():
            torch.set_num_threads(thread_count)

    def describe_environment(self) -> dict[str, Any]:
        """Return the `environment` entry of a result: versions, commit, devices and precision."""
        packages = ("torch", "lightning", "timm", "torchmetrics", "numpy")
        versions = {"python": platform.python_version(), "densebench": __version__}
        versions |= {name: metadata.version(name) for name in packages}
        device = {"device": self.device, "devices": get_world_size(), "precision": self.precision}
        return {"versions": versions, "commit": _find_commit()} | device


def _has_cuda_bf16() -> bool:
    return torch.cuda.get_device_capability()[0] >= 8  # is_bf16_supported counts emulation


def _find_commit() -> str | None:
    """Return the commit of the running checkout, or of the git URL that pip installed."""
    source_root = Path(__file__).parents[2]
    if (source_root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=source_root, text=True, stderr=subprocess.DEVNULL
            ).strip()
    # Metadata elsewhere on sys.path may describe another copy. An uninstalled copy has none.
    for distribution in metadata.distributions(name="densebench", path=[str(source_root)]):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None


def disable_malloc_trim() -> None:
    """Stop glibc from returning large freed blocks to the OS, which costs a third of a CPU training step.

    This affects the whole process, so only densebench's own commands call it.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of all its descendants, running or terminated."""
    total = sum(os.times()[:4])  # psutil omits terminated children on macOS
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def get_peak_memory_mb() -> float:
    """Return the peak allocated CUDA memory in MiB or, without CUDA, this process's peak RSS."""
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
