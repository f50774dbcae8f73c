"""A candidate's process: its environment, the probe's entry point, and the harness's side of the protocol."""

import ctypes
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import torch

from tests.performance.benchmark import BenchmarkError, list_process_tree

ROOT = Path(__file__).parents[3]
TIMING = {"warm_up_steps": 20, "settle_seconds": 3, "window_seconds": 8}
DRY_RUN_TIMING = {"warm_up_steps": 2, "settle_seconds": 0, "window_seconds": 0}
RELEASE_PROGRAM = "import sys; from benchmarks.cli import main; sys.exit(main())"
"""0.8.0 has no `__main__`."""


class CandidateProcess:
    """Starts `candidate` in a subdirectory of `work_directory`. It warms up, then blocks until timed."""

    def __init__(self, candidate, work_directory, options):
        self.directory = work_directory / candidate.name
        self.directory.mkdir()
        self.log_path = (options.out or work_directory) / f"{candidate.name}.log"
        self.timeout = options.timeout
        self._install_probe(candidate.is_release)
        profile_path = options.profile and options.out / f"{candidate.name}.profile.txt"
        config = (DRY_RUN_TIMING if options.dry_run else TIMING) | {
            "directory": str(self.directory),
            "harness_pid": os.getpid(),
            "profile_path": str(profile_path) if profile_path and candidate.is_profiled else None,
        }
        inherited_paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        paths = [options.release if candidate.is_release else ROOT, self.directory, *inherited_paths]
        environment = os.environ | {
            "SPEED_PROBE": json.dumps(config),
            "PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in paths),
            "XDG_STATE_HOME": str(self.directory),
            "CUDA_VISIBLE_DEVICES": "" if options.dry_run else _get_first_visible_device(),
            "WANDB_MODE": "offline",
            "WANDB_ERROR_REPORTING": "false",
            "HF_HUB_OFFLINE": "1",
        }
        if candidate.function:
            program = ["-m", f"{__package__}.loops", candidate.function, str(options.authors)]
        else:
            program = ["-c", RELEASE_PROGRAM] if candidate.is_release else ["-m", "benchmarks"]
        command = [sys.executable, *program, *candidate.workload.build_arguments(options.dry_run)]
        cores = sorted(os.sched_getaffinity(0))[-candidate.core_count :]
        self.launch_time = time.time()
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=partial(os.sched_setaffinity, 0, cores) if candidate.core_count else None,
            )

    def _install_probe(self, is_release):
        shutil.copy(Path(__file__).with_name("probe.py"), self.directory / "speed_probe.py")
        # 0.8.0 reads its version from the metadata of an installed distribution.
        name, version = ("densebench", "0.8.0") if is_release else ("speed_probe", "0")
        (metadata := self.directory / f"{name}-{version}.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        entry_point = "[lightning.pytorch.callbacks_factory]\nprobe = speed_probe:ProbeCallback\n"
        (metadata / "entry_points.txt").write_text(entry_point)

    def wait_until_ready(self):
        """Block until the warm-up ends. After the timeout, kill the process, which would slow others."""
        if not self._wait_for_file("ready", self.launch_time + self.timeout):
            self.kill_processes()

    def measure_window(self, read_utilization):
        """Return the probe's report, with the warm-up time and the window's mean `read_utilization`."""
        samples = {}

        def sample_utilization():
            if (utilization := read_utilization()) is not None:
                samples[time.time()] = utilization

        (self.directory / "start").touch()
        deadline = time.time() + self.timeout
        has_report = self._wait_for_file("report.json", deadline, sample_utilization)
        if has_report:
            self._wait_for_file("done", deadline)  # the profile
        exit_code = self.process.poll()
        self.kill_processes()
        log_lines = self.log_path.read_text(errors="replace").splitlines()
        for line in log_lines[-25:] if not has_report else (x for x in log_lines if "without" in x):
            print(f"{self.directory.name}: {line}", file=sys.stderr)
        if not has_report:
            cause = "timed out or was killed" if exit_code in (None, -9) else f"exited with {exit_code}"
            raise BenchmarkError(f"{self.directory.name} {cause}")
        report = json.loads((self.directory / "report.json").read_text())
        in_window = [x for at, x in samples.items() if 0 <= at - report["start_time"] <= report["seconds"]]
        return report | {
            "busy_percent": statistics.fmean(in_window) if in_window else None,
            "warm_up_seconds": report["ready_time"] - self.launch_time - report["lock_seconds"],
        }

    def kill_processes(self):
        if self.process.poll() is None:
            for process in list_process_tree(self.process.pid):
                with suppress(psutil.Error):
                    process.kill()
            self.process.wait()

    def _wait_for_file(self, name, deadline, on_poll=lambda: None):
        """Return whether the process created the file `name` before it exited and before `deadline`."""
        path = self.directory / name
        while not path.exists() and self.process.poll() is None and time.time() < deadline:
            on_poll()
            time.sleep(0.05)
        return path.exists()


def _get_first_visible_device():
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]


def open_utilization_reader():
    """Return a function that reads the percentage of time in which a kernel ran, or None without NVML."""
    if not torch.cuda.is_available():
        return lambda: None
    try:
        nvml, handle, rates = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), (ctypes.c_uint * 2)()
    except OSError:
        return lambda: None
    uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}".encode()
    if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByUUID(uuid, ctypes.byref(handle)):
        return lambda: None
    return lambda: None if nvml.nvmlDeviceGetUtilizationRates(handle, rates) else rates[0]
