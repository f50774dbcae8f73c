"""Prints the tables of a sweep's runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.discovery import RunIndex, UnfinishedRun
from benchmarks.runs.failure import Failure
from benchmarks.utils.console import create_console, log_message, print_table

from .cells import FormattedTable, format_table, format_unfinished_runs
from .tables import build_tables

if TYPE_CHECKING:  # imports torch
    from benchmarks.runs.spec import RunSpec


def print_results(specs: "Sequence[RunSpec]", failures: Mapping[Path, Failure], stderr: bool = False) -> None:
    """Print the results of `specs`, and their `failures` by run directory.

    Interim tables go to `stderr`, and only if it is a terminal, so that a log file gets each table once.
    """
    console = create_console(stderr)
    if stderr and not console.is_terminal:
        return
    index = _index_planned_runs(specs, failures)
    notes: list[str] = []
    footnotes: list[str] = []
    for table in build_tables(index):
        formatted = format_table(table, notes, brief=True)
        log_message(table.title, stderr)
        for titles in _wrap_columns(formatted, console.width):
            rows = ([row[title].text for title in titles] for row in formatted.rows)
            print_table(titles, [row for row in rows if any(row[1:])], stderr)
        footnotes += formatted.footnotes
    if index.unfinished:
        formatted = format_unfinished_runs(index.unfinished)
        print_table(formatted.header, formatted.text_rows, stderr)
    for number, note in enumerate(notes, 1):
        log_message(f" {number}. {note}", stderr, wrap=True)
    for footnote in dict.fromkeys(footnotes + index.errors):
        log_message(footnote, stderr, wrap=True)


def _wrap_columns(table: FormattedTable, max_width: int) -> list[list[str]]:
    """Split the columns into blocks that fit `max_width` characters. Each block starts with `Run`."""
    columns = zip(table.header, *table.text_rows, strict=True)
    widths = {column[0]: 2 + max(map(len, column)) for column in columns}
    group_starts = ("Against", *table.subset_columns[:1], "Published", "Parameters")
    groups: list[list[str]] = [[]]  # related columns, which are never split
    for title in table.rows[0]:
        if title in group_starts:
            groups.append([])
        if title in widths:
            groups[-1].append(title)
    blocks = groups[:1]
    for group in filter(None, groups[1:]):
        if sum(widths[title] for title in blocks[-1] + group) > max_width:
            blocks.append(["Run"])
        blocks[-1] += group
    return blocks


def _index_planned_runs(specs: "Sequence[RunSpec]", failures: Mapping[Path, Failure]) -> RunIndex:
    """Use the plan's names and published values, since another suite may have stored the results."""
    index = RunIndex()
    for spec in specs:
        run = RunDirectory(spec.directory)
        index.configs_by_tag[run.tag] = spec.config
        stored_results = run.read_results_for(spec)
        results = []
        for evaluation in spec.evaluations:
            matches = [result for result in stored_results if result.evaluation == evaluation.config]
            planned_fields = spec.get_header_fields() | evaluation.get_reference_fields()
            results += [replace(result, **planned_fields) for result in matches[:1]]
        index.results += results
        if failure := failures.get(spec.directory):
            index.unfinished.append(UnfinishedRun(spec, "failed", failure.cause, has_result=bool(results)))
        elif len(results) < len(spec.evaluations):
            index.unfinished.append(UnfinishedRun(spec, "waiting", has_result=bool(results)))
    return index
