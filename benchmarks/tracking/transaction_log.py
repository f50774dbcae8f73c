"""Reader and writer of W&B's transaction log, `run-ID.wandb`: protobuf records in LevelDB's log format.

The Python client has no API for either.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .wandb_internals import Record

FILE_HEADER = b":W&B\xe1\xbe\x00"
CHUNK_HEADER = struct.Struct("<IHB")
"""CRC-32 of the type and the data, length of the data, type."""
BLOCK_SIZE = 32768
FULL, FIRST, MIDDLE, LAST = 1, 2, 3, 4
CHUNK_TYPES = {(True, True): FULL, (True, False): FIRST, (False, False): MIDDLE, (False, True): LAST}
"""By whether a chunk is the first and the last of its record."""


def read_records(log_directory: Path) -> Iterator[Any]:
    """Yield the records of the log in `log_directory`, up to the first truncated or corrupt chunk."""
    path = next(log_directory.glob("*.wandb"), None)
    content = path.read_bytes() if path else b""
    offset, message = len(FILE_HEADER), b""
    while (offset := offset + _get_padding(offset)) + CHUNK_HEADER.size <= len(content):
        checksum, length, chunk_type = CHUNK_HEADER.unpack_from(content, offset)
        offset += CHUNK_HEADER.size + length
        chunk = content[offset - length : offset]
        if checksum != _compute_checksum(chunk_type, chunk):
            return
        message += chunk
        if chunk_type in (FULL, LAST):
            yield Record.FromString(message)
            message = b""


def write_records(path: Path, records: Iterable[Any]) -> None:
    """Write `records` to `path`, split into chunks at block boundaries."""
    with path.open("wb") as file:
        file.write(FILE_HEADER)
        for record in records:
            remainder, is_first = record.SerializeToString(), True
            while remainder:
                file.write(bytes(_get_padding(file.tell())))
                capacity = BLOCK_SIZE - file.tell() % BLOCK_SIZE - CHUNK_HEADER.size
                chunk, remainder = remainder[:capacity], remainder[capacity:]
                chunk_type = CHUNK_TYPES[is_first, not remainder]
                file.write(CHUNK_HEADER.pack(_compute_checksum(chunk_type, chunk), len(chunk), chunk_type))
                file.write(chunk)
                is_first = False


def _get_padding(offset: int) -> int:
    """Return the number of bytes to skip at `offset`. A chunk header never spans two blocks."""
    remaining_bytes = -offset % BLOCK_SIZE
    return remaining_bytes if remaining_bytes < CHUNK_HEADER.size else 0


def _compute_checksum(chunk_type: int, chunk: bytes) -> int:
    return zlib.crc32(bytes([chunk_type]) + chunk)
