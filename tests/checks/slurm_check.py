"""`make slurm-check`: compares a sweep on a real SLURM, requeued at its time limit, with a local one."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from tests.checks.one_node_slurm import check_machine, get_command_output, start_cluster
from tests.support.fault_injection import (
    AT_STEP_4,
    CLEAR_FAULT,
    WAIT_FOR_STOP_REQUEST,
    assert_runs_equal,
    inject_fault,
    is_alive,
    write_fault_model,
)
from tests.support.helpers import EXECUTABLE, read_result_json

SUITE = """\
defaults:
  scenes: {steps: 8, batch_size: 2, crop: [64, 64], base_size: 128, validation_images: 2, scoring_images: 4}
runs:
  - {name: requeued, model: '%s', dataset: scenes}
  - {name: child, model: '%s', dataset: scenes, init: requeued}
  - {model: pidnet-s, dataset: scenes}
other_pairs: false
"""
SLURM_ARGUMENTS = ("--launcher", "slurm", "--slurm", "time=2", "--slurm", "cpus-per-task=1")
SETUP_ARGUMENTS = ("--slurm", "setup=echo set up for $SLURM_JOB_ID")


def run_bench(*arguments):
    print("$ densebench bench check.yaml", *arguments, flush=True)
    command = [EXECUTABLE, "bench", "check.yaml", *arguments]
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(process.stdout, flush=True)
    assert process.returncode == 0
    return process.stdout


def run_slurm_sweep():
    Path("check.yaml").write_text(SUITE % (write_fault_model(), write_fault_model()))
    # The first run blocks in step 4 until SLURM sends the time limit signal.
    inject_fault(AT_STEP_4, CLEAR_FAULT + WAIT_FOR_STOP_REQUEST)
    assert run_bench(*SLURM_ARGUMENTS, *SETUP_ARGUMENTS).count("Submitted") == 3
    output = run_bench(*SLURM_ARGUMENTS)
    assert "Submitted" not in output
    assert all(state in output for state in ("running", "Dependency"))
    deadline = time.monotonic() + 900
    previous_jobs = None
    while jobs := get_command_output("squeue", "--noheader", "--format=job %i: %T"):
        assert time.monotonic() < deadline, "the jobs did not finish in 900 seconds"
        if jobs != previous_jobs:
            previous_jobs = jobs
            print(jobs.replace("\n", ", "), flush=True)
        time.sleep(1)
    assert run_bench(*SLURM_ARGUMENTS).count(" done") == 3
    (requeued,) = Path("runs").glob("requeued_*")
    assert read_result_json(requeued)["cost"]["resumed_at"] == [4]
    (log,) = requeued.glob("slurm/*_log.out")  # one job, which started twice
    assert log.read_text().count("set up for") == 2
    assert len(list(Path("runs").glob("*/wandb/offline-run-*"))) == 3


def main():
    check_machine()
    for number in (
        signal.SIGTERM,
        signal.SIGHUP,
    ):  # exit through the context managers, which stop the daemons
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="", WANDB_MODE="offline")
    with tempfile.TemporaryDirectory(prefix="slurm-check-") as directory, chdir(directory):
        try:
            with start_cluster(Path(directory, "cluster")) as daemons:
                run_slurm_sweep()
        except AssertionError:
            for log in [*Path().glob("cluster/*.log"), *Path().glob("runs/*/slurm/*.out")]:
                print(f"==> {log}", *log.read_text().splitlines()[-20:], sep="\n")
            raise
        assert not any(map(is_alive, daemons))
        run_bench("--out", "local")
        assert_runs_equal("runs", "local")
    print("One run was requeued at step 4. Weights, histories and metrics equal the local sweep's exactly.")


if __name__ == "__main__":
    main()
