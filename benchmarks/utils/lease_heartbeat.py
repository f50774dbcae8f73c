"""A script that renews one lease of `locking` while its holder lives. Standard library only."""

import os
import select
import signal
import sys
from contextlib import suppress
from pathlib import Path


def renew_lease(lock_path: Path, lease_path: Path, holder_pid: int, interval_seconds: float) -> None:
    """Touch `lease_path` until the holder exits, then remove it. Kill the holder if it has been revoked."""
    # Standard input closes when the holder exits, unless a forked child of the holder has inherited it.
    while not select.select([sys.stdin], [], [], interval_seconds)[0] and os.getppid() == holder_pid:
        try:
            os.utime(lease_path)
        except FileNotFoundError:
            if lock_path.exists():  # otherwise the directory was moved or deleted, and has no new holder
                os.kill(holder_pid, signal.SIGKILL)
                sys.exit(f"densebench: killed process {holder_pid}, whose lease on {lock_path} was revoked.")
        except OSError:
            continue  # the file system may recover before the lease expires
    with suppress(OSError):
        lease_path.unlink()


if __name__ == "__main__":
    renew_lease(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
