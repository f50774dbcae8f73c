"""A user's Python file and the local modules that it imports.

Each project is imported under a private package name, and its modules get an `__import__` that redirects
local names there. Two projects, or a project and a run's copy of it, can therefore use the same module
names in one process, and neither can hide a library from densebench.
"""

import builtins
import importlib
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks import PACKAGES
from benchmarks.utils.hashing import hash_json, hash_source
from datamodules.contract import InputError

from .import_graph import list_imports, make_absolute
from .search_path import (
    ENTRY_MODULE,
    find_global_spec,
    find_roots,
    get_module_name,
    get_source_root,
    is_library_directory,
    is_package,
)
from .trust import check_trusted, trust_digests

PRIVATE_PREFIX = "_densebench_project_"


@dataclass(frozen=True)
class SourceFile:
    """A file as it was first read. `digest` is the `hash_source` of `content`."""

    path: Path
    content: bytes
    digest: str


class Project:
    """The code behind `entry_path`. Unless `is_trusted`, only files that were trusted before can execute.

    `copy_root` is the run directory, if the file is a run's copy.
    """

    module: ModuleType
    fingerprint: str

    def __init__(self, entry_path: Path, is_trusted: bool, copy_root: Path | None) -> None:
        self.entry_path = entry_path
        self.is_trusted = is_trusted
        self.package = PRIVATE_PREFIX + hash_json(str(entry_path))
        if copy_root:
            self.roots, self.entry_name = [str(copy_root)], get_module_name(entry_path, copy_root)
        else:
            self.roots, self.entry_name = find_roots(entry_path)
        self.files: dict[Path, SourceFile] = {}
        """Every tracked file. Those of editable installs and of PYTHONPATH are imported in place."""
        self.copied_files: dict[str, SourceFile] = {}
        """The files that a run keeps, by their paths in the run directory."""
        self.executed_files: dict[str, SourceFile] = {}
        """Those of `copied_files` that `execute_entry` executed."""
        self.library_imports: set[str] = set()
        """The modules of densebench that the files import."""
        self.is_loading = True
        self._initial_sys_path = list(sys.path)
        self._is_local: dict[str, bool] = {}
        self._builtins = vars(builtins) | {"__import__": self._import_module}

    def execute_entry(self) -> None:
        """Execute the entry, after checking the trust of every file that it is known to import."""
        self._track_imports()
        modules_before, root_count = set(sys.modules), len(self.roots)
        try:
            self.module = importlib.import_module(f"{self.package}.{self.entry_name}")
        finally:
            for entry in self._add_sys_path_roots():
                sys.path.remove(entry)
            self.is_loading = False
        for name in sys.modules.keys() - modules_before:  # imported by `importlib`, from an added root
            origin = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            is_in_added_root = any(origin.is_relative_to(root) for root in self.roots[root_count:])
            if (
                is_in_added_root
                and not name.startswith(("_", *PACKAGES))
                and not is_library_directory(origin.parent)
            ):
                self._track_file(origin, None)
        imported = self._track_imports()
        others = sorted(file.digest for file in self.files.values() if file not in imported)
        self.fingerprint = hash_json([file.digest for file in imported] + others)
        self.entry_file = self._choose_entry_file()
        self.copied_files[self.entry_file] = self.files[self.entry_path]

    def _choose_entry_file(self) -> str:
        """Return the path of the entry in a run directory."""
        if self.entry_name != ENTRY_MODULE:
            return self.entry_name.replace(".", "/") + ".py"
        name = self.entry_path.name
        other = self.copied_files.get(name)
        return f"{ENTRY_MODULE}/{name}" if other and other.path != self.entry_path else name

    def is_local(self, top_name: str) -> bool:
        """Return whether the top-level module `top_name` is imported from `roots`.

        As in Python, a local module hides an installed one, but a plain directory does not. Neither does
        the entry itself, or a module inside a package.
        """
        if top_name not in self._is_local:
            is_reserved = top_name in PACKAGES or top_name in sys.stdlib_module_names
            spec = None if is_reserved else PathFinder.find_spec(top_name, self.roots)
            root = get_source_root(spec)
            if spec and (spec.origin in (None, str(self.entry_path)) or (root and is_package(root))):
                spec = None if getattr(find_global_spec(top_name), "origin", None) else spec
            self._is_local[top_name] = spec is not None
        return self._is_local[top_name]

    def find_spec(self, name: str, search_path: Sequence[str] | None) -> ModuleSpec | None:
        """Return the spec of the module `name` of the private package."""
        if name == self.package:
            package_spec = ModuleSpec(name, None, is_package=True)
            package_spec.submodule_search_locations = self.roots
            return package_spec
        if name == f"{self.package}.{ENTRY_MODULE}":
            spec = spec_from_file_location(name, self.entry_path)
        else:
            spec = PathFinder.find_spec(name, search_path)
        if spec and spec.origin:
            relative_path = _get_relative_path(name, Path(spec.origin))
            file = self._track_file(Path(spec.origin), relative_path)
            if self.is_loading and relative_path:
                self.executed_files[relative_path] = file
            if isinstance(spec.loader, SourceFileLoader):
                spec.loader = _TrackedSourceLoader(name, file, self._builtins)
        return spec

    def _import_module(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """The `__import__` of the project's modules."""
        if self.is_loading:
            self._add_sys_path_roots()
        top_name = name.partition(".")[0]
        if level or fromlist == []:  # C code, such as pickle, passes a list and then reads sys.modules[name]
            return builtins.__import__(name, globals, locals, fromlist, level)
        if self.is_local(top_name):
            module = builtins.__import__(f"{self.package}.{name}", fromlist=fromlist)
            return module if fromlist else sys.modules[f"{self.package}.{top_name}"]
        if not (self.is_loading or top_name in sys.modules or top_name in PACKAGES):
            self._check_tracked(find_global_spec(top_name))
        return builtins.__import__(name, globals, locals, fromlist)

    def _check_tracked(self, spec: ModuleSpec | None) -> None:
        if spec and spec.origin and get_source_root(spec) and Path(spec.origin) not in self.files:
            raise InputError(
                f"{spec.origin}: is found through a sys.path entry that a function adds, so its changes "
                f"cannot be tracked. Add that entry at the top level of {self.entry_path.name}."
            )

    def _add_sys_path_roots(self) -> list[str]:
        """Append to `roots` the entries that were added to `sys.path` while loading, and return them."""
        added = [entry for entry in sys.path if entry not in self._initial_sys_path]
        added = [entry for entry in added if not is_library_directory(Path(entry))]
        for root in (str(Path(entry).resolve()) for entry in added):
            if root not in self.roots:
                self.roots.append(root)
                self._is_local.clear()
        return added

    def _track_imports(self) -> list[SourceFile]:
        """Track all that the entry may import, also inside functions. Return the files in import order."""
        entry_name = f"{self.package}.{self.entry_name}"
        modules = {entry_name: self._track_file(self.entry_path, None)} | dict(self._track_module(entry_name))
        pending = list(modules.items())
        for module_name, file in pending:
            package = module_name if file.path.stem == "__init__" else module_name.rpartition(".")[0]
            for name in list_imports(file.content):
                is_private = module_name.startswith(self.package) and not name.startswith(".")
                prefix = f"{self.package}." if is_private and self.is_local(name.partition(".")[0]) else ""
                if absolute_name := make_absolute(prefix + name, package):
                    added = {k: v for k, v in self._track_module(absolute_name) if k not in modules}
                    modules |= added
                    pending += added.items()
        return list(dict.fromkeys(modules.values()))

    def _track_module(self, name: str) -> Iterator[tuple[str, SourceFile]]:
        """Track the module `name` and its parent packages, unless they belong to an installed library."""
        top_name, *parts = name.split(".")
        if top_name in PACKAGES:
            self.library_imports.add(name)
            return
        is_private = top_name == self.package
        spec = self.find_spec(top_name, None) if is_private else find_global_spec(top_name)
        pending = [(top_name, spec, parts)] if is_private or get_source_root(spec) else []
        for module_name, spec, parts in pending:
            if spec and spec.origin:
                path = Path(spec.origin)
                relative_path = _get_relative_path(module_name, path) if is_private else None
                yield module_name, self._track_file(path, relative_path)
            if spec and parts and (directories := list(spec.submodule_search_locations or ())):
                children = parts[:1]
                if children == ["*"]:
                    children = [x.name for x in pkgutil.iter_modules(directories[:1]) if not x.ispkg]
                pending += [
                    (f"{module_name}.{child}", PathFinder.find_spec(child, directories), parts[1:])
                    for child in children
                ]

    def _track_file(self, path: Path, relative_path: str | None) -> SourceFile:
        """Read `path` once, so that the same bytes are trusted, hashed, executed and copied."""
        if path not in self.files:
            content = path.read_bytes()
            self.files[path] = SourceFile(path, content, hash_source(content))
        file = self.files[path]
        if path == self.entry_path or (relative_path and relative_path not in self.copied_files):
            if self.is_trusted:
                trust_digests([file.digest])
            check_trusted(path, file.digest)
        if relative_path:
            self.copied_files[relative_path] = file
        return file


def _get_relative_path(private_name: str, path: Path) -> str | None:
    """Return where a run directory keeps the module `private_name`. The entry's path is chosen later."""
    parts = private_name.split(".")[1:]
    if parts == [ENTRY_MODULE]:
        return None
    return "/".join([*(parts if path.name.startswith("__init__.") else parts[:-1]), path.name])


class _TrackedSourceLoader(SourceFileLoader):
    """Executes the bytes that were hashed. Cached bytecode could be stale, or come from someone else."""

    def __init__(self, name: str, file: SourceFile, module_builtins: dict[str, Any]) -> None:
        super().__init__(name, str(file.path))
        self.content, self.module_builtins = file.content, module_builtins

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.module_builtins
        exec(compile(self.content, self.path, "exec", dont_inherit=True), vars(module))
