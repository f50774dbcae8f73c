"""A per-user disk cache of values that are computed from file contents, such as digests."""

import json
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched, chain
from pathlib import Path

from datamodules.contract import InputError

from .files import write_atomically
from .hashing import hash_file_content, hash_json

NANOSECONDS = 10**9
MAX_THREAD_COUNT = 16


def get_cache_directory() -> Path:
    """Return `$XDG_CACHE_HOME/densebench`, by default under `~/.cache`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "densebench").expanduser()


def hash_files(paths: Iterable[Path]) -> dict[Path, str]:
    """Return the content digest of each file in `paths`."""
    try:
        return compute_cached("sha256", hash_file_content, paths)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror}).") from error


def hash_file(path: Path) -> str:
    """Return the content digest of the file `path`, using the cache."""
    return hash_files([path])[path]


def compute_cached[T](namespace: str, compute: Callable[[Path], T], paths: Iterable[Path]) -> dict[Path, T]:
    """Return `compute(path)`, a JSON value, for each of `paths`. `namespace` identifies `compute`.

    An entry is valid while the file's size, inode, mtime and ctime are unchanged. No program can restore
    a ctime. A missing, corrupt or read-only cache only costs time.
    """
    names = {path: os.path.abspath(path) for path in paths}  # noqa: PTH100, which is several times faster
    if not names:
        return {}
    common_path = os.path.commonpath([min(names.values()), max(names.values())])
    cache_path = get_cache_directory() / namespace / f"{hash_json(common_path)}.json"
    try:
        entries = dict(json.loads(cache_path.read_bytes()))
    except (OSError, ValueError, TypeError):
        entries = {}
    values: dict[Path, T] = {}
    stale: dict[Path, str | None] = {}
    now = time.time_ns()
    for path, name in names.items():
        status = path.stat()
        version = f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
        match entries.get(name):
            case [cached_version, value] if cached_version == version:
                values[path] = value
            case _:
                stale[path] = None if _is_recently_modified(status.st_ctime_ns, now) else version
    if not stale:
        return values
    values |= zip(stale, _map_in_threads(compute, list(stale)), strict=True)
    entries |= {names[path]: [version, values[path]] for path, version in stale.items() if version}
    with suppress(OSError), write_atomically(cache_path) as file:
        file.write(json.dumps(entries).encode())
    return {path: values[path] for path in names}


def _is_recently_modified(ctime_ns: int, now_ns: int) -> bool:
    """Return whether a further write could get the same timestamp, given the file system's resolution."""
    resolution_ns = NANOSECONDS // 20 if ctime_ns % NANOSECONDS else 2 * NANOSECONDS
    return abs(now_ns - ctime_ns) < resolution_ns


def _map_in_threads[T](compute: Callable[[Path], T], paths: list[Path]) -> list[T]:
    thread_count = min(os.cpu_count() or 1, MAX_THREAD_COUNT)
    chunks = batched(paths, 1 + len(paths) // (8 * thread_count))
    with ThreadPoolExecutor(thread_count) as executor:
        return list(chain.from_iterable(executor.map(lambda chunk: list(map(compute, chunk)), chunks)))
