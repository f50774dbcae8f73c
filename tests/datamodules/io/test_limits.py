"""Oversized input is rejected immediately, and no data file can execute code."""

import resource
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datamodules import InputError
from datamodules.io.depth_maps import read_depth
from datamodules.io.images import read_shape
from tests.support.datasets.custom import (
    IMAGE_NAMES,
    write_coco_file,
    write_custom_dataset,
    write_dataset_config,
)

CHECK_SCRIPT = """
import sys
from benchmarks.cli import main
print([main(["data", "check", directory]) for directory in sys.argv[1:]])
"""


def write_oversized_png(path, side):
    """Write a PNG whose header declares `side` by `side` pixels, with almost no data."""
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(b"\0" * 99),
        b"IEND",
    )
    body = b"".join(struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + body)


def test_oversized_input_is_rejected_within_memory_and_cpu_limits(monkeypatch):
    write_oversized_png(write_custom_dataset(root="image") / "images/p0.jpg", 16_000)
    write_oversized_png(write_custom_dataset(root="mask") / "masks/p0.png", 100_000)
    with (
        (write_custom_dataset(root="array") / "masks/p0.png").rename("array/masks/p0.npy").open("wb") as file
    ):
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**5, 10**5)}
        )
    (write_custom_dataset(root="long") / "dataset.yaml").write_text("#" * (2 << 20))
    aliases = "".join(f"k{n}: &k{n} [{', '.join([f'*k{n - 1}' if n else '0'] * 9)}]\n" for n in range(12))
    (write_custom_dataset(root="aliases") / "dataset.yaml").write_text(aliases)
    write_custom_dataset(None)
    annotations = [{"category_id": 1, "segmentation": [[0, 0, 4, 0, 4, 4]]}]
    file = write_coco_file(
        "a.json", [f"{name}.jpg" for name in IMAGE_NAMES], [{"id": 1, "name": "a"}], annotations
    )
    file.write_text(file.read_text().replace('"height": 24', '"height": 1000000000'))

    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    directories = ("image", "mask", "array", "long", "aliases", "own")
    process = subprocess.run(
        [sys.executable, "-c", CHECK_SCRIPT, *directories],
        preexec_fn=set_limits,
        capture_output=True,
        text=True,
    )
    assert process.stdout.endswith("[2, 2, 2, 2, 2, 2]\n"), process.stderr
    for expected in (
        "p0.jpg: has more than 250,000,000",
        "p0.png: has more",
        "p0.npy: cannot",
        "1,048,576 bytes",
        "100,000 values",
        "a.json: has more",
    ):
        assert expected in process.stdout


def test_pickled_array_postscript_and_yaml_tags_are_not_executed(cli):
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    np.save("depth.npy", np.array([Payload()]))
    with pytest.raises(InputError, match=r"depth\.npy: cannot be read"):
        read_depth(Path("depth.npy"))
    Image.new("RGB", (8, 8)).save("image.jpg", "EPS")
    with pytest.raises(InputError, match="cannot identify"):
        read_shape(Path("image.jpg"))
    write_custom_dataset()
    write_dataset_config("void: !!python/object/apply:pathlib.Path.touch [ran]")
    assert (cli("data", "check", "own").status, Path("ran").exists()) == (2, False)
