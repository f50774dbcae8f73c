"""Installs a built-in dataset: it is assembled in a hidden staging directory, and then renamed."""

import logging
import shutil
import textwrap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import pooch

from datamodules.contract import InputError
from datamodules.datasets.base import StoredDataset

from .extract import ARCHIVE_SUFFIXES, check_free_space, extract_archive
from .fetch import ProgressCallback, download_file, is_disk_full
from .urls import ARCHIVES, LICENSE_TERMS, Archive

LOCK_FILE_NAME = "lock"
LockFunction = Callable[[Path], AbstractContextManager[object] | None]
"""Creates and acquires a lock file, or returns None if another process holds it."""

logger = logging.getLogger(__name__)


def install_dataset(
    dataset: StoredDataset, try_acquire_lock: LockFunction, on_progress: ProgressCallback
) -> dict[str, int]:
    """Download and extract `dataset` into its data directory, and return the item count of each split."""
    name = dataset.name
    archives = ARCHIVES[name]
    with _lock_staging_directory(dataset, try_acquire_lock) as staging:
        if name in LICENSE_TERMS:
            logger.info("License of %s: %s", name, LICENSE_TERMS[name])
        download_bytes = sum(archive.size for archive in archives if not (staging / archive.name).exists())
        extracted_bytes = sum(archive.size for archive in archives if archive.name.endswith(ARCHIVE_SUFFIXES))
        check_free_space(staging, download_bytes + extracted_bytes, f"Downloading and extracting {name}")
        for archive in archives:
            _download_archive(archive, staging / archive.name, on_progress)
        staged = type(dataset)(staging / "extracted")
        for archive in archives:
            _stage_file(staging / archive.name, staged.data / name / archive.subdirectory, on_progress)
        item_counts = {}
        for split in staged.official_counts:
            if split not in staged.parent_splits:
                staged.hash_signatures(split)  # raises if the split or a ground truth file is missing
                item_counts[split] = len(staged.items(split))
        (staged.data / name).rename(dataset.data / name)
        for archive in archives:
            (staging / archive.name).unlink()
    return item_counts


def get_staging_directory(dataset: StoredDataset) -> Path:
    """Return the hidden directory in which `dataset` is downloaded and extracted."""
    return dataset.data / f".{dataset.name}.partial"


@contextmanager
def _lock_staging_directory(dataset: StoredDataset, try_acquire_lock: LockFunction) -> Iterator[Path]:
    """Yield the staging directory to one process at a time. Only complete archives survive a failure."""
    staging = get_staging_directory(dataset)
    try:
        _prepare_data_directory(dataset)
        lock = try_acquire_lock(staging / LOCK_FILE_NAME)
    except OSError as error:
        reason = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{dataset.data}: is not writable ({reason}). Choose another --data.") from error
    if lock is None:
        raise InputError(f"Another process is downloading {dataset.name} to {dataset.data}.")
    archive_paths = [staging / archive.name for archive in ARCHIVES[dataset.name]]
    try:
        _remove_partial_files(staging, archive_paths)
        yield staging
    except (InputError, OSError) as error:
        message = f"{dataset.data}: the disk or your quota is full." if is_disk_full(error) else str(error)
        if any(path.exists() for path in archive_paths):
            message += f"\nComplete archives are kept in {staging} for the next attempt."
        raise InputError(message) from error
    finally:
        with lock:
            _remove_partial_files(staging, archive_paths)
            if not any(path.exists() for path in archive_paths):
                (staging / LOCK_FILE_NAME).unlink(missing_ok=True)
        with suppress(OSError):  # it is not empty if archives are kept, or another process has locked it
            staging.rmdir()


def _remove_partial_files(staging: Path, archive_paths: list[Path]) -> None:
    for path in set(staging.iterdir()) - {*archive_paths, *staging.glob(f"{LOCK_FILE_NAME}*")}:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _prepare_data_directory(dataset: StoredDataset) -> None:
    """Create the data directory, and raise if installing would collide with the user's files."""
    data = dataset.data
    is_new = not data.exists()
    data.mkdir(parents=True, exist_ok=True)
    if dataset.roots == [data]:
        if is_new:
            data.rmdir()
        raise InputError(f"{data} is {dataset.name}'s root directory. Try --data {data.resolve().parent}")
    for path in [*dataset.roots, data / dataset.name]:
        if path.exists() or path.is_symlink():
            layout = textwrap.indent(dataset.expected_layout, "  ")
            raise InputError(
                f"{path} already exists, is not a complete {dataset.name}, and will not be overwritten. "
                f"Move it, or choose another --data. The expected layout is:\n{layout}"
            )


def _download_archive(archive: Archive, path: Path, on_progress: ProgressCallback) -> None:
    logger.info(f"{archive.name} is already downloaded." if path.exists() else f"Downloading {archive.url}")
    if not archive.checksum:
        logger.info("It has no confirmed checksum, so its Content-Length and its CRCs are checked instead.")
    download_file(archive.url, path, on_progress, estimated_bytes=archive.size, checksum=archive.checksum)
    if not archive.checksum:
        logger.info("SHA-256 of %s: %s", archive.name, pooch.file_hash(str(path)))


def _stage_file(path: Path, directory: Path, on_progress: ProgressCallback) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    if path.name.endswith(ARCHIVE_SUFFIXES):
        extract_archive(path, directory, on_progress)
        return
    try:
        (directory / path.name).hardlink_to(path)
    except OSError:  # the file system has no hard links
        shutil.copyfile(path, directory / path.name)
