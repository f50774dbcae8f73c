"""Memoizes the functions that decode a file to an array, while a data loader has activated its cache.

Only these pure functions are memoized, never a dataset's `read`, which a user's class may make depend
on anything.
"""

import io
import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, Protocol

import numpy as np

MIN_FILE_AGE_SECONDS = 2.0
"""The coarsest timestamp resolution. A more recent file could change again and keep its timestamps."""


class ArrayCache(Protocol):
    """Arrays by key. It may decline to store any of them."""

    def load_array(self, key: bytes) -> np.ndarray | None: ...

    def store_array(self, key: bytes, array: np.ndarray) -> None: ...


_active_cache: ContextVar[ArrayCache | None] = ContextVar("active_cache", default=None)


@contextmanager
def activate_cache(cache: ArrayCache | None) -> Iterator[None]:
    """Make the functions with `memoize_decoder` use `cache` in this thread. None disables memoization."""
    token = _active_cache.set(cache)
    try:
        yield
    finally:
        _active_cache.reset(token)


def memoize_decoder[**Parameters](
    decode: Callable[Parameters, np.ndarray],
) -> Callable[Parameters, np.ndarray]:
    """Memoize `decode`, which must depend only on its picklable arguments and the files at their `Path`s."""

    @wraps(decode)
    def decode_once(*args: Parameters.args, **kwargs: Parameters.kwargs) -> np.ndarray:
        cache = _active_cache.get()
        key = cache and _create_key((decode.__module__, decode.__qualname__, args, kwargs))
        if not (cache and key):
            return decode(*args, **kwargs)
        array = cache.load_array(key)
        if array is None:
            with activate_cache(None):  # a nested decoder's result would be stored too, and never loaded
                array = decode(*args, **kwargs)
            cache.store_array(key, array)
        return array

    return decode_once


def _create_key(call: object) -> bytes | None:
    """Return `call` pickled with its files' versions, or None if it has no file, or a recent one."""
    buffer = io.BytesIO()
    pickler = _FileVersionPickler(buffer)
    try:
        pickler.dump(call)
    except (OSError, TypeError, pickle.PicklingError):  # the decoder reports an unreadable file
        return None
    ages = (abs(time.time() - change_time) for change_time in pickler.change_times)
    return buffer.getvalue() if min(ages, default=-1) >= MIN_FILE_AGE_SECONDS else None


class _FileVersionPickler(pickle.Pickler):
    """Pickles each `Path` as its file's identity, size and timestamps. No program can set `st_ctime`."""

    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        self.fast = True  # no back-references, so that equal arguments give equal bytes
        self.change_times: list[float] = []

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, Path):
            return NotImplemented
        with value.open(
            "rb", buffering=0
        ) as file:  # NFS revalidates its attribute cache on open, not on stat
            status = os.fstat(file.fileno())
        self.change_times.append(status.st_ctime)
        version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return tuple, ((str(value.absolute()), *version),)
