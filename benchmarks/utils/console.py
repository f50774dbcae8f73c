"""Console output. Results go to stdout and progress to stderr. Text is never parsed as markup."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def create_console(stderr: bool = False) -> Console:
    """Create a console on stdout or `stderr`, 240 columns wide unless it is a terminal."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 240
    return console


def escape_control_characters(text: str) -> str:
    """Escape control characters and newlines in `text`, so that a file name cannot control the terminal."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def log_message(text: str, stderr: bool = True, wrap: bool = False) -> None:
    """Print `text`. Set `wrap` to word-wrap it in a terminal, unless it has paths or commands to copy."""
    console = create_console(stderr)
    lines = map(escape_control_characters, re.split("\r\n?|\n", text))
    console.print("\n".join(lines), soft_wrap=not (wrap and console.is_terminal))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], stderr: bool = False) -> None:
    """Print `rows` under `header`, omitting columns that are empty in every row."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(Text(escape_control_characters(column[0])), overflow="fold")
    for row in zip(*(column[1:] for column in columns), strict=True):
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    create_console(stderr).print(table)
