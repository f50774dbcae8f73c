"""Times `densebench data check` against a program that only decodes the same files.

The baseline uses every core, by threads or by processes, whichever is faster.

Usage: python -m tests.performance.data_check DIRECTORY... (NAME=DATA for a built-in dataset)
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.cli import data_check
from benchmarks.config.datasets import resolve_dataset_reference
from datamodules.errors import ErrorCollector
from datamodules.validation.validator import DatasetValidator
from tests.support.helpers import EXECUTABLE

DECODE = """
import multiprocessing, os, sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
import numpy
from PIL import Image

def decode_files(paths):
    for path in paths:
        with suppress(OSError):
            numpy.asarray(Image.open(path))

paths = open(sys.argv[1]).read().splitlines()
multiprocessing.set_start_method("fork")
with (ThreadPoolExecutor if sys.argv[2] == "threads" else ProcessPoolExecutor)(os.cpu_count()) as pool:
    list(pool.map(decode_files, [paths[n : n + 8] for n in range(0, len(paths), 8)]))
"""


def measure_seconds(workload):
    start_time = time.perf_counter()
    workload()
    return time.perf_counter() - start_time


def compare_times(name, data, work_directory):
    errors = ErrorCollector()
    dataset = data_check._open_dataset(resolve_dataset_reference(name), data, errors)
    validator = DatasetValidator(dataset, errors, ErrorCollector())
    files = {
        source
        for sample in validator.samples
        for source in sample.sources.values()
        if isinstance(source, Path)
    }
    (work_directory / "files").write_text("\n".join(map(str, sorted(files))))
    commands = (
        [EXECUTABLE, "data", "check", name, "--data", data, "--out", work_directory],
        *(
            [sys.executable, "-c", DECODE, work_directory / "files", executor]
            for executor in ("threads", "processes")
        ),
    )
    times = [
        [measure_seconds(lambda c=c: subprocess.run(c, capture_output=True)) for c in commands]
        for _ in range(5)
    ]
    checking, *decode_times = map(statistics.median, zip(*times, strict=True))
    decoding = min(decode_times)
    print(
        f"{name}: {len(files):,} files, {checking:.2f} s against {decoding:.2f} s: {checking / decoding:.2f}x"
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        name, _, data = argument.partition("=")
        with tempfile.TemporaryDirectory() as work_directory:
            compare_times(name, Path(data or "."), Path(work_directory))
