"""`make kill-check`: compares a sweep that is killed at seeded random times with an uninterrupted one."""

import argparse
import os
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

import psutil

from benchmarks.runs.directory import RunDirectory
from tests.support.fault_injection import assert_runs_equal, kill_at_random_times
from tests.support.helpers import EXECUTABLE, list_runs, read_result_json

SUITE = """\
defaults:
  scenes: &small {steps: 40, batch_size: 4, micro_batch: 2, crop: [64, 64], base_size: 128,
                  checkpoint_every: 2, validation_images: 2, scoring_images: 12, score: [test, val]}
  scenes-video: {<<: *small, validation_images: 1, scoring_images: 2}
runs:
  - {model: pidnet-s, dataset: scenes, variants: {tuned: {init: pidnet-s_scenes}}}
  - {model: tcd, dataset: scenes, model.backbone: resnet18@random, model.high_width: 32, model.low_width: 16}
  - {model: look-deeper, dataset: scenes, model.backbone: resnet18@random, model.width: 16}
  - {model: feelvos, dataset: scenes-video, model.backbone: resnet18@random, model.frozen_norms: false,
     model.width: 32, model.head_width: 16}
other_pairs: false
"""
TOTAL_STEPS = 5 * 40


def start_launcher(arguments, log_path):
    with log_path.open("w") as file:
        return psutil.Popen([EXECUTABLE, *arguments], stdin=subprocess.DEVNULL, stdout=file, stderr=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ.update(CUDA_VISIBLE_DEVICES="", WANDB_MODE="offline")
    with tempfile.TemporaryDirectory(prefix="kill-check-") as directory, chdir(directory):
        Path("check.yaml").write_text(SUITE)
        command, log_path = ["bench", "check.yaml"], Path("launcher.log")
        assert start_launcher([*command, "--out", "uninterrupted"], log_path).wait() == 0, (
            log_path.read_text()
        )
        training_seconds = sum(read_result_json(run)["cost"]["seconds"] for run in list_runs("uninterrupted"))

        def get_max_delay(remaining_kills):
            """Return a delay in seconds that spreads the kills over the entire sweep."""
            fraction_done = sum(RunDirectory(run).saved_step for run in list_runs()) / TOTAL_STEPS
            return 2 * training_seconds * (1.03 - fraction_done) / (remaining_kills + 2)

        kills = kill_at_random_times(start_launcher, command, arguments.kills, get_max_delay, arguments.seed)
        kill_count = 0
        for kill_count, method in enumerate(kills, 1):
            print(f"{kill_count}: {method}; all files are complete and all processes exited.", flush=True)
        assert start_launcher(command, log_path).wait() == 0, log_path.read_text()
        assert_runs_equal("runs", "uninterrupted")
        for run in list_runs():
            result = read_result_json(run)
            print(f"{result['name']} was resumed at {result['cost']['resumed_at']}.")
    print(
        f"After {kill_count} kills, weights, histories, metrics and images equal the uninterrupted sweep's."
    )


if __name__ == "__main__":
    main()
