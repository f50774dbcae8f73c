"""The code that this user allows to execute, identified by its digest."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from datamodules.contract import InputError

_process_digests: set[str] = set()


def get_trust_directory() -> Path:
    """Return the directory that holds one empty file for each trusted digest."""
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "densebench", "trusted").expanduser()


def trust_digests(digests: Iterable[str]) -> None:
    """Trust `digests` from now on. With a read-only home directory, that lasts for this process only."""
    directory = get_trust_directory()
    for source_digest in digests:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (directory / source_digest).touch(exist_ok=False)
        except OSError:
            _process_digests.add(source_digest)


def check_trusted(path: Path, source_digest: str) -> None:
    """Raise `InputError` unless the content of `path`, whose digest is `source_digest`, is trusted."""
    if source_digest not in _process_digests and not os.path.exists(get_trust_directory() / source_digest):  # noqa: PTH110
        raise InputError(
            f"{path}: the run needs this code, but you have never passed a file with this content to "
            "densebench, so it was not executed. Review it, then pass --trust-code (in Python, "
            "trust_code=True)."
        )
