"""`report.tex`: a standalone document, whose booktabs tables can be pasted into a paper."""

import re
import unicodedata
from itertools import batched

from benchmarks.runs.discovery import RunIndex
from benchmarks.utils.console import escape_control_characters

from .cells import TEXT_COLUMNS, FormattedTable, format_table, format_unfinished_runs
from .notes import METHOD_NOTE
from .tables import ResultTable

FILE_PREFIX = "% Written anew by every densebench report.\n"
PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{booktabs,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{4pt}
\raggedright
\begin{document}"""
ROWS_PER_PAGE = 28
MAX_CELL_LENGTH = 90
SYMBOLS = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "[": "{[}",  # at the start of a row, [ and * would be parsed as arguments of the previous \\
    "*": "{*}",
    "±": r"$\pm$",
    "ß": r"\ss{}",
    "æ": r"\ae{}",
    "ø": r"\o{}",
    "ł": r"\l{}",
}
COMBINING_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
ACCENT_COMMANDS = dict(zip(COMBINING_MARKS, "`'^~=u.\"rHvc", strict=True))


def render_report(tables: list[ResultTable], index: RunIndex) -> str:
    """Return the document with `tables`, followed by the unfinished runs and errors in `index`."""
    blocks = [FILE_PREFIX + PREAMBLE, escape_text(METHOD_NOTE)]
    for table in tables:
        blocks += _render_section(table.title, format_table(table))
    if index.unfinished:
        blocks += _render_section("Unfinished and failed runs", format_unfinished_runs(index.unfinished))
    if index.errors:
        blocks += [r"\subsection*{Unreadable files}", *map(escape_text, index.errors)]
    return "\n\n".join([*blocks, "\\end{document}\n"])


def escape_text(text: str) -> str:
    """Return ASCII that pdfLaTeX renders as `text` without packages. A missing glyph shows its code point."""
    characters = unicodedata.normalize("NFC", escape_control_characters(text))
    escaped = "".join(map(_escape_character, characters))
    return re.sub(r"([-'])(?=\1)", r"\1{}", escaped)  # prevents the ligatures -- and ''


def _render_section(title: str, table: FormattedTable) -> list[str]:
    notes = [f"{number}. {note}" for number, note in enumerate(table.notes, 1)] + table.footnotes
    return [
        rf"\subsection*{{{escape_text(title)}}}",
        *(_render_tabular(table.header, rows) for rows in batched(table.text_rows, ROWS_PER_PAGE)),
        *(rf"{{\footnotesize {escape_text(note)}\par}}" for note in notes),
    ]


def _render_tabular(header: list[str], rows: tuple[list[str], ...]) -> str:
    """The table is scaled down only if it exceeds the line width."""
    alignments = "".join("l" if column in TEXT_COLUMNS else "r" for column in header)
    head, *body = (" & ".join(map(_render_cell, header, row)) + r" \\" for row in (header, *rows))
    lines = [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
    lines += [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}}"])


def _render_cell(column: str, text: str) -> str:
    if column not in TEXT_COLUMNS:
        return re.sub(r"[-+](?=\d)", r"$\g<0>$", escape_text(text))
    if len(text) > MAX_CELL_LENGTH:
        return rf"\parbox[t]{{12cm}}{{\raggedright {escape_text(text)}\strut}}"
    return escape_text(text)


def _escape_character(character: str) -> str:
    if character in SYMBOLS or character.isascii():
        return SYMBOLS.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in ACCENT_COMMANDS:
        return rf"\{ACCENT_COMMANDS[marks[0]]}{{{letter}}}"
    return f"{{[}}U+{ord(character):04X}]"
