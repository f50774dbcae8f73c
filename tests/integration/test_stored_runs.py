"""Run directories that commit 002bc29 (0.8.0) wrote, on Python 3.12 with torch 2.11.

The archive holds their inputs and their suite, `stored.yaml`. Logs, sample images and the built-in models'
checkpoints were removed, and `{ROOT}` replaces the working directory in `run.json`.
"""

import csv
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.planning.planner import Plan
from benchmarks.planning.selection import BenchRequest
from benchmarks.utils.user_code.loading import clear_projects
from tests.support.helpers import ROOT, has_equal_weights, list_runs, read_result_json, read_state_dict

FINISHED_ROWS = ("parent", "child", "custom-data", "custom-class", "built-in")
BENCH_FINISHED = ("bench", "stored.yaml", *(f"--row={name}" for name in FINISHED_ROWS))


@pytest.fixture(autouse=True)
def stored_runs(isolated, empty_trust_directory):
    with tarfile.open(ROOT / "tests/fixtures/runs-002bc29.tar.xz") as archive:
        archive.extractall(filter="data")
    for path in Path("runs").glob("*/run.json"):
        path.write_text(path.read_text().replace("{ROOT}", str(Path.cwd())))


def get_run(name):
    (directory,) = Path("runs").glob(f"{name}_seed0_*")
    return directory


def read_files():
    return {path: path.read_bytes() for path in Path("runs").glob("*/**/*") if path.is_file()}


def get_states(suite="stored.yaml", *changes):
    from benchmarks.config import datasets

    clear_projects()
    datasets.open_custom_directory.cache_clear()
    plan = Plan(BenchRequest(suite, Path("data"), Path("runs"), overrides=list(changes)))
    return {run.spec.name: run.state for run in plan.runs}


def invert_mask(path):
    size = Path(path).stat().st_size
    Image.fromarray(1 - np.array(Image.open(path))).save(path)
    assert Path(path).stat().st_size == size


def read_report_rows():
    return list(csv.DictReader(Path("runs/report.csv").read_text("utf-8-sig").splitlines()))


def test_stored_runs_keep_their_states():
    assert get_states() == dict.fromkeys(FINISHED_ROWS, "done") | {"resumable": "resumable"}
    assert list(get_states("smoke", "scoring_images=1").values()) == ["done"] * 6


def test_bench_keeps_names_files_and_results_without_a_deviation(cli):
    directories, files = list_runs(), read_files()
    assert " new " not in cli(*BENCH_FINISHED, "--dry-run").assert_success()
    assert read_files() == files
    output = cli(*BENCH_FINISHED).assert_success()
    assert all(
        f"{read_result_json(get_run(name))['metrics']['miou']:.2f}" in output for name in FINISHED_ROWS
    )
    assert "changed" not in output
    assert list_runs() == directories
    assert files.items() <= read_files().items()


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (
            lambda: invert_mask("pets/train/masks/train0.tif"),
            dict.fromkeys(("child", "custom-data", "resumable", "built-in"), "new"),
        ),
        (
            lambda: invert_mask("pets/test/masks/test0.tif"),
            {"child": "to score", "custom-data": "to score", "built-in": "new"},  # which has no checkpoint
        ),
        (lambda: Path("prior.txt").write_text("0.7"), {"custom-data": "new"}),
        (
            lambda: Path("layers.py").write_text(Path("layers.py").read_text().replace("ReLU", "GELU")),
            dict.fromkeys(("parent", "child", "custom-data", "custom-class", "resumable"), "new"),
        ),
        (lambda: Path("tiny.py").write_text(Path("tiny.py").read_text() + "# A comment\n"), {}),
    ],
    ids=["training mask", "evaluated mask", "argument file", "imported module", "comment"],
)
def test_content_is_enforced_after_it_was_first_seen(cli, edit, expected):
    cli(*BENCH_FINISHED).assert_success()
    states = get_states()
    edit()
    assert get_states() == states | expected


def test_changed_stored_fingerprint_makes_a_new_run():
    Path("pets/train/masks/train0.tif").unlink()
    Path("pets/train/images/train0.png").unlink()
    states = get_states()
    assert (states["custom-data"], states["parent"]) == ("new", "done")


def test_resumed_stored_run_continues_from_its_checkpoint(cli):
    directory = get_run("resumable")
    cli("bench", "stored.yaml", "--row=resumable").assert_success()
    assert read_result_json(directory)["cost"]["resumed_at"] == [2]
    assert get_states()["resumable"] == "done"


def test_new_seed_shares_the_row_and_table_of_the_stored_one(cli):
    weights = read_state_dict(get_run("parent"))
    cli("bench", "stored.yaml", "--row=child", "--seeds", "1").assert_success()
    rows = {row["run"]: row for row in read_report_rows()}
    assert [rows[name]["seeds"] for name in ("parent", "child", "custom-data")] == ["2", "2", "1"]
    assert rows["custom-data"]["against"] == "child" or rows["child"]["against"] in (
        "custom-data",
        "built-in",
    )
    assert has_equal_weights(weights, read_state_dict(get_run("parent")))


def test_seed_on_edited_data_is_not_averaged_with_the_stored_one(cli):
    cli(*BENCH_FINISHED).assert_success()
    invert_mask("pets/train/masks/train0.tif")
    cli("bench", "stored.yaml", "--row=custom-data", "--seeds", "1").assert_success()
    assert [row["seeds"] for row in read_report_rows() if row["run"].startswith("custom-data")] == ["1", "1"]


@pytest.mark.parametrize("name", ["child", "custom-class"])
def test_evaluate_reproduces_the_stored_metric_once_the_code_is_trusted(cli, name):
    cli("evaluate", get_run(name)).assert_refused("tiny.py", "--trust-code")
    assert "changed" not in cli("evaluate", get_run(name), "--trust-code").assert_success()
    assert read_result_json(get_run(name) / "scores/test")["metrics"] == pytest.approx(
        read_result_json(get_run(name))["metrics"], abs=0.1
    )
    assert get_states()[name] == "done"
