"""Displays the progress and the log messages of `datamodules.download` on standard error."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.filesize import decimal

from .console import log_message
from .progress import ProgressBars, ProgressUpdate


@contextmanager
def show_download_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a `ProgressCallback` that draws one bar for each stage."""

    class ConsoleHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            with bars.pause_display():
                log_message(record.getMessage())

    def update_bar(stage: str, completed_bytes: int, total_bytes: int) -> None:
        percent = 100 * completed_bytes // total_bytes if total_bytes else 0
        bars.update_bar(ProgressUpdate(stage, percent, 100, decimal(completed_bytes)))

    logger = logging.getLogger("datamodules.download")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler := ConsoleHandler())
    try:
        with ProgressBars() as bars:
            yield update_bar
    finally:
        logger.removeHandler(handler)
