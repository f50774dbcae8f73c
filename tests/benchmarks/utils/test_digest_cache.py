import time
from pathlib import Path

from benchmarks.utils import file_cache
from benchmarks.utils.hashing import hash_file_content
from tests.support.planning import (
    flip_last_byte,
)


def test_digest_is_cached_until_the_file_changes(monkeypatch):
    hashed, path = [], Path("file")
    monkeypatch.setattr(file_cache, "hash_file_content", lambda x: hashed.append(x) or hash_file_content(x))
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    path.write_text("abc")
    time.sleep(0.06)  # a file that was just written is not cached
    assert [file_cache.hash_file(path) for _ in range(2)] == ["ba7816bf8f01cfea"] * 2  # SHA-256's test vector
    assert hashed == [path]
    flip_last_byte(path)
    assert file_cache.hash_file(path) == hash_file_content(path) != "ba7816bf8f01cfea"
    for cache_file in Path("cache").rglob("*.json"):
        cache_file.write_text('{"trunc')
    assert file_cache.hash_file(path) == hash_file_content(path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(path.resolve()))  # not a directory
    assert file_cache.hash_file(path) == hash_file_content(path)
