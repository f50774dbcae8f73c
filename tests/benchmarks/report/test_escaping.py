import re
import subprocess
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from benchmarks.report import latex, markdown
from benchmarks.utils.console import escape_control_characters, print_table
from tests.support.fake_runs import (
    SPECIAL_CHARACTER_NAMES,
    create_fake_run,
    create_runs_with_special_names,
    create_unfinished_run,
)
from tests.support.reports import get_report_columns, read_report_csv

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_csv_escapes_formulas(cli):
    create_runs_with_special_names()
    runs = {run for (run,) in get_report_columns(cli, "run")}
    assert runs == {f"'{name}" if name == "=1+1" else name for name in SPECIAL_CHARACTER_NAMES}
    assert not [
        cell for record in read_report_csv() for cell in record.values() if re.match(r"[=@]|[-+]\D", cell)
    ]


def test_markdown_renders_special_names_as_text(cli):
    create_runs_with_special_names()
    cli("report").assert_success()
    tokens = MARKDOWN.parse(Path("runs/report.md").read_text().partition("\n")[2])
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    assert set(map(escape_control_characters, SPECIAL_CHARACTER_NAMES)) <= {
        "".join(child.content for child in children) for children in inline
    }
    assert [token.type for token in tokens].count("fence") == 1


def test_terminal_escapes_control_characters(capsys):
    print_table(["Run"], [[name] for name in SPECIAL_CHARACTER_NAMES])
    output = capsys.readouterr().out
    assert "\x1b" not in output and all(
        escape_control_characters(name) in output for name in SPECIAL_CHARACTER_NAMES
    )


@given(st.text(st.sampled_from("ab1 _*`[]()<>|\\&#;!~$-+=.:\né"), min_size=1))
def test_markdown_escaping_round_trips(name):
    for source in (f"| {markdown.escape_text(name)} |\n| --- |", f"1. {markdown.escape_text(name)}"):
        (children,) = [token.children for token in MARKDOWN.parse(source) if token.type == "inline"]
        assert (
            "".join(child.content for child in children if child.type == "text")
            == escape_control_characters(name).strip()
        )


def test_latex_compiles_with_special_names_and_multi_page_table(cli, installed):
    create_runs_with_special_names()
    for number in range(latex.ROWS_PER_PAGE + 1):
        create_fake_run(f"model {number}", image_count=4)
    create_unfinished_run("x", error="a long cause " * 30 + "".join(map(chr, range(32, 0x180))))
    cli("report").assert_success()
    command = [installed("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "runs/report.tex"]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout
    assert "Missing character" not in Path("report.log").read_text(errors="replace")
    subprocess.run([installed("pdftotext"), "-layout", "report.pdf"], check=True)
    text = Path("report.txt").read_text()
    assert all(
        expected in text
        for expected in (
            SPECIAL_CHARACTER_NAMES[0],
            "a|b",
            "50%",
            "[red]",
            "=1+1",
            "\\input{nothing}",
            "model 28",
        )
    )
