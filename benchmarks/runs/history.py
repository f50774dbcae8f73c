"""`history.csv`: one row of metric values for each logged optimizer step."""

import csv
import io
from pathlib import Path

from benchmarks.utils.console import log_message
from benchmarks.utils.files import rename_corrupt_file, write_atomically
from datamodules.contract import InputError

HistoryRows = dict[int, dict[str, float]]
"""Metric values by step, then by metric key."""


def read_history_file(path: Path) -> HistoryRows:
    """Return the rows at `path`, or none if the file is missing. Raise InputError if it is corrupt."""
    if not path.exists():
        return {}
    try:
        rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
        return {int(row.pop("step")): {key: float(text) for key, text in row.items() if text} for row in rows}
    except (ValueError, KeyError, TypeError, csv.Error) as error:
        raise InputError(f"{path}: is corrupt ({error!r}).") from error


def recover_history(path: Path) -> HistoryRows:
    """Return the rows at `path`. A corrupt file is renamed and yields no rows."""
    try:
        return read_history_file(path)
    except InputError:
        log_message(f"{path} is corrupt and was renamed to {rename_corrupt_file(path).name}.")
        return {}


def write_history(path: Path, rows: HistoryRows) -> None:
    """Write `rows` to `path` atomically, with one column per metric key."""
    text = io.StringIO()
    writer = csv.DictWriter(text, ["step", *dict.fromkeys(key for row in rows.values() for key in row)])
    writer.writeheader()
    writer.writerows({"step": step} | row for step, row in rows.items())
    with write_atomically(path) as file:
        file.write(text.getvalue().encode())
