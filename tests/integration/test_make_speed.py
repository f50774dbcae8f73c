"""The runner of `make speed`. No assertion depends on a measured duration."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.performance.__main__ import Options
from tests.performance.gpu import parts, table
from tests.support.helpers import ROOT

SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(("wandb", "pydantic", "ruamel", "albumentations", "av", "pooch")))
from functools import partial
from tests.performance import __main__ as runner
from tests.performance.benchmark import Benchmark

def run_candidate(divisor, clock):
    clock.repeat_workload(lambda: 6 / divisor)

def list_benchmarks(work_directory, options):
    for workload, divisor in (("Equal", 2), ("Different", 3), ("Crashing", 0)):
        yield Benchmark(workload, "Baseline", partial(run_candidate, 2), partial(run_candidate, divisor))

if __name__ == "__main__":
    runner.import_part = lambda name: list_benchmarks
    sys.argv[1:] = ["gpu", "miou"]
    sys.exit(runner.main())
"""


def run_python(*arguments):
    """Return the process, and the cells of its tables' rows."""
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "CUDA_VISIBLE_DEVICES": "",
        "TMPDIR": str(Path.cwd()),
    }
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)
    lines = [line for line in process.stdout.splitlines() if line.startswith("| ")]
    return process, [line[2:-2].split(" | ") for line in lines if not line.startswith(("| Work", "| ---"))]


def create_report(samples_per_second=100.0, loss=2.0, **values):
    defaults = {"mode": "", "busy_percent": 95.0, "gpu_bytes": 2**30, "device": "H100"}
    return defaults | {"samples_per_second": samples_per_second, "check_values": {"loss": loss}} | values


def test_ratio_is_reported_only_if_both_candidates_ran_and_agree():
    Path("script.py").write_text(SCRIPT)
    process, rows = run_python("script.py")
    assert {cells[3] for cells in rows[3:]} == {"Not measured: no CUDA GPU"}, process.stderr
    equal, different, crashing = (cells[4] for cells in rows[:3])
    assert float(equal.removesuffix("x")) > 0
    assert different == "Failed: the check values differ by 0.5"
    assert (crashing, process.returncode) == ("Failed: a candidate crashed", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="the GPU parts need Linux")
def test_gpu_dry_run_times_a_bench_run_although_another_candidate_fails():
    Path("release/benchmarks").mkdir(parents=True)
    Path("release/benchmarks/__init__.py").touch()
    Path("release/benchmarks/cli.py").write_text("def main(): return 3")
    arguments = ["gpu-evaluation+gpu-user", "--dry-run", "--profile", "--out", "out", "--release", "release"]
    process, rows = run_python("-m", "tests.performance", *arguments)
    evaluation, user = (dict(zip(table.HEADER, cells, strict=True)) for cells in rows)
    assert (evaluation["Ratio"], process.returncode) == ("Failed: evaluation-0.8.0 exited with 3", 1)
    assert float(evaluation["Samples/s"].removesuffix(" / -")) > 0
    assert user["Notes"] == "eager; loss error 0.00%; gradient norm error 0.00%", process.stderr
    assert float(user["Ratio"].removesuffix("x")) > 0
    assert "convolution" in Path("out/user.profile.txt").read_text()
    directories = [x.info["cwd"] for x in psutil.process_iter(["cwd"])]
    assert [x for x in directories if x and x.startswith(f"{Path.cwd()}/")] == []


@pytest.mark.parametrize(
    ("baseline", "ratio", "is_missed"),
    [
        (create_report(50, gpu_bytes=2**31), "2.00x", False),
        (create_report(80, gpu_bytes=2**31), "1.25x", True),
        (create_report(50), "2.00x", True),
        (create_report(50, loss=2.2), "Failed: the check values differ", False),
        (create_report(50, loss=float("nan")), "Failed: the check values differ", False),
        (create_report(50, check_values={}), "Failed: the check values differ", False),
    ],
)
def test_gpu_row_has_a_ratio_only_if_the_check_values_agree(baseline, ratio, is_missed):
    cells = table.format_row(parts.PARTS["gpu-user"][0], [create_report(), baseline])
    assert cells[3:6] == (ratio, "1.5x and less memory" + ", missed" * is_missed, "95% / 95%")


def test_suite_hours_need_every_step_time_from_one_gpu_model():
    directory, options = Path(), Options(dry_run=False)
    for row in (row for rows in parts.PARTS.values() for row in rows):
        Path(f"{row.ours.name}.json").write_text(json.dumps(create_report()))
    pidnet = 3 * 12 * (119548 + 139876 + 4719) + 5 * 16 * 62400
    sample_count = pidnet + 8 * (29700 + 66000) + 12 * (13200 + 22000) + 4 * 6 * 200000
    assert table.format_suite_hours(directory, options) == f"{sample_count / 100 / 3600:.1f} h"
    Path("tcd_nyuv2.json").write_text(json.dumps(create_report(device="")))
    assert "not all from one GPU model" in table.format_suite_hours(directory, options)
    Path("tcd_nyuv2.json").unlink()
    assert table.format_suite_hours(directory, options) == "Not measured: no step time of tcd_nyuv2"
