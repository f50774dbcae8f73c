"""Finds and reads the runs under a directory. Nothing is written, and corrupt files are only reported."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from benchmarks.utils.errors import format_error
from datamodules.contract import InputError

from .directory import RunDirectory, read_result
from .record import RunHeader
from .result import RESULT_FILE, Result

MAX_SEARCH_DEPTH = 3
"""Directory levels below `--out`: enough to find the runs in a copy of another `--out`."""


class UnfinishedRun(NamedTuple):
    """A run that failed with `cause`, or lacks a result. With `has_result`, only a later one is missing."""

    header: RunHeader
    state: str
    cause: str = ""
    has_result: bool = False


@dataclass
class RunIndex:
    """The content of several run directories. `errors` describes each file that could not be read."""

    results: list[Result] = field(default_factory=list)
    unfinished: list[UnfinishedRun] = field(default_factory=list)
    configs_by_tag: dict[str, dict[str, Any]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    @classmethod
    def from_runs(cls, runs: Iterable[RunDirectory]) -> Self:
        """Read `runs`. A failed run is omitted once its suite row has succeeded with the same seed."""
        index = cls()
        attempts: dict[RunDirectory, RunHeader] = {}
        for run in runs:
            index.results += filter(None, (index.try_read(read_result, path) for path in run.result_files))
            if run.record_path.exists() and (record := index.try_read(run.read_record)):
                index.configs_by_tag[run.tag] = record.config
                attempts[run] = record
        for run, header in attempts.items():
            if failure := run.last_failure:
                failure_time, cause = failure
                if not _has_later_success(header, failure_time, attempts):
                    index.unfinished.append(UnfinishedRun(header, "failed", cause, run.has_result))
            elif not run.has_result:
                state = _describe_state(run, header.config.get("steps"))
                index.unfinished.append(UnfinishedRun(header, state))
        return index

    @classmethod
    def from_directory(cls, output_directory: Path) -> Self:
        """Read all runs under `output_directory`, and report run directories without read permission."""
        index = cls.from_runs(find_runs(output_directory))
        paths = output_directory.glob("*_seed*_*/")
        index.errors += [f"{path}: cannot be opened." for path in paths if not _is_readable(path)]
        return index

    def try_read[T](self, read: Callable[..., T], *arguments: Any) -> T | None:
        """Return `read(*arguments)`, or add its input or OS error to `errors` and return None."""
        try:
            return read(*arguments)
        except (InputError, OSError) as error:
            if (message := format_error(error)) not in self.errors:
                self.errors.append(message)
            return None


def find_runs(path: Path, max_depth: int = MAX_SEARCH_DEPTH) -> Iterator[RunDirectory]:
    """Yield the run directories at most `max_depth` levels below `path`, sorted by path."""
    if not _is_readable(path):  # such as `lost+found`, or another user's run
        return
    run = RunDirectory(path)
    if run.record_path.exists() or run.result_files:
        yield run
    elif max_depth:
        for subdirectory in sorted(path.glob("[!.]*/")):
            yield from find_runs(subdirectory, max_depth - 1)


def _is_readable(directory: Path) -> bool:
    return os.access(directory, os.R_OK | os.X_OK)


def _has_later_success(failed: RunHeader, failure_time: int, attempts: dict[RunDirectory, RunHeader]) -> bool:
    """A retry with corrected code or settings has another hash, so the failed run's directory remains."""
    for run, header in attempts.items():
        if (header.suite, header.name, header.seed) == (failed.suite, failed.name, failed.seed):
            with suppress(OSError):
                if (run.path / RESULT_FILE).stat().st_mtime_ns > failure_time and not run.last_failure:
                    return True
    return False


def _describe_state(run: RunDirectory, total_steps: int | None) -> str:
    step = run.saved_progress.get("step")
    if run.is_locked:
        return f"running, past step {step} of {total_steps}" if step else "running"
    return f"unfinished at step {step} of {total_steps}" if step else "not started"
