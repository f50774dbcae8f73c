"""Progress bars on stderr: live in a terminal, and one line per 10% when redirected."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

from rich import progress

from .console import create_console

OUTPUT_ERRORS = (OSError, SystemExit)
"""rich raises SystemExit on a broken pipe."""


@dataclass(frozen=True)
class ProgressUpdate:
    """`completed` of `total` items of `stage` are done. `details` is shown after the bar."""

    stage: str
    completed: int
    total: int
    details: str = ""


class ProgressBars:
    """One progress bar per active run, keyed by its label."""

    def __init__(self) -> None:
        self.console = create_console(stderr=True)
        self.display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(24),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            progress.TextColumn("{task.fields[details]}", markup=False),
            console=self.console,
            transient=True,
            disable=not self.console.is_terminal,
        )
        self.tasks: dict[str, progress.Task] = {}

    def __enter__(self) -> Self:
        self.display.start()
        return self

    def __exit__(self, *_: Any) -> None:
        with suppress(*OUTPUT_ERRORS):
            self.display.live.stop()

    @contextmanager
    def pause_display(self) -> Iterator[None]:
        """Hide the bars for printing. Output errors are ignored, so that a closed pipe cannot end a sweep."""
        self.__exit__()
        with suppress(*OUTPUT_ERRORS):
            yield
            self.display.start()

    def update_bar(self, update: ProgressUpdate, label: str = "") -> str | None:
        """Apply `update` to the bar `label`. Return a line for the run's log at every 10%, else None."""
        completed, total = update.completed, update.total
        if label not in self.tasks:
            self.display.add_task(f"{label}{update.stage:8}", total=total, completed=completed, details="")
            self.tasks[label] = self.display.tasks[-1]
        task = self.tasks[label]
        reached_next_decile = 10 * completed // total > 10 * task.completed // total
        self.display.update(task.id, completed=completed, details=update.details)
        if completed == total:
            self.remove_bar(label)
        if completed == total or (reached_next_decile and not self.console.is_terminal):
            with self.pause_display():
                self.console.print(self.display.make_tasks_table([task]))
        return f"{update.stage} {completed}/{total} {update.details}" if reached_next_decile else None

    def remove_bar(self, label: str) -> None:
        """Remove the bar `label`, if it exists."""
        if task := self.tasks.pop(label, None):
            self.display.remove_task(task.id)
