"""The processes of one run on this machine: starting, logging, stopping, and the cause of a failure.

Ranks are started as by torchrun, which Lightning supports. Its own DDP launcher sends SIGKILL to all ranks
once one exits with a nonzero code, which loses the cause and interrupts a rank that is still saving.
"""

import math
import multiprocessing
import os
import pickle
import signal
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from multiprocessing.connection import Connection, wait
from typing import Any

from benchmarks.engine.failures import FAILED_EXIT_CODE, describe_exit_code
from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.failure import Failure
from benchmarks.runs.spec import RunSpec
from benchmarks.utils.console import log_message
from benchmarks.utils.progress import ProgressBars, ProgressUpdate
from benchmarks.utils.signals import STOPPED_EXIT_CODE

from . import child
from .server import get_process_context

STOP_TIMEOUT_SECONDS = 90
PEER_EXIT_TIMEOUT_SECONDS = 15
"""After one rank fails or stops, the others have nothing to save and may be blocked in a collective."""


@dataclass(frozen=True)
class DeviceGroup:
    """`device_count` devices on this machine for one run, and the `environment` that selects them."""

    device_count: int = 1
    concurrent_run_count: int = 1
    """The number of runs that share this machine's cores."""
    node_count: int = 1
    node_rank: int = 0
    environment: dict[str, str] = field(default_factory=dict)

    def build_environments(self) -> list[dict[str, str]]:
        """Return the environment of each local rank, with the variables that torchrun sets."""
        shared = dict(os.environ)
        if self.node_count == 1 and self.device_count > 1:
            shared |= _create_loopback_rendezvous()
        shared |= self.environment | {
            "WORLD_SIZE": str(self.device_count * self.node_count),
            "LOCAL_WORLD_SIZE": str(self.device_count),
            "NODE_RANK": str(self.node_rank),
        }
        return [
            shared | {"LOCAL_RANK": str(index), "RANK": str(self.node_rank * self.device_count + index)}
            for index in range(self.device_count)
        ]


def _create_loopback_rendezvous() -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        address, port = server.getsockname()
    return {"MASTER_ADDR": address, "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}


class RunProcess:
    """Starts a rank of `spec` on each of `devices`. `label` prefixes their output and progress bar.

    The caller holds the run's lock and calls `poll_process` until it returns True.
    """

    def __init__(self, spec: RunSpec, devices: DeviceGroup, bars: ProgressBars, label: str = "") -> None:
        self.spec, self.devices, self.bars, self.label = spec, devices, bars, label
        self.directory = RunDirectory(spec.directory)
        self.failure: Failure | None = None
        self.reported_failures: list[Failure] = []
        self.is_stopping = False
        self.kill_deadline = math.inf
        self.processes: list[Any] = []
        self.progress_connections: list[Connection] = []
        self.output_reader, self.output_writer = multiprocessing.Pipe(duplex=False)
        self.partial_line = b""
        self._append_log(f"\n{datetime.now():%Y-%m-%d %H:%M:%S} on {socket.gethostname()}")
        try:
            for environment in devices.build_environments():
                self._start_rank(environment)
        except (OSError, EOFError) as error:
            self.reported_failures.append(Failure(f"the process could not be started: {error!r}"))
            self._terminate_ranks(timeout=0)

    @property
    def was_stopped(self) -> bool:
        """Whether the ranks exited on a stop signal, without a failure."""
        return any(process.exitcode for process in self.processes) and not self.failure

    def request_stop(self, timeout: float = STOP_TIMEOUT_SECONDS) -> None:
        """Signal the ranks to save and exit. `poll_process` kills them after `timeout` seconds."""
        self.is_stopping = True
        self._terminate_ranks(timeout)

    def poll_process(self) -> bool:
        """Forward the ranks' output and progress. Once all have exited, set `failure` and return True."""
        exit_codes = [process.exitcode for process in self.processes]
        self._forward_output()
        self._receive_messages()
        if any(exit_codes):
            self._terminate_ranks(PEER_EXIT_TIMEOUT_SECONDS)
        if None in exit_codes and time.monotonic() < self.kill_deadline:
            return False
        self._kill_ranks()
        self.bars.remove_bar(self.label)
        if self.partial_line:
            self._print_output(self.partial_line.decode(errors="replace"))
        self.failure = self._find_root_cause(exit_codes)
        if self.failure:
            self._print_output(f"densebench: {self.failure.message}")
            self.directory.write_failure(self.failure.message)
        return True

    def _start_rank(self, environment: dict[str, str]) -> None:
        reader, writer = multiprocessing.Pipe(duplex=False)
        process_count = self.devices.concurrent_run_count * self.devices.device_count
        arguments = (pickle.dumps(self.spec), process_count, environment, self.output_writer, writer)
        process = get_process_context().Process(target=child.main, args=arguments)
        process.start()
        self.processes.append(process)
        self.progress_connections.append(reader)

    def _terminate_ranks(self, timeout: float) -> None:
        if time.monotonic() + timeout < self.kill_deadline:
            self.kill_deadline = time.monotonic() + timeout
            for process in self.processes:
                if process.exitcode is None:
                    process.terminate()

    def _kill_ranks(self) -> None:
        for process in self.processes:
            process.kill()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.join()

    def _forward_output(self) -> None:
        if self.output_reader.poll():
            text = self.partial_line + os.read(self.output_reader.fileno(), 1 << 20)
            *lines, self.partial_line = text.replace(b"\r", b"\n").split(b"\n")
            if any(lines):
                self._print_output(b"\n".join(filter(None, lines)).decode(errors="replace"))

    def _receive_messages(self) -> None:
        for connection in list(self.progress_connections):
            try:
                while connection.poll():
                    message: ProgressUpdate | Failure = connection.recv()
                    if isinstance(message, Failure):
                        self.reported_failures.append(message)
                    elif line := self.bars.update_bar(message, self.label):
                        self._append_log(line)
            except (EOFError, OSError):
                self.progress_connections.remove(connection)

    def _find_root_cause(self, exit_codes: list[int | None]) -> Failure | None:
        """Prefer a rank's own error, then an unexpected exit code, then a lost connection to a peer."""
        for failure in self.reported_failures:
            if not failure.is_secondary:
                return failure
        for exit_code in exit_codes:
            if exit_code and exit_code not in (STOPPED_EXIT_CODE, FAILED_EXIT_CODE):
                return describe_exit_code(exit_code, self.spec)
        if self.is_stopping or STOPPED_EXIT_CODE in exit_codes:
            return None
        return next(iter(self.reported_failures), None)

    def _print_output(self, text: str) -> None:
        self._append_log(text)
        with self.bars.pause_display():
            log_message("\n".join(self.label + line for line in text.split("\n")))

    def _append_log(self, text: str) -> None:
        with suppress(OSError), self.directory.log_path.open("a", encoding="utf-8", errors="replace") as log:
            print(text, file=log)


def wait_for_activity(runs: Iterable[RunProcess]) -> None:
    """Block until a rank of `runs` writes output, reports progress or exits, for at most 0.5 seconds."""
    handles: list[Any] = []
    for run in runs:
        handles += [run.output_reader, *run.progress_connections]
        handles += [process.sentinel for process in run.processes if process.exitcode is None]
    wait(handles, timeout=0.5)
