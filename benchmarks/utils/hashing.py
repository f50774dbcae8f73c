"""Hashes of JSON values, files and Python source."""

import ast
import hashlib
import json
from pathlib import Path
from typing import Any


def hash_json(value: Any) -> str:
    """Return the first 16 hex digits of the SHA-256 of `value` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def hash_file_content(path: Path) -> str:
    """Return the first 16 hex digits of the SHA-256 of the file `path`, without caching."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def parse_without_docstrings(source: bytes) -> ast.Module:
    """Parse `source`, and remove every statement that is a bare constant."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [s for s in body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))]
    return tree


def hash_source(source: bytes) -> str:
    """Return the SHA-256 of the syntax tree of `source`, or of its bytes if it is not Python.

    Comments, docstrings, formatting and the interpreter's version do not affect it. The output of
    `ast.dump` and `ast.unparse` differs between versions, so the tree is serialized here.
    """
    try:
        pending: list[Any] = [parse_without_docstrings(source)]
    except (SyntaxError, ValueError):
        return hashlib.sha256(b"bytes " + source).hexdigest()
    tokens = []
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant):
            tokens.append(f"Constant {node.value!a}")
        elif isinstance(node, ast.JoinedStr):  # Python 3.12 inserts empty constants
            tokens.append("JoinedStr")
            pending.append([part for part in node.values if getattr(part, "value", None) != ""])
        elif isinstance(node, ast.AST):  # later versions add fields, which are empty for older syntax
            fields = {name: value for name, value in ast.iter_fields(node) if not _is_empty(value)}
            tokens.append(" ".join([type(node).__name__, *fields]))
            pending += fields.values()
        elif isinstance(node, list):
            tokens.append(f"list {len(node)}")
            pending += node
        else:
            tokens.append(ascii(node))
    return hashlib.sha256("\n".join(tokens).encode()).hexdigest()


def _is_empty(value: object) -> bool:
    return value is None or value == [] or (type(value) is int and value == 0)
