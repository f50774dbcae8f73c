"""A cache of decoded files in one anonymous memory file, which a user's processes on a machine share.

The file is a hash table of offsets, followed by append-only records. A record is published in the table
only once it is complete, and never changes, so readers take no lock and a killed writer corrupts nothing.
Nothing is evicted: training visits files uniformly, so no replacement policy would get more hits.
"""

import fcntl
import hashlib
import math
import mmap
import os
import struct
import sys
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL

from datamodules.contract import InputError

from .memory import GIB, create_memory_file, find_memory_limits

FILE_NAME_PREFIX = "densebench-cache-1"
"""Increment the number when the file's layout changes."""
BUCKET = struct.Struct("8Q")
"""The offsets of up to eight records, or 0 for a free slot."""
BUCKET_COUNT = 1 << 18
RECORD_HEADER = struct.Struct("32s7sB3Q")
"""The key's digest, and the array's dtype, dimension count and shape. Records are aligned to its size."""
DATA_OFFSET = BUCKET.size * BUCKET_COUNT + RECORD_HEADER.size
MIN_MAPPED_BYTES = 1 << 20
"""A smaller array is faster to copy than to map."""
MMAP_OPTIONS: dict[str, Any] = {"trackfd": False} if sys.version_info >= (3, 13) else {}
F_ADD_SEALS, F_SEAL_SHRINK = 1033, 0x2  # portable builds of Python lack these constants

_DECODER_DIGEST = hashlib.sha256(
    f"{sys.prefix} {PIL.__version__} {cv2.__version__} {np.__version__}".encode()
    + b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("[a-z]*.py")))
).digest()
"""Part of every key, because a concurrent run may have another version of the source or of a library."""


class SharedArrayCache:
    """The cache `name` in `file`. This process adds arrays until they take `budget_gb` GiB."""

    def __init__(self, file: FileIO, name: str, budget_gb: float | None) -> None:
        self.file = file
        self.name = name
        self.budget_gb = budget_gb
        self.limits = find_memory_limits()
        limit = min(self.limits, key=lambda limit: limit.total_bytes)
        requested_bytes = limit.total_bytes / 2 if budget_gb is None else budget_gb * GIB
        self.budget_bytes = min(requested_bytes, limit.total_bytes - limit.reserved_bytes)

    @classmethod
    def open(cls, name: str, budget_gb: float | None = None) -> "SharedArrayCache | None":
        """Attach to this user's cache `name`, or create it. `budget_gb` defaults to half of the job's memory.

        Return None if `budget_gb` is 0, or if the operating system has no memfd.
        """
        if budget_gb is not None and not budget_gb >= 0:
            raise InputError(f"cache_gb must be 0 or more, not {budget_gb}.")
        try:
            return None if budget_gb == 0 else cls(_open_shared_file(name), name, budget_gb)
        except OSError:
            return None

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker attaches by name."""
        return self.open, (self.name, self.budget_gb)

    def __del__(self) -> None:
        self.file.close()

    @property
    def used_bytes(self) -> int:
        """The size of all processes' records."""
        return os.fstat(self.file.fileno()).st_size - DATA_OFFSET

    def load_array(self, key: bytes) -> np.ndarray | None:
        """Return the array of `key`, if it is stored. Writing to the result does not change the cache."""
        with suppress(OSError):
            if record := self._find_record(_hash_key(key)):
                return self._read_array(*record)
        return None

    def store_array(self, key: bytes, array: np.ndarray) -> None:
        """Store the numeric `array` of up to three dimensions as `key`, if the budget and memory allow."""
        digest = _hash_key(key)
        descriptor, bucket_offset = self.file.fileno(), _get_bucket_offset(digest)
        with suppress(OSError):
            if not self._has_capacity(array.nbytes + 2 * RECORD_HEADER.size):
                return
            # Non-blocking, because the owner of the lock may belong to a suspended job.
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, BUCKET.size, bucket_offset)
            try:
                offsets = list(self._read_bucket(digest))
                if 0 in offsets and not self._find_record(digest):
                    offsets[offsets.index(0)] = self._append_record(digest, array)
                    os.pwrite(descriptor, BUCKET.pack(*offsets), bucket_offset)
            finally:
                fcntl.lockf(descriptor, fcntl.LOCK_UN, BUCKET.size, bucket_offset)

    def _has_capacity(self, byte_count: int) -> bool:
        return self.used_bytes + byte_count <= self.budget_bytes and all(
            limit.read_available_bytes() - byte_count >= limit.reserved_bytes for limit in self.limits
        )

    def _read_bucket(self, digest: bytes) -> tuple[int, ...]:
        return BUCKET.unpack(os.pread(self.file.fileno(), BUCKET.size, _get_bucket_offset(digest)))

    def _find_record(self, digest: bytes) -> tuple[int, np.dtype, list[int]] | None:
        """Return the offset, dtype and shape of the array whose key has `digest`."""
        for offset in filter(None, self._read_bucket(digest)):
            header = os.pread(self.file.fileno(), RECORD_HEADER.size, offset)
            if header.startswith(digest):
                _, dtype, dimension_count, *shape = RECORD_HEADER.unpack(header)
                return offset + len(header), np.dtype(dtype.rstrip(b"\0").decode()), shape[:dimension_count]
        return None

    def _read_array(self, offset: int, dtype: np.dtype, shape: list[int]) -> np.ndarray:
        """A mapping lasts only as long as its array, or the cache would count in every worker's RSS."""
        descriptor, byte_count = self.file.fileno(), math.prod(shape) * dtype.itemsize
        if byte_count < MIN_MAPPED_BYTES:
            array = np.empty(shape, dtype)
            os.preadv(descriptor, [array.data], offset)
            return array
        start = offset % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(
            descriptor, start + byte_count, access=mmap.ACCESS_COPY, offset=offset - start, **MMAP_OPTIONS
        )
        return np.ndarray(shape, dtype, mapping, start)

    def _append_record(self, digest: bytes, array: np.ndarray) -> int:
        """Return the new record's offset. Unlike a write to a mapping, `writev` fails without SIGBUS."""
        header = RECORD_HEADER.pack(digest, array.dtype.str.encode(), array.ndim, *(*array.shape, 0, 0)[:3])
        padding = bytes(-array.nbytes % RECORD_HEADER.size)
        record_size = len(header) + array.nbytes + len(padding)
        with FileIO(f"/proc/self/fd/{self.file.fileno()}", "a") as file:  # forks share self.file's position
            if os.writev(file.fileno(), [header, np.ascontiguousarray(array).data, padding]) != record_size:
                raise OSError(f"Incomplete write of a record of {record_size} bytes.")
            return file.tell() - record_size


def _hash_key(key: bytes) -> bytes:
    return hashlib.sha256(_DECODER_DIGEST + key).digest()


def _get_bucket_offset(digest: bytes) -> int:
    return int.from_bytes(digest[:8]) % BUCKET_COUNT * BUCKET.size


def _open_shared_file(name: str) -> FileIO:
    """Return the oldest memory file for `name` that a process of this user has open.

    Each process creates its candidate before it searches, so processes that start together choose the same.
    """
    prefix = f"{FILE_NAME_PREFIX}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}-"
    file = create_memory_file(f"{prefix}{time.time_ns():020d}")
    for target, link in sorted(_find_descriptors(f"/memfd:{prefix}")):
        with suppress(OSError):  # the process may have exited, or reused the descriptor
            candidate = FileIO(link, "r+")
            is_owner = os.fstat(candidate.fileno()).st_uid == os.geteuid()
            if is_owner and str(Path(f"/proc/self/fd/{candidate.fileno()}").readlink()) == target:
                file.close()
                file = candidate
                break
            candidate.close()
    fcntl.fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK)  # truncation would cause SIGBUS in readers
    os.pwrite(file.fileno(), b"\0", DATA_OFFSET - 1)  # extends a new file, and is padding in any other
    return file


def _find_descriptors(target_prefix: str) -> list[tuple[str, Path]]:
    """Return (target, link) for this user's links in /proc/PID/fd whose target has `target_prefix`."""
    matches = []
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for link in (directory / "fd").iterdir() if directory.stat().st_uid == os.geteuid() else ():
                with suppress(OSError):
                    if (target := str(link.readlink())).startswith(target_prefix):
                        matches.append((target, link))
    return matches
