"""Times confidence intervals and whole reports, on fake runs with the gallery of a real one.

Usage: python -m tests.performance.report RUN, where RUN is a finished segmentation run.
"""

import base64
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from lightning_modules.metrics import bootstrap
from tests.support.fake_runs import create_fake_run
from tests.support.helpers import run_densebench

CURVE = "step,train/loss,val/miou\n" + "".join(f"{50 * n},{9 / n},{n / 50}\n" for n in range(1, 2401))


def measure_seconds(workload, *arguments):
    times = []
    for _ in range(3):
        start_time = time.perf_counter()
        workload(*arguments)
        times.append(time.perf_counter() - start_time)
    return statistics.median(times)


def compute_intervals(arrays):
    bootstrap._counts.cache_clear()
    assert bootstrap.compute_intervals(arrays)


def write_report(output_directory):
    process = run_densebench("report", output_directory)
    assert process.returncode == 0, process.stderr


def write_sweep(output_directory, runs, seeds, images, classes, gallery):
    """No two runs' worst cases and predictions have the same bytes, so the page cannot share them."""
    names = [f"class {n}" for n in range(classes)]
    for run in range(runs):
        cost = {"seconds": 600, "parameters": 10**7, "gflops": 1 + run, "frames_a_second": 300 / (1 + run)}
        directory = create_fake_run(
            f"model {run // seeds}", run / runs / 10, run % seeds, output_directory, names, images, cost=cost
        )
        run_gallery = json.loads(gallery)
        for kind, tiles in (("samples", ["prediction"]), ("worst", ["photo", "truth", "prediction"])):
            for case, tile in (
                (case, tile) for case in run_gallery["metrics"]["miou"][kind] for tile in tiles
            ):
                case[tile] = base64.b64encode(base64.b64decode(case[tile]) + b"%d" % run).decode()
        (directory / "gallery.json").write_text(json.dumps(run_gallery))
        (directory / "history.csv").write_text(CURVE)


if __name__ == "__main__":
    gallery = Path(sys.argv[1], "gallery.json").read_text()
    with tempfile.TemporaryDirectory() as temporary:
        for images, classes in ((5000, 60), (30_000, 250)):
            run = create_fake_run(
                "one", output_directory=temporary, classes=list(map(str, range(classes))), image_count=images
            )
            seconds = measure_seconds(compute_intervals, dict(np.load(run / "stats.npz")))
            print(f"An interval for {images:,} images of {classes} classes: {seconds:.2f} s", flush=True)
    for runs, seeds, images, classes in (
        (20, 4, 500, 19),
        (200, 4, 500, 19),
        (200, 1, 500, 19),
        (200, 1, 5000, 60),
    ):
        with tempfile.TemporaryDirectory() as temporary:
            write_sweep(temporary, runs, seeds, images, classes, gallery)
            seconds, size = (
                measure_seconds(write_report, temporary),
                Path(temporary, "report.html").stat().st_size / 1e6,
            )
            title = f"{runs} runs in {runs // seeds} rows, {images:,} images of {classes} classes"
            print(f"A report on {title}: {seconds:.1f} s, a page of {size:.1f} MB", flush=True)
