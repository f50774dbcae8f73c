"""Loads projects, and connects them to Python's import system."""

import importlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from datamodules.contract import InputError

from .project import PRIVATE_PREFIX, Project
from .search_path import find_global_spec, get_source_root

_projects: dict[Path, Project] = {}


def load_project(entry_path: Path, is_trusted: bool = True, copy_root: Path | None = None) -> Project:
    """Execute the file at the absolute `entry_path`, once per process.

    `is_trusted` says that the user named the file or passed --trust-code. `copy_root` is the run directory,
    if the file is a run's copy.
    """
    if entry_path in _projects:
        return _projects[entry_path]
    if not (entry_path.is_file() and entry_path.suffix == ".py"):
        raise InputError(f"{entry_path}: no such Python file.")
    if _ProjectFinder not in map(type, sys.meta_path):
        sys.meta_path.insert(0, _ProjectFinder())
    importlib.invalidate_caches()
    project = _projects[entry_path] = Project(entry_path, is_trusted, copy_root)
    for name, module in list(sys.modules.items()):
        if name.startswith(project.package) or _is_alias(name, module):
            del sys.modules[name]
    try:
        with report_errors_in(entry_path):
            project.execute_entry()
    except BaseException:
        del _projects[entry_path]
        raise
    return project


def clear_projects() -> None:
    """Make `load_project` read and execute every file again."""
    _projects.clear()


@contextmanager
def report_errors_in(path: Path) -> Iterator[None]:
    """Convert an exception to an `InputError` that names the last line of user code that ran, or `path`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        locations = [
            f"{frame.f_code.co_filename}, line {line_number}"
            for frame, line_number in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").startswith(PRIVATE_PREFIX)
        ]
        raise InputError(
            f"{locations[-1] if locations else path}: {type(error).__name__}: {error}"
        ) from error


def _get_module_name(module: Any) -> str:
    return str(vars(module).get("__name__")) if type(module) is ModuleType else ""


def _is_alias(name: str, module: Any) -> bool:
    return not name.startswith(PRIVATE_PREFIX) and _get_module_name(module).startswith(PRIVATE_PREFIX)


class _ProjectFinder:
    """Finds private modules, and local names that `importlib`, pickle or `torch.compile` look up."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        top_name, dot, submodule = name.partition(".")
        if _is_alias(top_name, sys.modules.get(top_name)):
            return ModuleSpec(name, _AliasLoader(f"{sys.modules[top_name].__name__}.{submodule}"))
        for project in reversed(list(_projects.values())):
            if top_name == project.package:
                return project.find_spec(name, path)
            if not dot and not name.startswith(PRIVATE_PREFIX) and _provides_module(project, name):
                return ModuleSpec(name, _AliasLoader(f"{project.package}.{name}"))
        return None


def _provides_module(project: Project, top_name: str) -> bool:
    """An installed library keeps its name, and a file in the project's roots never bypasses its loader."""
    is_tracked = any(path.startswith((f"{top_name}.", f"{top_name}/")) for path in project.copied_files)
    if not (is_tracked or project.is_loading or not project.is_trusted) or not project.is_local(top_name):
        return False
    spec = find_global_spec(top_name)
    return str(get_source_root(spec)) in project.roots if spec else is_tracked or project.is_loading


class _AliasLoader(Loader):
    def __init__(self, private_name: str) -> None:
        self.private_name = private_name

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self.private_name)
