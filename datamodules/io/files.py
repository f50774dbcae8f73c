"""Finding a dataset's directories and files, and pairing files by name."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from datamodules.contract import format_list
from datamodules.errors import FAIL_FAST, DataError, ErrorCollector

from .text import read_text

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".avif"}
IMAGE_SUFFIXES |= {".heic", ".heif", ".ppm", ".pgm", ".pbm"}
MAP_SUFFIXES = {".npy", *IMAGE_SUFFIXES}
SYSTEM_FILE_NAMES = {"__MACOSX", "Thumbs.db", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
MISSING_PATH = Path("<absent>")
"""The placeholder for a missing file that an ErrorCollector has recorded."""


def _is_system_file(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FILE_NAMES


def list_children(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, without system files; none if it is not a directory."""
    paths = directory.iterdir() if directory.is_dir() else ()
    return sorted(path for path in paths if not _is_system_file(path.name))


def _list_subdirectories(directory: Path) -> list[Path]:
    with os.scandir(directory) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir() and not _is_system_file(entry.name))


def walk_files(directory: Path, suffixes: Iterable[str] = IMAGE_SUFFIXES) -> Iterator[Path]:
    """Yield the files under `directory` with one of `suffixes`. Follows symlinks and skips system files."""
    suffixes = tuple(suffixes)
    visited = set()
    for parent_name, subdirectories, names in os.walk(directory, followlinks=True):
        parent = Path(parent_name)
        visited.add(parent.resolve())
        unvisited = (name for name in subdirectories if (parent / name).resolve() not in visited)
        subdirectories[:] = sorted(name for name in unvisited if not _is_system_file(name))
        for name in sorted(names):
            if name.lower().endswith(suffixes) and not _is_system_file(name):
                yield parent / name


def find_roots(data_directory: Path, names: Iterable[str]) -> list[Path]:
    """Return `data_directory` or its subdirectories that match `names`, ignoring case and punctuation."""

    def normalize_name(name: str) -> str:
        return re.sub(r"[^a-z0-9]", "", name.lower())

    expected = {normalize_name(name) for name in names}
    if normalize_name(data_directory.resolve().name) in expected and data_directory.is_dir():
        return [data_directory]
    children = list_children(data_directory)
    return [path for path in children if normalize_name(path.name) in expected and path.is_dir()]


def find_directory(roots: Sequence[Path], name: str, subdirectory: str = "") -> Path | None:
    """Return the shallowest directory `name` that has `subdirectory`, up to three levels below `roots`."""
    return _find_shallowest(
        roots, lambda path: path.name == name and (path / subdirectory).is_dir(), 3, f"are named '{name}'"
    )


def find_directory_containing(roots: Sequence[Path], *names: str) -> Path | None:
    """Return the shallowest directory that contains one of `names`, up to two levels below `roots`."""
    return _find_shallowest(
        roots, lambda path: any((path / name).exists() for name in names), 2, f"contain '{names[0]}'"
    )


def _find_shallowest(
    directories: Sequence[Path], is_match: Callable[[Path], bool], max_depth: int, description: str
) -> Path | None:
    """Search breadth-first. Several matches at one depth are an error that quotes `description`."""
    matches = list({path.resolve(): path for path in directories if is_match(path)}.values())
    if len(matches) > 1:
        raise DataError(f"Several directories {description}: {format_list(matches)}. Keep one.", "ambiguous")
    if matches or not max_depth:
        return next(iter(matches), None)
    children = [child for path in directories for child in _list_subdirectories(path)]
    return _find_shallowest(children, is_match, max_depth - 1, description)


def format_directory_tree(roots: Sequence[Path]) -> str:
    """Return the first entries of the top two levels of each of `roots`, for an error message."""
    lines = []
    for root in roots:
        lines.append(f"{root}/")
        for child in list_children(root)[:8]:
            contents = format_list((path.name for path in list_children(child)), 3)
            lines.append(f"  {child.name}/  ({contents})" if child.is_dir() else f"  {child.name}")
    return "\n".join(lines)


def index_by_name(
    paths: Iterable[Path], get_name: Callable[[Path], str], errors: ErrorCollector = FAIL_FAST
) -> dict[str, Path]:
    """Return `paths` keyed by the NFC form of `get_name(path)`. Duplicate names go to `errors`."""
    path_by_name: dict[str, Path] = {}
    for path in paths:
        name = unicodedata.normalize("NFC", get_name(path))
        if (first := path_by_name.setdefault(name, path)) is not path:
            errors.report_error(
                f"'{name}' occurs twice, as {first} and as {path}. Keep one.", "duplicate-name"
            )
    return path_by_name


def index_by_relative_path(
    directory: Path, suffixes: Iterable[str] = IMAGE_SUFFIXES, errors: ErrorCollector = FAIL_FAST
) -> dict[str, Path]:
    """Return the files of `walk_files`, keyed by their paths relative to `directory` without the suffix."""
    paths = walk_files(directory, suffixes)
    return index_by_name(paths, lambda path: path.relative_to(directory).with_suffix("").as_posix(), errors)


def pair_files(
    left: Mapping[str, Path],
    right: Mapping[str, Path],
    kinds: tuple[str, str] = ("image", "label"),
    errors: ErrorCollector = FAIL_FAST,
) -> list[tuple[str, Path, Path]]:
    """Return sorted (name, left file, right file). Unpaired files go to `errors`, described by `kinds`."""
    report_unpaired_files(kinds[1], (left[name] for name in sorted(left.keys() - right.keys())), errors)
    report_unpaired_files(kinds[0], (right[name] for name in sorted(right.keys() - left.keys())), errors)
    return [(name, left[name], right[name]) for name in sorted(left.keys() & right.keys())]


def report_unpaired_files(kind: str, files: Iterable[Path], errors: ErrorCollector = FAIL_FAST) -> None:
    """Report to `errors` that `files` have no matching file of `kind`, such as "label"."""
    remedy = "Add it under the same name, or remove the file."
    errors.report_errors(files, lambda file: f"No {kind} for {file}. {remedy}", "unpaired-file")


def look_up_listed_files(
    split_file: Path, names: Sequence[str], files: Mapping[str, Path], kind: str, errors: ErrorCollector
) -> list[Path]:
    """Return the entry of `files` for each of the `names` in `split_file`. Missing ones go to `errors`."""
    report_missing_listed_files(split_file, kind, (name for name in names if name not in files), errors)
    return [files.get(name, MISSING_PATH) for name in names]


def report_missing_listed_files(
    split_file: Path, kind: str, names: Iterable[str], errors: ErrorCollector = FAIL_FAST
) -> None:
    """Report to `errors` that `split_file` lists `names`, which have no file of `kind`."""
    prefix, remedy = f"{split_file}: there is no {kind} for", "Add it, or remove its entry."
    errors.report_errors(map(repr, names), lambda name: f"{prefix} {name}. {remedy}", "missing-listed-file")


def read_split_names(path: Path, errors: ErrorCollector, get_name: Callable[[str], str] = str) -> list[str]:
    """Return `get_name` of the first column of each line of `path`, with backslashes read as slashes."""
    lines = unicodedata.normalize("NFC", read_text(path)).replace("\\", "/").splitlines()
    counts = Counter(get_name(columns[0]) for columns in map(str.split, lines) if columns)
    if not counts:
        raise DataError(f"{path}: lists no names.", "empty-split-file")
    duplicates = (name for name, count in counts.items() if count > 1)
    errors.report_errors(
        duplicates, lambda name: f"{path}: lists {name} more than once. Keep one line.", "duplicate-entry"
    )
    return list(counts)
