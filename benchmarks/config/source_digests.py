"""Detects local edits of densebench's released source. `make source-digests` rewrites the manifest."""

import importlib
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks import PACKAGES
from benchmarks.utils.file_cache import compute_cached
from benchmarks.utils.hashing import hash_source
from benchmarks.utils.user_code.import_graph import list_imports, make_absolute

SOURCE_ROOT = Path(__file__).parents[2]
MANIFEST_PATH = Path(__file__).with_suffix(".json")
"""The digest of each released file, or null for one that cannot change a result."""
EVALUATION_FILES = (
    *(f"benchmarks/engine/{name}.py" for name in ("evaluate", "batch_size")),
    *("benchmarks/inference/optimize.py", "benchmarks/callbacks/submission.py"),
    *(f"lightning_modules/metrics/{name}.py" for name in ("iou", "jf", "jf_frame", "per_image")),
    *(f"lightning_modules/metrics/{name}.py" for name in ("bootstrap", "ratios", "batch_statistics")),
    "lightning_modules/ops/conv_bn_fusion.py",
)
"""These can change a metric, but not the weights."""
ENGINE_FILES = (
    *(f"benchmarks/engine/{name}.py" for name in ("worker", "fit", "trainer", "checkpoint_io")),
    *(f"benchmarks/callbacks/{name}.py" for name in ("checkpoint", "seeding", "feature_cache")),
    *(f"benchmarks/callbacks/{name}.py" for name in ("fast_step", "cuda_graph", "host_state")),
    *(f"benchmarks/runs/{name}.py" for name in ("recipe", "checkpoints")),
    *("benchmarks/config/user_datasets.py", "benchmarks/utils/hardware.py"),
    *(file for file in EVALUATION_FILES if file.startswith("benchmarks/")),
)
"""The only files of `benchmarks` that can change a result."""
INERT_FILES = (
    "datamodules/datasets/registry.py",
    "datamodules/download/urls.py",
    "lightning_modules/tasks/colors.py",
    "lightning_modules/metrics/spec.py",
)


def compute_manifest() -> dict[str, str | None]:
    """Return the manifest of the source as it is on disk."""
    digests = _hash_source_files()
    is_inert = {
        n: n in INERT_FILES or (n.startswith("benchmarks/") and n not in ENGINE_FILES) for n in digests
    }
    return {name: None if is_inert[name] else value for name, value in digests.items()}


def _hash_source_files() -> dict[str, str]:
    paths = sorted(path for package in PACKAGES for path in (SOURCE_ROOT / package).rglob("[!.]*.py"))
    digests = compute_cached("syntax-tree", lambda path: hash_source(path.read_bytes())[:16], paths)
    return {path.relative_to(SOURCE_ROOT).as_posix(): digests[path] for path in paths}


@cache
def read_manifest() -> dict[str, str | None]:
    """Return the released digests by file."""
    return json.loads(MANIFEST_PATH.read_bytes())


@cache
def find_local_edits() -> dict[str, str]:
    """Return the digest of each edited or added file, as of the first call in this process."""
    digests, manifest = _hash_source_files(), read_manifest()
    return {name: value for name, value in digests.items() if manifest.get(name, "") not in (value, None)}


@cache
def select_local_edits(module_names: frozenset[str], include_evaluation: bool) -> dict[str, str]:
    """Return the local edits in the files that the engine or `module_names` import, at any depth."""
    if not (edits := find_local_edits()):
        return {}
    pending = [*ENGINE_FILES, *(file for name in module_names for file in _resolve_module(name))]
    reached: set[str] = set()
    for file in pending:
        is_excluded = file in EVALUATION_FILES and not include_evaluation
        if not (file in reached or is_excluded or read_manifest().get(file, "") is None):
            reached.add(file)
            pending += _list_imported_files(file)
    return {file: value for file, value in edits.items() if file in reached}


@cache
def _list_imported_files(file: str) -> list[str]:
    package = file.rpartition("/")[0].replace("/", ".")
    names = (make_absolute(name, package) for name in list_imports((SOURCE_ROOT / file).read_bytes()))
    return [imported for name in names if name for imported in _resolve_module(name)]


def _resolve_module(name: str) -> Iterator[str]:
    """Yield the files that importing `name` executes. `name` may also be a package's lazy export."""
    parts = name.split(".")
    if parts[0] not in PACKAGES:
        return
    for length in range(1, len(parts) + 1):
        stem = "/".join(parts[:length])
        files = [file for file in (f"{stem}.py", f"{stem}/__init__.py") if (SOURCE_ROOT / file).is_file()]
        yield from files
        if length == 2 and not files and parts[0] != "benchmarks":
            export = getattr(importlib.import_module(parts[0]), parts[1], None)
            yield from _resolve_module(getattr(export, "__module__", ""))


if __name__ == "__main__":
    MANIFEST_PATH.write_text(json.dumps(compute_manifest(), indent=2) + "\n")
