"""Executes a plan on this machine's devices. Other launchers may share the output directory."""

import os
import time
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.engine.failures import describe_exception
from benchmarks.planning.planned_run import PlannedRun
from benchmarks.planning.planner import Plan
from benchmarks.report.terminal import print_results
from benchmarks.runs.failure import EARLY_EXIT_MESSAGE, STOPPED_MESSAGE, Failure
from benchmarks.utils.console import log_message
from benchmarks.utils.hardware import Hardware
from benchmarks.utils.locking import Lock
from benchmarks.utils.progress import ProgressBars
from benchmarks.utils.signals import SignalHandler
from datamodules.contract import InputError

from .process import STOP_TIMEOUT_SECONDS, DeviceGroup, RunProcess, wait_for_activity

MAX_TABLE_TIME_FRACTION = 0.02
"""The interim table reads every run, so after each of many short runs it would dominate the time."""


def get_device_groups(hardware: Hardware, devices: int) -> list[DeviceGroup]:
    """Return a group of `devices` devices for each concurrent run. On a CPU, a device is a process."""
    if hardware.accelerator == "cpu":
        core_count = os.cpu_count() or 1
        if devices > max(2, core_count):
            raise InputError(f"--devices {devices}: this machine has no GPU and {core_count} cores.")
        return [DeviceGroup(devices)]
    gpu_count = torch.cuda.device_count() if hardware.accelerator == "cuda" else 1
    if devices > gpu_count:
        raise InputError(f"--devices {devices} exceeds the number of visible GPUs, {gpu_count}.")
    gpu_ids = (os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpu_count)))).split(",")
    groups = [gpu_ids[index * devices : (index + 1) * devices] for index in range(gpu_count // devices)]
    return [DeviceGroup(devices, environment={"CUDA_VISIBLE_DEVICES": ",".join(group)}) for group in groups]


class LocalLauncher:
    """Starts the unfinished runs of `plan`, one at a time on each of `device_groups`."""

    def __init__(self, plan: Plan, device_groups: list[DeviceGroup]) -> None:
        self.plan = plan
        self.bars = ProgressBars()
        self.signals = SignalHandler()
        self.pending = [run for run in plan.runs_by_priority if run.state != "done"]
        self.run_count = len(self.pending)
        used_groups = device_groups[: self.run_count]
        self.idle_groups = [replace(group, concurrent_run_count=len(used_groups)) for group in used_groups]
        self.active: dict[PlannedRun, tuple[RunProcess, Lock]] = {}
        self.failures: dict[Path, Failure] = {}
        self.initial_failures = {run: run.directory.last_failure for run in self.pending}
        self.locked_runs: set[PlannedRun] = set()
        self.next_table_time = 0.0

    def execute_plan(self) -> int | None:
        """Return None once every run is done or in `failures`, or the number of an interrupting signal."""
        for run in self.plan.runs:  # before any run starts, so that other launchers find these directories
            try:
                run.prepare_directory()
            except OSError as error:
                self._record_failure(run, describe_exception(error, run.spec))
        with self.signals, self.bars:
            try:
                while self._has_work:
                    for run in list(self.pending):
                        if self.idle_groups and not self.signals.received_signals:
                            self._try_start_run(run)
                    self._poll_runs()
            finally:
                self._stop_runs()
        return next(iter(self.signals.received_signals), None)

    @property
    def _has_work(self) -> bool:
        return bool(self.pending or self.active) and not self.signals.received_signals

    def _record_failure(self, run: PlannedRun, failure: Failure) -> None:
        self.failures[run.spec.directory] = failure
        self.pending = [other for other in self.pending if other is not run]

    def _try_start_run(self, run: PlannedRun) -> None:
        if run.parent and (run.parent in self.pending or run.parent in self.active):
            return
        try:
            lock = run.try_claim()
        except OSError as error:
            return self._record_failure(run, describe_exception(error, run.spec))
        if lock is None:
            if run not in self.locked_runs:
                self.locked_runs.add(run)
                self._log_message(f"{run.title} is running in another process.")
            return
        self.pending.remove(run)
        if run.state == "done":
            return lock.release()
        if failure := self._find_blocking_failure(run):
            self._record_failure(run, failure)
            return lock.release()
        run.directory.remove_stale_files()
        self._log_message(f"[{self.run_count - len(self.pending)}/{self.run_count}] {run.title}")
        devices = self.idle_groups.pop(0)
        label = f"{run.title}: " if devices.concurrent_run_count > 1 else ""
        self.active[run] = RunProcess(run.spec, devices, self.bars, label), lock

    def _find_blocking_failure(self, run: PlannedRun) -> Failure | None:
        """Return the failure of `run` under another launcher since planning, or that of its parent."""
        last_failure = run.directory.last_failure
        if last_failure and last_failure != self.initial_failures[run]:
            return Failure(last_failure[1])
        if parent := run.blocking_parent:
            return Failure.from_parent(parent.spec.name)
        return None

    def _poll_runs(self) -> None:
        if self.active or self.pending:
            wait_for_activity(process for process, _ in self.active.values())
        for run, (process, lock) in list(self.active.items()):
            if not process.poll_process():
                continue
            failure = process.failure
            if not (failure or self.signals.received_signals or run.state == "done"):
                failure = Failure(STOPPED_MESSAGE if process.was_stopped else EARLY_EXIT_MESSAGE)
                run.directory.write_failure(failure.message)
            if failure:
                self._record_failure(run, failure)
            del self.active[run]
            lock.release()
            self.idle_groups.append(process.devices)
            if self._has_work and time.monotonic() >= self.next_table_time:
                self._print_interim_results()

    def _print_interim_results(self) -> None:
        start_time = time.monotonic()
        with self.bars.pause_display():
            print_results([run.spec for run in self.plan.runs], self.failures, stderr=True)
        self.next_table_time = start_time + (time.monotonic() - start_time) / MAX_TABLE_TIME_FRACTION

    def _stop_runs(self) -> None:
        if self.active:
            self._log_message("Saving and stopping. Press Ctrl-C again to stop immediately.")
        while self.active:
            for process, _ in self.active.values():
                process.request_stop(0 if self.signals.force_stop else STOP_TIMEOUT_SECONDS)
            self._poll_runs()

    def _log_message(self, text: str) -> None:
        with self.bars.pause_display():
            log_message(text)
