"""Downloads one file with pooch, and verifies it before it gets its final name."""

import errno
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http.client import IncompleteRead
from pathlib import Path

import pooch

from datamodules.contract import InputError

TIMEOUT_SECONDS = 60.0
"""The longest wait for data from a server."""
ProgressCallback = Callable[[str, int, int], None]
"""Receives a stage name, its completed bytes and its total bytes. The total may be an estimate, or 0 if it is
unknown. The two are equal only when the stage has finished."""


def download_file(
    url: str,
    path: Path,
    on_progress: ProgressCallback = lambda *_: None,
    *,
    estimated_bytes: int = 0,
    checksum: str | None = None,
    sha256_prefix: str = "",
) -> None:
    """Create `path` only once the download is complete and matches `checksum` and `sha256_prefix`."""
    completed_bytes = 0

    def report_progress(position: int, content_length: int) -> None:
        nonlocal completed_bytes
        completed_bytes = position
        total_bytes = content_length or estimated_bytes
        on_progress(path.name, position, max(total_bytes, position + 1) if total_bytes else 0)

    pooch.get_logger().setLevel("WARNING")
    try:
        downloader = partial(_transfer_file, report_progress, sha256_prefix)
        pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)
    except (OSError, ValueError) as error:
        if is_disk_full(error):
            raise
        raise InputError(f"{url} could not be downloaded: {_describe_root_cause(error)}") from error
    if completed_bytes:
        on_progress(path.name, completed_bytes, completed_bytes)


def is_disk_full(error: Exception) -> bool:
    """Return whether `error` reports a full disk or an exceeded quota."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _transfer_file(
    report_progress: Callable[[int, int], None], sha256_prefix: str, url: str, temporary_path: str, _: object
) -> None:
    """A pooch downloader. pooch verifies the checksum afterwards, and then renames the file."""
    Path(temporary_path).unlink()  # pooch creates it readable by its owner only
    with Path(temporary_path).open("w+b") as file:
        adapter = _TqdmAdapter(lambda content_length: report_progress(file.tell(), content_length))
        headers = {"Accept-Encoding": "identity"}
        download = pooch.HTTPDownloader(adapter, chunk_size=2**18, timeout=TIMEOUT_SECONDS, headers=headers)
        download(url, file, None)
        file.seek(0)
        if file.read(512).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            raise InputError("the server sent a web page instead of the file, which may have moved.")
    if sha256_prefix and not (actual := pooch.file_hash(temporary_path)).startswith(sha256_prefix):
        raise InputError(f"its SHA-256 is {actual}, expected one that starts with {sha256_prefix}.")


@dataclass
class _TqdmAdapter:
    """The part of tqdm's interface that pooch uses."""

    on_update: Callable[[int], None]
    total: int = 0

    def update(self, _: int) -> None:
        self.on_update(self.total)

    def reset(self) -> None: ...

    def close(self) -> None: ...


def _describe_root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    if (response := getattr(error, "response", None)) is not None:
        return f"the server returned {response.status_code} {response.reason}."
    if isinstance(error, IncompleteRead | ConnectionResetError):
        return "the connection was interrupted."
    if isinstance(error, TimeoutError):
        return f"the connection timed out after {TIMEOUT_SECONDS:g} seconds."
    return f"{error.strerror}." if isinstance(error, OSError) and error.strerror else str(error)
