"""Assigns images or videos to splits: by list files, by directories, or by a hash of the name."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from hashlib import sha256
from pathlib import Path

from datamodules.contract import InputError, format_list
from datamodules.errors import ErrorCollector
from datamodules.io.files import report_missing_listed_files
from datamodules.io.text import read_text

from . import naming
from .layout import DatasetLayout
from .naming import FileEntry, PathIndex, normalize_path

HASH_BUCKETS = ("train",) * 7 + ("val",) + ("test",) * 2


class SplitAssignment:
    """`members` has the `entries` of each split. It omits unlisted ones, and held-out splits none of whose
    entries is `labeled`. `notes` describes the assignment, for the plan."""

    def __init__(
        self,
        layout: DatasetLayout,
        entries: list[FileEntry],
        labeled: Collection[FileEntry],
        errors: ErrorCollector,
    ) -> None:
        self._layout = layout
        self._errors = errors
        self._item_kind = "video" if layout.has_videos else "image"
        self.notes: list[str] = []
        lists = self._find_lists()
        splits = self._assign_splits(entries, lists)
        if unlisted := [entry.path for entry in entries if entry not in splits]:
            self.notes.append(f"Excluded, as no split list names them: {format_list(unlisted, 2)}.")
        if unclassified := [entry.path for entry in layout.entries[None]]:
            self.notes.append(f"Excluded, as their role is unknown: {format_list(unclassified, 2)}.")
        for unlabeled in set(splits.values()) - {"train", *map(splits.get, labeled)}:
            self.notes.append(f"The {unlabeled} split has no ground truth, and is excluded.")
            splits = {entry: split for entry, split in splits.items() if split != unlabeled}
        method = "list files" if lists else "directory"
        split_names = set(splits.values())
        if len(split_names) == 1 and ("train" in split_names or not lists):
            splits = {entry: assign_split_by_hash(entry) for entry in splits}
            method = "a hash of each name"
        self.members = {
            split: [entry for entry in splits if splits[entry] == split]
            for split in naming.SPLIT_PATTERNS
            if split in splits.values()
        }
        counts = ", ".join(f"{split} {len(members):,}" for split, members in self.members.items())
        self.notes.insert(0, f"{len(splits):,} {self._item_kind}s, split by {method}: {counts or 'none'}.")
        if "train" not in self.members or len(self.members) < 2:
            errors.report_error(
                f"{layout.root}: has {self.notes[0]} That leaves no training split or no evaluation split. "
                f"Add {self._item_kind}s, or list them in train.txt and test.txt.",
                "empty-split",
            )

    def _find_lists(self) -> dict[str, Path]:
        root = self._layout.root
        config = self._layout.config
        paths = [path for path in self._layout.split_lists if naming.is_split_name(path.stem)]
        if config.lists is not None:
            directory = normalize_path(str(root / config.lists))
            paths = [path for path in paths if normalize_path(str(path.parent)) == directory]
            if not paths:
                raise InputError(f"{config.path}: lists={config.lists!r}, but that has no train.txt.")
        voc_paths = [path for path in paths if path.parent.name == "Segmentation"]  # not its other tasks
        lists: dict[str, Path] = {}
        for path in voc_paths or paths:
            first = lists.setdefault(str(naming.infer_split(path.stem)), path)
            if first is not path:
                directory = naming.quote_yaml_string(path.parent.relative_to(root).as_posix())
                draft = config.format_draft([f"lists: {directory}"])
                remedy = "Keep one." if first.parent == path.parent else draft
                raise InputError(f"Both {first} and {path} list the same split. {remedy}")
        return lists

    def _assign_splits(self, entries: list[FileEntry], lists: dict[str, Path]) -> dict[FileEntry, str]:
        """An unlisted entry takes its directory's split, by default `train`, unless that split has a list."""
        index = PathIndex(self._layout.root, entries if lists else [])
        splits: dict[FileEntry, str] = {}
        for split, list_path in lists.items():
            for entry in self._read_list(list_path, index, split):
                if splits.setdefault(entry, split) != split:
                    message = f"{entry.path} is in both {lists[splits[entry]]} and {list_path}. Keep one."
                    self._errors.report_error(message, "overlapping-splits")
        for entry in entries:
            if (split := entry.split or "train") not in lists:
                splits.setdefault(entry, split)
        return {entry: splits[entry] for entry in entries if entry in splits}

    def _read_list(self, path: Path, index: PathIndex, split: str) -> Iterator[FileEntry]:
        lines = [line.strip() for line in read_text(path).splitlines()]
        rows = [(line, self._match_line(line, index, split)) for line in lines if line.strip(",;")]
        rows = [(line, matches) for line, matches in rows if matches or not line.startswith("#")]
        if rows and path.suffix.lower() == ".csv":
            first_line, first_matches = rows[0]
            if not first_matches and not re.search(r"[.\d]", first_line):
                del rows[0]  # the header
        if not rows:
            self._errors.report_error(f"{path}: lists no names. Fill it in, or remove it.", "empty-list")
        for line, matches in rows:
            if len(matches) > 1:
                paths = format_list(entry.path for entry in matches)
                message = f"{path}: '{line}' matches {paths}. Add its directory."
                self._errors.report_error(message, "ambiguous-list-entry")
            yield from matches[:1]
        missing = (line for line, matches in rows if not matches)
        report_missing_listed_files(path, self._item_kind, missing, self._errors)

    def _match_line(self, line: str, index: PathIndex, split: str) -> list[FileEntry]:
        """A name may contain spaces, and may be followed by the mask's. DAVIS 2016 lists frames."""
        first_column = re.split(r"[,;\t]", line)[0]
        quoted_or_with_extension = re.findall(r"^[\"'].+?[\"']|^.+?\.\w+(?= )", line)
        candidates = (line, first_column, *quoted_or_with_extension, line.split()[0])
        names = [name.strip().strip("\"'").replace("\\", "/") for name in candidates]
        if self._layout.has_videos:
            names += [name.rpartition("/")[0] for name in names]
        return next(filter(None, (index.find_entries(name, split) for name in names)), [])


def assign_split_by_hash(entry: FileEntry) -> str:
    """Return a split from the file name alone. Roboflow's augmented copies share the part before `.rf.`."""
    name = entry.name.rpartition("/")[2].partition(".rf.")[0]
    if naming.get_pairing_key(name) == naming.get_pairing_key(""):  # a generic name, as in case1/image.png
        name = unicodedata.normalize("NFC", f"{entry.path.parent.name}/{name}")
    digest = sha256(name.encode(errors="surrogateescape")).digest()
    return HASH_BUCKETS[int.from_bytes(digest) % len(HASH_BUCKETS)]
