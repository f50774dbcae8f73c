"""Runs two candidates in separate processes, checks that they agree, and times them in alternating rounds."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import psutil
import torch

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or forked processes could not use a GPU
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["lightning_modules.base.module", "datamodules.loading.datamodule"])


class BenchmarkError(Exception):
    pass


class Clock:
    """A candidate prepares its inputs, then calls `next_round` before each round."""

    def __init__(self, pipe):
        self.pipe, self.start_time = pipe, 0
        self.get_check_value = None
        """Returns the value that the candidates must agree on. It is called after the untimed first round."""

    def next_round(self):
        """End the current round, and block until the next one is due."""
        self.pipe.send(time.perf_counter() - self.start_time)
        while self.pipe.recv() == "check":
            self.pipe.send(np.asarray(self.get_check_value(), float))
        self.start_time = time.perf_counter()

    def repeat_workload(self, workload, summarize=lambda output: output):
        self.next_round()
        self.get_check_value = partial(summarize, workload())
        while True:
            self.next_round()
            workload()


def _run_candidate(candidate, pipe):
    multiprocessing.set_start_method(None, force=True)  # loaders start as they would anywhere
    torch.manual_seed(0)
    candidate(Clock(pipe))


class _CandidateProcess:
    def __init__(self, candidate):
        self.pipe, child_pipe = PROCESSES.Pipe()
        self.process = PROCESSES.Process(target=_run_candidate, args=(candidate, child_pipe))
        self.process.start()
        child_pipe.close()
        self.seconds = []

    def warm_up(self):
        """Run the untimed round, record its increase in resident memory, and return its check value."""
        before = peak = get_resident_bytes(self.process.pid)
        self.pipe.send("go")
        while not self.pipe.poll(0.001):
            peak = max(peak, get_resident_bytes(self.process.pid))
        self.bytes = max(peak, get_resident_bytes(self.process.pid)) - before
        self.pipe.recv()
        self.pipe.send("check")
        return self.pipe.recv()

    def time_round(self):
        self.pipe.send("go")
        self.seconds.append(self.pipe.recv())

    def kill_processes(self):
        for process in list_process_tree(self.process.pid):
            with suppress(psutil.Error):
                process.kill()
        self.process.join()


def list_process_tree(pid):
    with suppress(psutil.Error):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def get_resident_bytes(pid):
    """Sum over process `pid` and its descendants."""
    total = 0
    for process in list_process_tree(pid):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


@dataclass(frozen=True)
class Benchmark:
    workload: str
    baseline_name: str
    ours: Callable[[Clock], None]
    baseline: Callable[[Clock], None]
    target: float | None = None
    """The minimum ratio of the baseline's time to ours."""
    rounds: int = 5
    items_per_round: int = 1
    """Samples, frames or steps. Times are reported per item."""
    tolerance: float = 1e-4
    """For the difference of the check values, relative to the baseline's largest."""
    missing: str = ""
    """The requirement that this machine lacks, if any."""

    def run(self):
        """Return each candidate's median seconds per item and peak bytes."""
        candidates = _CandidateProcess(self.ours), _CandidateProcess(self.baseline)
        try:
            for candidate in candidates:
                candidate.pipe.recv()
            ours, baseline = (candidate.warm_up() for candidate in candidates)
            difference = (
                np.abs(ours - baseline).max() / np.abs(baseline).max() if ours.shape == baseline.shape else 1
            )
            if not difference <= self.tolerance:
                raise BenchmarkError(f"the check values differ by {difference:.2g}")
            for _ in range(self.rounds):
                for candidate in candidates:
                    candidate.time_round()
        except (EOFError, ConnectionError) as error:
            raise BenchmarkError("a candidate crashed") from error
        finally:
            for candidate in candidates:
                candidate.kill_processes()
        return [(statistics.median(x.seconds) / self.items_per_round, x.bytes) for x in candidates]
