from pathlib import Path

from tests.support.fake_runs import (
    create_fake_run,
)
from tests.support.reports import read_report_csv


def test_directory_without_runs_is_rejected(cli):
    cli("report", "nowhere").assert_refused("nowhere", "no run")


def test_foreign_file_with_report_name_is_not_overwritten(cli):
    create_fake_run("a")
    Path("runs/report.tex").write_text("my thesis")
    cli("report").assert_refused("report.tex", "kept")
    assert Path("runs/report.tex").read_text() == "my thesis"
    assert read_report_csv()
