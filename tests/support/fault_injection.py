"""A model that executes injected faults, launchers that can be killed, and assertions on their output."""

import csv
import json
import os
import random
import signal
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from tests.support.helpers import (
    TINY,
    build_overrides,
    has_equal_weights,
    list_runs,
    read_result_json,
    read_state_dict,
    write_tiny,
)

FAULT_PATH = Path("injected_fault")
FAULT_MODEL_SOURCE = "import os, signal, time, torch\nfrom pathlib import Path\n" + TINY.replace(
    "        return",
    f"        if Path('{FAULT_PATH}').exists():\n"
    f"            exec(Path('{FAULT_PATH}').read_text(), globals() | locals())\n"
    "        return",
)
AT_STEP_4 = "self.training and self.global_step == 3"
CRASH = "1 / 0"
CLEAR_FAULT = f"Path('{FAULT_PATH}').unlink()\n"
WAIT_FOR_STOP_REQUEST = "\nwhile not signal.sigpending(): time.sleep(0.01)"


def write_fault_model():
    return write_tiny(FAULT_MODEL_SOURCE, "fault_model.py")


def build_bench_command(*models, **overrides):
    """Return the arguments of a short smoke run of `models`, by default the fault model."""
    model_list = ",".join(models or [write_fault_model()])
    settings = build_overrides(**{"steps": 8, "scoring_images": 3} | overrides)
    return ("bench", "smoke", "--models", model_list, *settings)


def inject_fault(condition, action):
    """Make the fault model's `forward` execute `action` if `condition` holds. The run's hash is unchanged."""
    FAULT_PATH.write_text(f"if {condition}:\n  " + action.replace("\n", "\n  "))


def inject_signal(condition, signal_number):
    """Make the fault model signal this process once, and wait until its rank is asked to stop."""
    inject_fault(
        condition, f"{CLEAR_FAULT}os.kill({os.getpid()}, {int(signal_number)}){WAIT_FOR_STOP_REQUEST}"
    )


def clear_fault():
    FAULT_PATH.unlink(missing_ok=True)


def read_history_rows(run_directory):
    return list(csv.DictReader((run_directory / "history.csv").read_text().splitlines()))


def wait_until(condition, timeout=120):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout} seconds"
        time.sleep(0.005)
    return value


def _run_command(arguments, environment, log_path):
    from benchmarks.cli import main
    from benchmarks.launchers import server

    os.environ.clear()
    os.environ.update(environment)
    for descriptor in (1, 2):
        os.dup2(os.open(log_path, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    server.START_METHOD = server.START_METHOD.replace("forkserver", "fork")
    sys.exit(main(arguments))


def start_forked_launcher(arguments, log_path):
    """Run a command in a process of the fork server, which has already finished its imports."""
    from benchmarks.launchers.server import get_process_context

    Path(log_path).write_text("")
    process_arguments = (list(map(str, arguments)), dict(os.environ), log_path)
    process = get_process_context().Process(target=_run_command, args=process_arguments)
    process.start()
    return psutil.Process(process.pid)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_launcher(launcher, signal_number=signal.SIGKILL, include_descendants=False):
    """Signal `launcher`, assert that it and its descendants exit, and return these processes."""
    processes = [launcher]
    with suppress(psutil.NoSuchProcess):
        processes += launcher.children(recursive=True)
    for process in processes if include_descendants else [launcher]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)
    timeout = 3 if signal_number == signal.SIGKILL else 60
    with suppress(AssertionError):
        wait_until(lambda: not any(map(is_alive, processes)), timeout)
    remaining = [process.cmdline() for process in processes if is_alive(process)]
    assert not remaining, remaining
    return processes


def assert_files_complete(output_directory):
    """Assert that every file with a final name can be read to its end."""
    for path in Path(output_directory).rglob("[!.]*.*"):
        if "wandb" in path.parts or path.is_dir():
            continue
        assert "damaged" not in path.name
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix in (".ckpt", ".npz"):
            assert zipfile.ZipFile(path).testzip() is None
        elif path.suffix in (".png", ".gif"):
            Image.open(path).load()
        elif path.suffix == ".csv":
            assert path.read_bytes().endswith(b"\n")


def assert_runs_equal(actual_directory, expected_directory):
    """Assert that two output directories have bit-identical weights, histories and evaluations."""
    expected_runs = list_runs(expected_directory)
    assert [run.name for run in list_runs(actual_directory)] == [run.name for run in expected_runs]
    for expected in expected_runs:
        actual = Path(actual_directory, expected.name)
        assert has_equal_weights(read_state_dict(actual), read_state_dict(expected))
        assert read_history_rows(actual) == read_history_rows(expected)
        assert not [*actual.rglob("*.partial"), *actual.glob("error.txt")]
        actual_results, expected_results = (
            sorted(path.relative_to(run) for path in run.rglob("result.json")) for run in (actual, expected)
        )
        assert actual_results == expected_results != []
        for path in actual_results:
            assert_evaluations_equal(actual / path.parent, expected / path.parent)


def assert_evaluations_equal(*directories):
    """Assert that two result directories have identical metrics, per-image statistics and images."""
    actual, expected = map(read_result_json, directories)
    for key in ("metrics", "breakdown", "departures"):
        assert actual[key] == expected[key], key
    np.testing.assert_equal(*(dict(np.load(directory / "stats.npz")) for directory in directories))
    actual_images, expected_images = (
        {path.name: path.read_bytes() for path in directory.glob("pictures/*")} for directory in directories
    )
    assert actual_images == expected_images != {}


def kill_at_random_times(start_launcher, command, kill_count, get_max_delay, seed=0):
    """Start `command` and kill it `kill_count` times, with random worker counts and signals.

    A kill comes up to `get_max_delay(remaining_kills)` seconds after a run starts. Yield a description of
    each one that interrupted the command.
    """
    rng, log_path = random.Random(seed), Path("launcher.log")
    methods = [(signal.SIGKILL, False), (signal.SIGKILL, True)] * 2
    methods += [(signal.SIGTERM, True), (signal.SIGINT, False)]
    for remaining_kills in range(kill_count, 0, -1):
        launcher = start_launcher([*command, "--set", f"workers={rng.choice([0, 0, 1, 2])}"], log_path)
        wait_until(lambda: "W&B is" in log_path.read_text() or not is_alive(launcher))  # noqa: B023
        time.sleep(rng.uniform(0, get_max_delay(remaining_kills)))
        signal_number, include_descendants = rng.choice(methods)
        was_alive = is_alive(launcher)
        kill_launcher(launcher, signal_number, include_descendants)
        assert_files_complete("runs")
        if was_alive:
            yield f"{signal_number.name} to {'every process' if include_descendants else 'the launcher'}"
