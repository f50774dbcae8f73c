from pathlib import Path

import pytest

from datamodules.io.text import read_text


@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode_encodings_are_detected(encoding, byte_order_mark):
    Path("names.txt").write_bytes(f"{byte_order_mark}café\n".encode(encoding))
    assert read_text(Path("names.txt")) == "café\n"
