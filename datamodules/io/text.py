"""Reading hand-edited text files: split lists and YAML."""

import json
import re
from pathlib import Path
from typing import Any

from datamodules.contract import InputError
from datamodules.errors import DataError

MAX_YAML_BYTES = 1 << 20
MAX_YAML_VALUES = 100_000


def read_text(path: Path) -> str:
    """Decode `path` as UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))  # undocumented, so test_text.py pins it
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: is not Unicode text. Save it as UTF-8.", "text-encoding") from error


def read_yaml_file(path: Path) -> Any:
    """Read `path`, of at most MAX_YAML_BYTES, with `parse_yaml`."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f"{path}: a YAML file may have at most {MAX_YAML_BYTES:,} bytes.")
    text = read_text(path)
    try:
        return parse_yaml(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def parse_yaml(text: str) -> Any:
    """Parse `text` as YAML 1.2, where `1e-3` is a number and a duplicate key is an error."""
    from ruamel.yaml import YAML, YAMLError  # slow to import, and few commands need it

    text = text.replace("\N{NO-BREAK SPACE}", " ")
    if not re.search(r"^ +\S", text, re.MULTILINE):  # mixed with space indents, a tab's width is ambiguous
        text = text.expandtabs(2)
    try:
        document = YAML(typ="safe").load(text)
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        raise InputError(f"not valid YAML: {error}") from error
    values = [document]
    for value in values:  # a breadth-first traversal, which counts aliases at their expanded size
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > MAX_YAML_VALUES:
            raise InputError(f"contains more than {MAX_YAML_VALUES:,} values.")
    return document
