"""Errors in a dataset's files, and the collector that lets a caller report all of them in one pass."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from .contract import InputError, format_list

DEFAULT_CODE = "other"


class DataError(InputError):
    """An error in a data file. `code`, such as "size-mismatch", identifies its kind for grouping."""

    def __init__(self, message: str, code: str = DEFAULT_CODE) -> None:
        super().__init__(message)
        self.code = code


class ErrorCollector:
    """Records distinct errors. After reporting one, the caller continues with the valid files."""

    def __init__(self) -> None:
        self.code_by_message: dict[str, str] = {}

    def report_error(self, message: str, code: str) -> None:
        """Record `message` under `code`."""
        self.code_by_message.setdefault(message, code)

    def report_errors(self, names: Iterable[object], format_message: Callable[[str], str], code: str) -> None:
        """Record `format_message(str(name))` for each of `names`."""
        for name in names:
            self.report_error(format_message(str(name)), code)

    def report_exception(self, error: InputError) -> None:
        """Record the message and code of `error`, but not its traceback, which may hold decoded images."""
        self.report_error(str(error), get_error_code(error))

    def merge_errors(self, other: "ErrorCollector") -> None:
        """Record all the errors of `other`."""
        for message, code in other.code_by_message.items():
            self.report_error(message, code)

    @contextmanager
    def catch_errors(self) -> Iterator[None]:
        """Record an `InputError` that ends the block, and continue after the block."""
        try:
            yield
        except InputError as error:
            self.report_exception(error)

    def format_summary(self, max_per_code: int) -> list[str]:
        """Return the first `max_per_code` messages of each code, each group followed by its omitted count."""
        messages_by_code: dict[str, list[str]] = {}
        for message, code in self.code_by_message.items():
            messages_by_code.setdefault(code, []).append(message)
        lines = []
        for code, messages in messages_by_code.items():
            lines += messages[:max_per_code]
            if len(messages) > max_per_code:
                lines.append(f"... and {len(messages) - max_per_code:,} more [{code}].")
        return lines


class _FailFastCollector(ErrorCollector):
    def report_error(self, message: str, code: str) -> None:
        raise DataError(message, code)

    def report_errors(self, names: Iterable[object], format_message: Callable[[str], str], code: str) -> None:
        if names := list(names):
            raise DataError(format_message(format_list(names)), code)


FAIL_FAST: ErrorCollector = _FailFastCollector()
"""The default collector, which raises at the first error and records nothing."""


def get_error_code(error: InputError) -> str:
    """Return the code of `error`, or `DEFAULT_CODE` if it has none."""
    return error.code if isinstance(error, DataError) else DEFAULT_CODE


@contextmanager
def raise_collected_errors() -> Iterator[ErrorCollector]:
    """Yield a new collector, and raise one `InputError` that summarizes its errors when the block ends."""
    errors = ErrorCollector()
    with errors.catch_errors():
        yield errors
    if errors.code_by_message:
        raise InputError("\n".join(errors.format_summary(max_per_code=3)))
