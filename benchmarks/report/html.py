"""`report.html`: one self-contained file that makes no network requests."""

import base64
import hashlib
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from benchmarks.runs.discovery import RunIndex
from benchmarks.utils.formatting import format_interval, format_metric_value

from .cells import TEXT_COLUMNS, format_difference, format_unfinished_runs, format_verdict
from .commands import format_command
from .notes import METHOD_NOTE
from .sections import Section
from .tables import ResultTable

FILE_PREFIX = "<!doctype html>\n<!-- Written anew by every densebench report. Sources: "
TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
TEMPLATE_FUNCTIONS = (format_metric_value, format_interval, format_difference, format_verdict, format_command)


def render_report(tables: list[ResultTable], index: RunIndex, source_hash: str) -> str:
    """Return the page for `tables` and `index`, with `source_hash` in its first comment."""
    loader = FileSystemLoader(TEMPLATE_DIRECTORY)
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    thumbnail_ids: dict[str, int] = {}  # by content, so that an image that many runs show is embedded once
    environment.globals |= {function.__name__: function for function in TEMPLATE_FUNCTIONS}
    environment.globals["TEXT_COLUMNS"] = TEXT_COLUMNS
    environment.globals["get_thumbnail_id"] = lambda webp: thumbnail_ids.setdefault(webp, len(thumbnail_ids))
    script, style = ((TEMPLATE_DIRECTORY / name).read_text("utf-8") for name in ("script.js", "style.css"))
    results = [result for table in tables for row in table.rows for result in row.results]
    versions = [result.environment["versions"] for result in results]
    page = environment.get_template("page.html").render(
        sections=[Section(table, index) for table in tables],
        index=index,
        unfinished=format_unfinished_runs(index.unfinished),
        run_count=len({repr(result.config) for result in results}),
        suites=sorted({result.suite for result in results if result.suite}),
        versions=sorted({f"densebench {v.get('densebench')} on torch {v.get('torch')}" for v in versions}),
        method_note=METHOD_NOTE,
        thumbnail_ids=thumbnail_ids,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return f"{FILE_PREFIX}{source_hash} -->\n{page}\n"
