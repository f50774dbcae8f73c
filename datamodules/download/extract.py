"""Extracts untrusted zip and tar archives: only regular files and directories, with default permissions."""

import gzip
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from rich.filesize import decimal

from datamodules.contract import InputError

from .fetch import ProgressCallback

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz")
CORRUPTION_ERRORS = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)


def check_free_space(directory: Path, required_bytes: int, purpose: str) -> None:
    """Raise an error that names `purpose` if the disk of `directory` has less than `required_bytes` free."""
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise InputError(f"{purpose} needs {decimal(required_bytes)}, with {decimal(free_bytes)} free.")


def extract_archive(archive: Path, directory: Path, on_progress: ProgressCallback) -> None:
    """Extract `archive` into `directory` after checking all its members. A corrupt archive is deleted."""
    stage = f"Extracting {archive.name}"

    def track_members[Member](sizes: dict[Member, int]) -> Iterator[Member]:
        total_bytes = sum(sizes.values())
        check_free_space(directory, total_bytes, stage)
        completed_bytes = 0
        for member, size in sizes.items():
            on_progress(stage, completed_bytes, total_bytes + 1)
            yield member
            completed_bytes += size
        on_progress(stage, total_bytes, total_bytes)

    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zip_file:
                for info in zip_file.infolist():
                    is_regular = stat.S_IFMT(info.external_attr >> 16) in (0, stat.S_IFREG, stat.S_IFDIR)
                    _check_member(archive, info.filename, is_regular)
                zip_file.extractall(directory, track_members({m: m.file_size for m in zip_file.infolist()}))
        else:
            with tarfile.open(archive) as tar_file:
                for member in tar_file.getmembers():
                    _check_member(archive, member.name, member.isfile() or member.isdir())
                members = track_members({member: member.size for member in tar_file})
                tar_file.extractall(directory, members, filter=_filter_tar_member)
    except (*CORRUPTION_ERRORS, RuntimeError) as error:  # zipfile: an unknown method, or a password
        archive.unlink()
        raise InputError(f"{archive.name} is corrupt and was deleted: {error}") from error


def _filter_tar_member(member: tarfile.TarInfo, directory: str) -> tarfile.TarInfo:
    """Apply the data filter and drop the stored mode, so that the umask decides who can read the dataset."""
    return tarfile.data_filter(member, directory).replace(mode=None)  # type: ignore[arg-type]


def _check_member(archive: Path, name: str, is_regular: bool) -> None:
    """zipfile rewrites unsafe names silently, and the data filter accepts absolute names and inner links."""
    path = PureWindowsPath(name)  # recognizes drives and both path separators
    if path.anchor or ".." in path.parts:
        raise InputError(f"{archive.name} was rejected: {name!r} is outside the extraction directory.")
    if not is_regular:
        raise InputError(f"{archive.name} was rejected: {name!r} is a link or a device.")
