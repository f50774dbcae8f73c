"""The fingerprints that releases up to 0.8.0 stored, recomputed in order to recognize their runs."""

import ast
import hashlib

from benchmarks.config.models import ModelEntry
from benchmarks.config.user_datasets import get_project
from benchmarks.utils.hashing import parse_without_docstrings
from benchmarks.utils.user_code.project import Project
from datamodules.datasets.base import DenseDataset

BUILT_IN_CODE_FINGERPRINTS = {
    **dict.fromkeys(("pidnet-s", "pidnet-m", "pidnet-l"), ("12cc91348a595289",)),
    "tcd": ("7cb46e3f67a2fae9", "d45e5da20e45acd1"),
    "look-deeper": ("ed557831a710fdac",),
    "feelvos": ("b9f596f105cbcf57", "f313933ad6c36257"),
}
"""The values of 0.8.0, whose models are version 1. A second value is that of Python 3.12 and 3.13."""


def list_code_fingerprints(model: ModelEntry) -> tuple[str, ...]:
    """Return the code fingerprints that a run of `model` can have stored."""
    return _hash_project(model.project) if model.project else BUILT_IN_CODE_FINGERPRINTS.get(model.name, ())


def list_data_fingerprints(dataset: DenseDataset, splits: str) -> list[str]:
    """Return the data fingerprints that a run on `splits` of `dataset` can have stored."""
    project = get_project(dataset)
    return [dataset.hash_signatures(splits, code) for code in (_hash_project(project) if project else ("",))]


def _hash_project(project: Project) -> tuple[str, ...]:
    """Hash the entry and the adjacent modules that its top level imports, as each Python version did."""
    directory = project.entry_path.parent
    files = {name: file for name, file in project.executed_files.items() if file.path == directory / name}
    files[project.entry_path.name] = project.files[project.entry_path]
    sources = sorted((name, file.content) for name, file in files.items() if name.endswith(".py"))
    return tuple(
        hashlib.sha256(repr([(name, unparse(source)) for name, source in sources]).encode()).hexdigest()[:16]
        for unparse in (lambda source: ast.unparse(parse_without_docstrings(source)), _unparse_as_python_312)
    )


def _unparse_as_python_312(source: bytes) -> str:
    """Python 3.12 and 3.13 choose the quotes of an f-string without regard to the expressions in it."""
    tree = parse_without_docstrings(source)
    expressions: list[ast.expr] = []
    for node in [node for node in ast.walk(tree) if isinstance(node, ast.FormattedValue)]:
        constants = (child.value for child in ast.walk(node.value) if isinstance(child, ast.Constant))
        if any(isinstance(constant, str | bytes) for constant in constants):
            expressions.append(node.value)
            node.value = ast.Name(f"__expression_{len(expressions)}__")
    text = ast.unparse(tree)
    for number, expression in enumerate(expressions, 1):  # outer ones first
        conditional = ast.IfExp(ast.Name("x"), expression, ast.Name("x"))  # parenthesizes as an f-string does
        unparsed = ast.unparse(conditional).removesuffix(" if x else x")
        text = text.replace(f"__expression_{number}__", " " * unparsed.startswith("{") + unparsed)
    return text
