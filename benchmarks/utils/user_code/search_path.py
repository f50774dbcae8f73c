"""Where a user's modules are looked up, and how they are distinguished from installed libraries."""

import sys
import sysconfig
from functools import cache
from importlib.machinery import ModuleSpec
from itertools import takewhile
from pathlib import Path

from .import_graph import list_imports

ENTRY_MODULE = "__entry__"
"""The module name of a file that is not imported as part of a package. No import can collide with it."""
PROJECT_MARKERS = (".git", "pyproject.toml", "setup.py")


def is_package(directory: Path) -> bool:
    """Return whether `directory` is an importable regular package."""
    return (directory / "__init__.py").is_file() and "." not in directory.name


def find_roots(entry_path: Path) -> tuple[list[str], str]:
    """Return the directories in which top-level modules are searched, and the entry's module name.

    They are the entry's ancestors, up to the outermost of: its top-level package's parent, the working
    directory, the project's root, and the parent of a directory that the entry imports by name. The entry
    is imported as part of its package only if it has relative imports.
    """
    ancestors = list(entry_path.parents)
    imports = list(list_imports(entry_path.read_bytes()))
    package_depth = len(list(takewhile(is_package, ancestors)))
    level = max((len(name) - len(name.lstrip(".")) for name in imports), default=0)
    depth = min(max(package_depth, level - 1), len(ancestors) - 1) if level else 0
    top_names = {name.partition(".")[0] for name in imports if "." in name} - {""}
    root_depths = [n for n, path in enumerate(ancestors) if any((path / x).exists() for x in PROJECT_MARKERS)]
    import_depths = [n + 1 for n, path in enumerate(ancestors) if path.name in top_names]
    cwd_depths = [n for n, path in enumerate(ancestors) if path == Path.cwd()]
    roots = ancestors[: 1 + max(package_depth, depth, *root_depths[:1], *import_depths[:1], *cwd_depths)]
    roots.sort(key=lambda root: (is_package(root), root != ancestors[depth]))
    return list(map(str, roots)), get_module_name(entry_path, ancestors[depth])


def get_module_name(entry_path: Path, root: Path) -> str:
    """Return the dotted name of `entry_path` under `root`, or ENTRY_MODULE if it is not in a package."""
    parts = entry_path.relative_to(root).with_suffix("").parts
    return ENTRY_MODULE if len(parts) == 1 or parts[0] == ENTRY_MODULE else ".".join(parts)


def find_global_spec(top_name: str) -> ModuleSpec | None:
    """Return the spec that Python finds for `top_name` without any project's roots."""
    finders = (finder for finder in sys.meta_path if not type(finder).__module__.startswith(__package__))
    return next(filter(None, (finder.find_spec(top_name, None) for finder in finders)), None)


@cache
def is_library_directory(directory: Path) -> bool:
    """Return whether `directory` is inside the standard library or a target of pip."""
    return (
        bool({"site-packages", "dist-packages"} & set(directory.parts))
        or directory.is_relative_to(sysconfig.get_path("stdlib"))
        or any(directory.glob("*.dist-info"))
    )


def get_source_root(spec: ModuleSpec | None) -> Path | None:
    """Return the directory that holds the top-level module of `spec`, unless that is an installed library."""
    if spec is None:
        return None
    locations = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
    root = next((Path(location).parent for location in locations), None)
    return root if root and not is_library_directory(root) else None
