"""Keeps the kernels of torch.compile and Triton in the user's cache directory, where reboots keep them."""

import fcntl
import os
import tempfile
from pathlib import Path

from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from .file_cache import get_cache_directory

CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
"""torch reads it at each compilation. If it is unset, importing `torch._dynamo` sets it to the default."""


def enable_kernel_cache() -> None:
    """Select the first usable of the user's cache directory and torch's default, unless the user set one."""
    unset_default_kernel_cache()
    if CACHE_VARIABLE not in os.environ:
        directory = get_cache_directory().absolute() / "kernels"
        os.environ[CACHE_VARIABLE] = str(directory) if _is_usable(directory) else default_cache_dir()
    if "TRITON_HOME" not in os.environ:  # outside torch.compile, Triton would write to ~/.triton
        os.environ.setdefault("TRITON_CACHE_DIR", str(Path(os.environ[CACHE_VARIABLE], "triton")))


def unset_default_kernel_cache() -> None:
    """Remove the variable if it holds torch's default, which depends on this machine's TMPDIR."""
    if os.environ.get(CACHE_VARIABLE) == default_cache_dir():
        del os.environ[CACHE_VARIABLE]


def _is_usable(directory: Path) -> bool:
    """Return whether files in `directory` can be written, locked and executed, as the compilers require."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=directory, buffering=0) as file:
            file.write(bytes(4096))
            fcntl.flock(file, fcntl.LOCK_EX)
            Path(file.name).chmod(0o700)
            return os.access(file.name, os.X_OK)
    except OSError:
        return False
