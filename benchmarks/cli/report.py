"""`densebench report`: rewrites the report files of an output directory."""

from pathlib import Path

from benchmarks.report.writer import FORMATS, hash_sources, write_report
from benchmarks.runs.discovery import find_runs
from benchmarks.utils.console import log_message
from datamodules.contract import InputError


def main(output_directory: Path) -> int:
    """Print the paths of the files. Return 2 if a file in `output_directory` has an error, or else 0."""
    if not any(find_runs(output_directory)):
        raise InputError(f"{output_directory}: contains no run.")
    errors = write_report(output_directory, hash_sources(output_directory))
    log_message("\n".join(str(output_directory / file_name) for file_name in FORMATS), stderr=False)
    return 2 if errors else 0
