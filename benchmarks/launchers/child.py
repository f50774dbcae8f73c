"""The entry point of a rank's process. Imports torch only after signals are blocked for its threads."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

import psutil

from benchmarks.utils.signals import block_stop_signals
from datamodules.loading.processes import WORKER_START_METHOD


def main(
    pickled_spec: bytes,
    process_count: int,
    environment: dict[str, str],
    output: Connection,
    progress: Connection,
) -> None:
    """Call `worker.main` in `environment`, with standard output and error redirected to `output`."""
    block_stop_signals()
    os.setsid()  # the rank and its DataLoader workers can now be killed as one process group
    threading.Thread(target=_exit_with_launcher, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(WORKER_START_METHOD, force=True)  # for process pools in user code
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
    sys.stdout = sys.stderr

    from benchmarks.engine import worker

    exit_code = worker.main(pickle.loads(pickled_spec), process_count, progress.send)
    sys.stderr.flush()
    os._exit(exit_code)  # does not wait for a blocked thread or DataLoader worker


def _exit_with_launcher() -> None:
    if launcher := multiprocessing.parent_process():
        launcher.join()
        for descendant in psutil.Process().children(recursive=True):  # W&B's are in another process group
            with suppress(psutil.Error):
                descendant.kill()
        os.killpg(0, signal.SIGKILL)
