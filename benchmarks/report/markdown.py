"""`report.md`, in GitHub Flavored Markdown."""

import re

from benchmarks.runs.discovery import RunIndex
from benchmarks.utils.console import escape_control_characters

from .cells import TEXT_COLUMNS, FormattedTable, format_table, format_unfinished_runs
from .commands import format_command
from .notes import METHOD_NOTE
from .tables import ResultTable

FILE_PREFIX = "<!-- Written anew by every densebench report. -->\n"
MARKUP_PATTERN = re.compile(r"[\\`*\[\]<>|&~$#@!]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.|^[-+=]")
"""An underscore inside a word is not markup, and stays unescaped to keep the source readable."""


def render_report(tables: list[ResultTable], index: RunIndex) -> str:
    """Return `tables` with their commands, followed by the unfinished runs and errors in `index`."""
    blocks = [f"{FILE_PREFIX}# densebench report", METHOD_NOTE]
    for table in tables:
        blocks += _render_section(table.title, format_table(table))
        commands = "\n".join(
            f"# {escape_control_characters(row.label)}\n{format_command(row.results)}" for row in table.rows
        )
        fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", commands))])
        blocks.append(f"{fence}sh\n{commands}\n{fence}")
    if index.unfinished:
        blocks += _render_section("Unfinished and failed runs", format_unfinished_runs(index.unfinished))
    if index.errors:
        blocks += ["## Unreadable files", "\n".join(f"- {escape_text(error)}" for error in index.errors)]
    return "\n\n".join(blocks) + "\n"


def escape_text(text: str) -> str:
    """Return Markdown that renders as `text`, on one line."""
    return MARKUP_PATTERN.sub(r"\\\g<0>", escape_control_characters(text))


def _render_section(title: str, table: FormattedTable) -> list[str]:
    alignments = ["---" if column in TEXT_COLUMNS else "---:" for column in table.header]
    rows = [map(escape_text, table.header), alignments, *(map(_escape_cell, row) for row in table.text_rows)]
    blocks = [f"## {escape_text(title)}", "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    notes = "\n".join(f"{number}. {escape_text(note)}" for number, note in enumerate(table.notes, 1))
    return [*blocks, *filter(None, [notes]), *map(escape_text, table.footnotes)]


def _escape_cell(text: str) -> str:
    """In a cell, a leading sign cannot start a list, so it stays unescaped."""
    return re.sub(r"^\\(?=[-+=])", "", escape_text(text))
