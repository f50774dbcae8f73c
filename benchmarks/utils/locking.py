"""Inter-process locks on run directories and downloads, which are released when their holder dies.

A lock is `flock` on its file. On a file system without `flock`, such as Lustre mounted with `noflock`, it is
a lease file beside that file. filelock's fallback is insufficient there: it never reclaims the lock of a dead
holder on another host, and on the same host only if the file system supports `RENAME_EXCHANGE`.
"""

import errno
import fcntl
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Self

from .signals import STOP_SIGNALS

HEARTBEAT_INTERVAL_SECONDS = 2.0
LEASE_TIMEOUT_SECONDS = 120.0
CONFIRMATION_SECONDS = 10.0
"""How long an expired lease is observed before it is revoked, because the clocks of two hosts may differ."""
KERNEL_ENOTSUPP = 524
FLOCK_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, KERNEL_ENOTSUPP}


class Lock:
    """A held lock. `release` is idempotent, and a `with` block calls it on exit."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources

    def release(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def try_acquire_lock(path: Path) -> Lock | None:
    """Acquire the lock file at `path`, or return None if it is held. Never waits for a holder to finish."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as resources:
        file = resources.enter_context(path.open("ab"))
        is_acquired = _try_flock(file, fcntl.LOCK_EX)
        if is_acquired is None:
            is_acquired = _try_acquire_lease(path, resources)
        elif is_acquired:
            resources.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a forked child may share the descriptor
            is_acquired = os.fstat(file.fileno()).st_nlink > 0  # the previous holder may have deleted it
        return Lock(resources.pop_all()) if is_acquired else None


def is_lock_held(path: Path) -> bool:
    """Return whether a live process holds the lock file at `path`. Writes nothing."""
    try:
        with path.open("rb") as file:
            is_free = _try_flock(file, fcntl.LOCK_SH)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False
    if is_free is None:
        return not all(map(_is_expired, _read_leases(path).values()))
    return not is_free


def _try_flock(file: IO[bytes], operation: int) -> bool | None:
    """Return whether `file` was locked, or None if its file system does not support `flock`."""
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # some file systems report contention as EACCES
        return False
    except OSError as error:
        if error.errno in FLOCK_UNSUPPORTED:
            return None
        raise
    return True


def _try_acquire_lease(path: Path, resources: ExitStack) -> bool:
    """Create a uniquely named lease, and return whether it is the only one. `resources` removes it.

    Of two concurrent callers, at least one sees the other's lease, so at most one succeeds.
    """
    if leases := _read_leases(path):
        if not all(map(_is_expired, leases.values())):
            return False
        time.sleep(CONFIRMATION_SECONDS)
        if not _read_leases(path).items() <= leases.items():
            return False
        for expired_lease in leases:
            expired_lease.unlink(missing_ok=True)
    lease = path.with_name(f"{path.name}.lease-{secrets.token_hex(16)}")
    lease.touch(exist_ok=False)
    resources.callback(lease.unlink, missing_ok=True)
    if _read_leases(path).keys() != {lease}:
        return False
    heartbeat = resources.enter_context(_start_heartbeat(path, lease))
    resources.callback(heartbeat.kill)
    return True


def _read_leases(path: Path) -> dict[Path, float]:
    """Return the modification time of each lease on the lock file at `path`."""
    modification_times = {}
    for lease in path.parent.iterdir():
        if lease.name.startswith(f"{path.name}.lease-"):
            # Opening the file makes a network file system revalidate its cached attributes.
            with suppress(FileNotFoundError), lease.open("rb") as file:
                modification_times[lease] = os.fstat(file.fileno()).st_mtime
    return modification_times


def _is_expired(modification_time: float) -> bool:
    return time.time() - modification_time > LEASE_TIMEOUT_SECONDS


def _start_heartbeat(path: Path, lease: Path) -> subprocess.Popen[bytes]:
    """Renew `lease` from a separate session, because Ctrl-Z suspends a launcher but not its run."""
    script = Path(__file__).with_name("lease_heartbeat.py")
    arguments = (path.absolute(), lease.absolute(), os.getpid(), HEARTBEAT_INTERVAL_SECONDS)
    # The process inherits the mask, so it outlives a signal to the whole job while the holder saves.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", script, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
