"""Times resuming from a checkpoint, and planning a finished sweep."""

import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from benchmarks.cli import main
from benchmarks.runs.history import recover_history, write_history
from tests.support.fault_injection import inject_fault, write_fault_model
from tests.support.helpers import build_overrides, get_only_run


def run_bench(*arguments):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        return main(["bench", *arguments])


def set_checkpoint_step(run, step):
    """Set the checkpoint's counters to `step`, and write a history of that length."""
    checkpoint = torch.load(run / "last.ckpt")
    steps = checkpoint["loops"]["fit_loop"]["epoch_loop.automatic_optimization.optim_progress"]["optimizer"][
        "step"
    ]
    for counts in steps.values():
        counts.update(ready=step, completed=step)
    checkpoint["global_step"] = checkpoint["lr_schedulers"][0]["last_epoch"] = step
    torch.save(checkpoint, run / "last.ckpt")
    write_history(
        run / "history.csv",
        dict.fromkeys((1, *range(50, step + 1, 50)), recover_history(run / "history.csv")[1]),
    )


def measure_resume():
    command = ("smoke", "--models", write_fault_model(), *build_overrides(steps=150_000, checkpoint_every=10))
    inject_fault("self.global_step == 10", "1 / 0")
    run_bench(*command)
    inject_fault(
        "self.training", "Path('first').write_text(f'{self.global_step} {time.time()}'); os._exit(1)"
    )
    seconds = {10: [], 100_000: []}
    for step in [*seconds] * 7:
        set_checkpoint_step(get_only_run(), step)
        start_time = time.time()
        run_bench(*command)
        reached, timestamp = Path("first").read_text().split()
        assert int(reached) == step
        seconds[step].append(float(timestamp) - start_time)
    for step, times in seconds.items():
        print(
            f"From the command to the first forward pass at step {step:,}: {statistics.median(times):.2f} s"
        )


def measure_finished_sweep():
    command = (
        "smoke",
        "--models",
        "pidnet-s,tcd,look-deeper,feelvos",
        "--out",
        "hundred",
        "--set",
        "steps=1",
    )
    command += ("--seeds", ",".join(map(str, range(25))))
    os.environ["WANDB_MODE"] = "disabled"
    assert run_bench(*command) == 0
    assert len(list(Path("hundred").glob("*/result.json"))) == 100
    program = "import time, benchmarks.cli.bench, benchmarks.cli as cli\n"
    program += "began = time.time(); cli.main(); print(time.time() - began)"
    runs = (
        subprocess.run([sys.executable, "-c", program, "bench", *command], capture_output=True, text=True)
        for _ in range(3)
    )
    seconds = statistics.median(float(process.stdout.split()[-1]) for process in runs)
    print(f"A finished sweep of 100 runs, in a fresh process, from its imports to its table: {seconds:.2f} s")


if __name__ == "__main__":
    os.environ["WANDB_MODE"] = "offline"
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        measure_resume()
        measure_finished_sweep()
