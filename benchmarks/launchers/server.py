"""The fork server: on Linux, ranks fork from a process that has finished its imports. Imports no torch."""

import multiprocessing
import os
import sys
from contextlib import suppress
from multiprocessing import forkserver
from typing import Any

START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"


def get_process_context() -> Any:
    """Return the multiprocessing context that starts ranks."""
    os.environ["PYTHONSAFEPATH"] = "1"  # a user's `benchmarks` directory must not shadow this package
    multiprocessing.set_forkserver_preload([f"{__package__}.preload"])
    return multiprocessing.get_context(START_METHOD)


def start_fork_server() -> None:
    """Start the server early, so that its imports run in parallel with the launcher's."""
    if get_process_context().get_start_method() == "forkserver" and len(os.sched_getaffinity(0)) > 1:
        with suppress(OSError):  # the first run raises it again and reports it
            forkserver.ensure_running()
