"""The `densebench` command. A subcommand's module is imported when it runs, so `--help` needs no torch."""

import importlib.util
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import PACKAGES
from benchmarks.utils.cpu import hide_gpus

from .parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv` (default: `sys.argv`), and return its exit status."""
    arguments = vars(build_parser().parse_args(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that cannot be encoded must not abort the output
        sys.stdout.reconfigure(errors="backslashreplace")
    for package in PACKAGES:
        spec = importlib.util.find_spec(package)
        if spec and spec.origin and Path(spec.origin).parents[1] != Path(__file__).parents[2]:
            return _print_error(
                f"{spec.origin} shadows the package '{package}'. Remove it from PYTHONPATH.", 2
            )
    if arguments.get("use_cpu"):
        hide_gpus()
    if arguments.get("launcher") == "local" and not arguments["dry_run"]:
        importlib.import_module("benchmarks.launchers.server").start_fork_server()
    from benchmarks.utils.errors import USER_ERRORS, format_error

    try:
        return int(importlib.import_module(f"{__name__}.{arguments.pop('module')}").main(**arguments))
    except USER_ERRORS as error:
        return _print_error(format_error(error), 2)
    except KeyboardInterrupt:
        return _print_error("interrupted.", 130)


def _print_error(message: str, exit_status: int) -> int:
    print(f"densebench: {message}", file=sys.stderr)
    return exit_status
