"""Writes `report.html`, `.md`, `.csv` and `.tex` for the runs in an output directory."""

from contextlib import suppress
from pathlib import Path

from benchmarks import __version__
from benchmarks.runs.discovery import RunIndex, find_runs
from benchmarks.utils.console import log_message
from benchmarks.utils.errors import format_error
from benchmarks.utils.files import write_atomically
from benchmarks.utils.hashing import hash_json

from . import csv, html, latex, markdown
from .tables import build_tables

FORMATS = {"report.html": html, "report.md": markdown, "report.csv": csv, "report.tex": latex}
"""Each module has `render_report`, and a `FILE_PREFIX` that identifies the files of every version.
HTML is first: only it reads histories and galleries, and the other formats list those errors too."""


def write_report(output_directory: Path, source_hash: str) -> list[str]:
    """Write every format, with `source_hash` from `hash_sources`. Log and return the errors in any file."""
    index = RunIndex.from_directory(output_directory)
    tables = build_tables(index)
    for file_name, module in FORMATS.items():
        path = output_directory / file_name
        prefix = module.FILE_PREFIX.encode()
        if path.exists() and not prefix.startswith(_read_head(path, len(prefix))):
            index.errors.append(f"{path}: was not written by densebench, so it is kept. Move or rename it.")
            continue
        extra_arguments = [source_hash] if module is html else []
        text = module.render_report(tables, index, *extra_arguments)
        with write_atomically(path) as file:
            file.write(text.encode(errors="replace"))
    for error in index.errors:
        log_message(f"densebench: {error}")
    return index.errors


def refresh_report(output_directory: Path) -> None:
    """Write the report unless it is current, and again if another process finishes a run meanwhile."""
    try:
        written_hash = _read_source_hash(output_directory)
        for _ in range(3):
            source_hash = hash_sources(output_directory)
            if source_hash == written_hash:
                break
            write_report(output_directory, source_hash)
            written_hash = source_hash
        log_message(f"The report is {output_directory / 'report.html'}, and .md, .csv and .tex next to it.")
    except Exception as error:  # this must not fail a SLURM job that others depend on
        log_message(f"The report could not be written. Retry with `densebench report`: {format_error(error)}")


def hash_sources(output_directory: Path) -> str:
    """Hash the version, and the modification times of the run files under `output_directory`."""
    mtimes = []
    for run in find_runs(output_directory):
        state_paths = run.record_path, run.progress_path, run.error_path, run.fingerprint_updates_path
        for path in (*state_paths, *run.result_files):
            with suppress(OSError):
                mtimes.append((str(path.relative_to(output_directory)), path.stat().st_mtime_ns))
    return hash_json([__version__, mtimes])


def _read_source_hash(output_directory: Path) -> str | None:
    if not all((output_directory / file_name).exists() for file_name in FORMATS):
        return None
    head = _read_head(output_directory / "report.html", 256).decode(errors="replace")
    return head.removeprefix(html.FILE_PREFIX).partition(" ")[0]


def _read_head(path: Path, byte_count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(byte_count)
