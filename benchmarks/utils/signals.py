"""Stop requests: Ctrl-C, SIGTERM, a closed terminal, or SLURM's signal before the time limit."""

import signal
import time
from types import FrameType
from typing import Self

TIME_LIMIT_SIGNAL = signal.SIGUSR2
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, TIME_LIMIT_SIGNAL}
"""SIGUSR1 is the time limit signal that users' batch scripts commonly request."""
STOPPED_EXIT_CODE = 143
"""The exit code of a rank that stopped on request."""
DUPLICATE_SIGNAL_SECONDS = 0.5
"""A wrapper such as `timeout` delivers one signal twice within this interval."""


class StopRequested(BaseException):
    """Ends a rank after a stop signal, once all resumable state is saved."""


def block_stop_signals() -> None:
    """Keep stop signals pending in this rank and in every thread and process that it starts.

    A handler is insufficient in a rank: Lightning installs its own for SIGTERM, which exits without saving,
    and torch installs one that ends DataLoader workers. Neither runs while the signal is blocked.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def is_stop_requested() -> bool:
    """Return whether a signal blocked by `block_stop_signals` is pending."""
    return bool(signal.sigpending() & STOP_SIGNALS)


class SignalHandler:
    """Records a launcher's stop signals in `received_signals`. A second Ctrl-C sets `force_stop`."""

    def __init__(self) -> None:
        self.received_signals: list[int] = []
        self.force_stop = False

    def __enter__(self) -> Self:
        is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        numbers = STOP_SIGNALS - {signal.SIGHUP} if is_nohup else STOP_SIGNALS
        self._previous_handlers = {number: signal.signal(number, self._record_signal) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _record_signal(self, number: int, frame: FrameType | None) -> None:
        if not self.received_signals:
            self._first_signal_time = time.monotonic()
        self.received_signals.append(number)
        if number == signal.SIGINT and time.monotonic() - self._first_signal_time > DUPLICATE_SIGNAL_SECONDS:
            self.force_stop = True
