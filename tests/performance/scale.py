"""Every command, and the Python interface, on a small job, a usual one and one of ten times that.

Images and networks are tiny, so the times are those of the surrounding code.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time

import numpy as np

from datamodules.io.label_maps import write_labels
from datamodules.io.object_masks import PALETTE
from tests.performance import inputs
from tests.performance.benchmark import get_resident_bytes
from tests.support.datasets.segmentation import save_image
from tests.support.helpers import EXECUTABLE, TINY

HEADER = ("Work", "Small", "Usual", "Ten times that")
VIDEO, FIRST_MASK = "set/JPEGImages/val/long", "set/Annotations/val/long/00000.png"
PROGRAMS = {
    "images": "model = Predictor(run)\nfor path in Path('set/images').iterdir(): model(path)",
    "video": f"for _ in Predictor(run).track('{VIDEO}', '{FIRST_MASK}'): pass",
}
PRELUDE = (
    "from pathlib import Path\nfrom benchmarks import Predictor\n(run,) = Path('runs').glob('*_seed*')\n"
)
BENCH = "bench smoke --datasets set --models tiny.py:Tiny --set scoring_images=null"
TRACKER = {"backbone": "test_resnet@random", "dimensions": 16, "head_width": 8, "window": 4}


def write_images(directory, count, classes, size):
    for n in range(count):
        rng = np.random.default_rng(n)
        blocks = rng.integers(classes, size=(6, 8)).repeat(size[0] // 6, 0).repeat(size[1] // 8, 1)
        save_image(directory / f"set/images/{n}.jpg", 255 * inputs.generate_field(n, size, 3))
        save_image(directory / f"set/masks/{n}.png", blocks)
    (directory / "tiny.py").write_text(TINY)


def list_image_commands(classes):
    yield "`data check`", "data check set"
    yield "`bench --dry-run`", f"{BENCH} --dry-run"
    yield "`bench`", BENCH
    yield "`evaluate`", "evaluate RUN"
    yield "`predict`", "predict RUN set/images --out predicted"
    yield "`Predictor`", PROGRAMS["images"]
    yield "`score segmentation`", f"score segmentation predicted set/masks --classes {classes}"
    yield "`report`", "report"


def vary_images(directory, count):
    write_images(directory, count, 5, (48, 64))
    yield from list_image_commands(5)
    for n in range(count):
        save_image(directory / f"depth/{n}.png", 800 + 6000 * inputs.generate_field(n, (48, 64)), np.uint16)
    yield "`score depth`", "score depth depth depth --units-per-metre 1000"


def vary_classes(directory, count):
    write_images(directory, 300, count, (96, 128))
    yield from list_image_commands(count)
    yield "`export`", "export RUN"
    yield "`speed`", "speed RUN"


def vary_frames(directory, count):
    size = (240, 427)
    for seed, (video, length) in enumerate((("train/short", 4), ("val/long", count))):
        background = inputs.generate_image(seed, size)
        (directory / "set/Annotations" / video).mkdir(parents=True)
        for n, (mask, _) in enumerate(inputs.generate_object_masks(seed, size, 2, length, speed=0.05)):
            save_image(directory / f"set/JPEGImages/{video}/{n:05d}.jpg", background // (1 + mask[..., None]))
            write_labels(directory / f"set/Annotations/{video}/{n:05d}.png", mask, PALETTE)
    model = " ".join(f"--set model.{key}={value}" for key, value in TRACKER.items())
    yield "`data check`", "data check set"
    yield "`bench`", f"bench smoke --datasets set --set validations=0 {model}"
    yield "`evaluate`", "evaluate RUN"
    yield (
        "`predict`",
        f"predict RUN {VIDEO} --mask {FIRST_MASK} --out predicted",
    )
    yield "`Predictor.track`", PROGRAMS["video"]
    yield "`score video`", "score video predicted set/Annotations/val"


def vary_runs(directory, count):
    (directory / "tiny.py").write_text(TINY)
    bench = f"bench smoke --models tiny.py:Tiny --seeds {','.join(map(str, range(count)))}"
    yield "`bench`", bench
    yield "`bench` again", bench
    yield "`report`", "report"


AXES = {
    vary_images: (30, 3000, 30_000),
    vary_classes: (2, 25, 250),
    vary_frames: (10, 100, 1000),
    vary_runs: (2, 20, 200),
}


def measure_command(directory, arguments):
    """Seconds, and the peak of resident memory, summed over its processes."""
    run = next(directory.glob("runs/*_seed*"), "")
    command = [EXECUTABLE, *(run if argument == "RUN" else argument for argument in shlex.split(arguments))]
    if arguments in PROGRAMS.values():
        command = [sys.executable, "-c", PRELUDE + arguments]
    environment, peak, start_time = os.environ | {"WANDB_MODE": "disabled"}, 0, time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=output, stderr=output)
        while process.poll() is None:
            peak = max(peak, get_resident_bytes(process.pid))
            time.sleep(min(0.1, 0.005 + (time.perf_counter() - start_time) / 50))
        output.seek(0)
        assert process.returncode == 0, f"{arguments}\n{output.read()}"
    return f"{time.perf_counter() - start_time:.2f} s, {peak / 2**20:,.0f} MB"


def list_rows(work_directory):
    yield "`--help`", measure_command(work_directory, "--help"), "", ""
    yield "`data list`", measure_command(work_directory, "data list"), "", ""
    for axis, sizes in AXES.items():
        yield f"**{axis.__name__.removeprefix('vary_').capitalize()}**", *(f"**{size:,}**" for size in sizes)
        cells = {}
        for size in sizes:
            (directory := work_directory / f"{axis.__name__}-{size}").mkdir()
            for title, arguments in axis(directory, size):
                cells.setdefault(title, []).append(measure_command(directory, arguments))
        yield from ((title, *row) for title, row in cells.items())
