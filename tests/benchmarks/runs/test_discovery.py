import os
import re
import shutil
from pathlib import Path

import pytest

from benchmarks.runs.directory import RunDirectory
from tests.support.fake_runs import (
    create_fake_run,
    create_unfinished_run,
)
from tests.support.helpers import get_only_run
from tests.support.reports import get_report_columns, read_report_csv


def test_unfinished_and_failed_runs_are_listed_with_their_state(cli):
    create_fake_run("a")
    create_unfinished_run("a", seed=1)
    create_unfinished_run("b", step=4)
    create_unfinished_run("c", error="out of memory\nmore")
    with RunDirectory(create_unfinished_run("d", step=7)).try_lock():
        states = sorted(get_report_columns(cli, "run", "state", "cause"))
    assert states == [
        ("a", "finished", ""),
        ("a", "not started", ""),
        ("b", "unfinished at step 4 of 10", ""),
        ("c", "failed", "out of memory"),
        ("d", "running, past step 7 of 10", ""),
    ]
    for suffix in ("html", "md", "tex"):
        text = Path(f"runs/report.{suffix}").read_text()
        assert all(expected in text for expected in ("1 of 2", "out of memory", "unfinished at step 4"))


@pytest.mark.parametrize(
    ("name", "seed", "failure_offset_seconds", "is_listed"),
    [("a", 0, -60, False), ("a", 0, 60, True), ("a", 1, -60, True), ("b", 0, -60, True)],
    ids=["retried", "failed later", "other seed", "other row"],
)
def test_failed_attempt_is_omitted_after_its_row_succeeds(cli, name, seed, failure_offset_seconds, is_listed):
    failed = create_unfinished_run(name, error="out of memory", seed=seed, config={"batch_size": 64})
    success_time = (create_fake_run("a", config={"batch_size": 8}) / "result.json").stat().st_mtime
    os.utime(failed / "error.txt", (success_time, success_time + failure_offset_seconds))
    assert (("failed",) in get_report_columns(cli, "state")) == is_listed


@pytest.mark.parametrize(
    ("file", "corrupt_bytes", "cause", "row_count"),
    [
        ("result.json", lambda content: content[:200], "corrupt", 1),
        ("result.json", lambda content: b"[1]", "corrupt", 1),
        ("result.json", lambda content: content.replace(b'"format": 1', b'"format": 2'), "format 2", 1),
        (
            "result.json",
            lambda content: re.sub(rb'"miou": [\d.]+', b'"miou": NaN', content),
            "metrics.miou",
            1,
        ),
        ("result.json", lambda content: content.replace(b'"scoring"', b'"other"'), "scoring", 1),
        (
            "result.json",
            lambda content: re.sub(rb'"miou": \d', b'"miou": 1', content),
            "does not match the metrics",
            2,
        ),
        ("stats.npz", lambda content: content[:300], "corrupt", 2),
        ("stats.npz", lambda content: content[:99] + bytes(200) + content[299:], "corrupt", 2),
        ("stats.npz", lambda content: b"", "corrupt", 2),
        ("history.csv", lambda content: b"\xff\x00", "corrupt", 2),
        ("run.json", lambda content: b"{}", "corrupt", 2),
        ("gallery.json", lambda content: b'{"format": 1, "metrics": {"miou": 1}}', "corrupt", 2),
    ],
)
def test_corrupt_file_is_reported_and_left_unchanged(cli, file, corrupt_bytes, cause, row_count):
    create_fake_run("intact", 0.1)
    path = create_fake_run("corrupt") / file
    path.write_bytes(content := corrupt_bytes(path.read_bytes() if path.exists() else b""))
    cli("report").assert_refused(path.parent, cause)
    finished = [record for record in read_report_csv() if record["state"] == "finished"]
    assert (len(finished), finished[0]["run"], bool(finished[0]["low"])) == (row_count, "intact", True)
    assert all(
        path.parent.name[-15:] in Path(f"runs/report.{suffix}").read_text()
        for suffix in ("html", "md", "csv", "tex")
    )
    assert path.read_bytes() == content


def test_copied_runs_are_found_and_counted_once(cli):
    create_fake_run("a", classes=["Latin-1 caf\udce9", "b"])
    create_fake_run("b", 0.1, output_directory="elsewhere")
    cli("report", "elsewhere").assert_success()
    shutil.copytree("elsewhere", "runs/cluster/sweep")
    shutil.copytree(get_only_run("elsewhere"), "runs/renamed (copy)")
    Path("runs/__MACOSX/x").mkdir(parents=True)
    Path("runs/__MACOSX/x/._result.json").write_bytes(b"\0")
    assert get_report_columns(cli, "run", "seeds") == [("b", "1"), ("a", "1")]
    assert read_report_csv()[0]["low"] == read_report_csv("elsewhere")[0]["low"]
    create_fake_run("b", 0.11, output_directory="runs/trained again", cost={"seconds": 99})
    assert get_report_columns(cli, "run", "seeds") == [("b (#1)", "1"), ("b (#2)", "1"), ("a", "1")]
