"""Atomic writes and file naming."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO

PARTIAL_SUFFIX = ".partial"


@contextmanager
def write_atomically(path: Path, backup_path: Path | None = None) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` on success. The old file moves to `backup_path`, if set."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if backup_path and path.exists():
            path.replace(backup_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def rename_corrupt_file(path: Path) -> Path:
    """Rename `path` to the first unused `NAME.damaged[-N]`, and return the new path."""
    paths = (path.with_name(f"{path.name}.damaged" + (f"-{n}" if n > 1 else "")) for n in count(1))
    return path.rename(next(candidate for candidate in paths if not candidate.exists()))


def sanitize_file_name(text: str) -> str:
    """Return at most 80 characters of `text`, with `-` replacing those that are unsafe in a file name."""
    return re.sub(r"[^\w+-]+", "-", text).strip("-")[:80]
