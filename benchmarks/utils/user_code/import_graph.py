"""The imports of a Python file, found without executing it."""

import ast
from collections.abc import Iterator
from importlib.util import resolve_name

IMPORT_FUNCTIONS = ("import_module", "__import__")
UNEXECUTED_CONDITIONS = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


def list_imports(source: bytes) -> Iterator[str]:
    """Yield the module names that `source` may import, at any depth, in order of appearance.

    Relative names keep their leading dots. `from a import b` yields `a` and `a.b`, since `b` may be a
    module. A name that ends in `*` stands for every module of a package: it is yielded for star imports,
    and for an `import_module` call whose argument is computed.
    """
    try:
        pending: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError):  # an extension module, or an error that importing it will report
        return
    while pending:
        node = pending.pop()
        if isinstance(node, ast.If) and ast.unparse(node.test) in UNEXECUTED_CONDITIONS:
            pending += reversed(node.orelse)
            continue
        pending += reversed(list(ast.iter_child_nodes(node)))
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (node.module or "")
            yield base
            yield from (base + "." * bool(node.module) + alias.name for alias in node.names)
        elif isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith(IMPORT_FUNCTIONS):
            yield _get_name_pattern(node.args[0])


def _get_name_pattern(argument: ast.expr) -> str:
    match argument:
        case ast.Constant(str(name)):
            return name
        case ast.JoinedStr([ast.Constant(str(prefix)), *_]) | ast.BinOp(ast.Constant(str(prefix))):
            if "." in prefix:
                return f"{prefix.rpartition('.')[0]}.*"
    return ".*"


def make_absolute(name: str, package: str) -> str | None:
    """Resolve `name` as imported from `package`. Return None if it leads above the top-level package."""
    try:
        return resolve_name(name, package)
    except ImportError:
        return None
