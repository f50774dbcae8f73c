"""Classifies the files of a directory as images, masks, depth maps, split lists and COCO files."""

from __future__ import annotations

import os
import re
import textwrap
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from datamodules.contract import InputError, format_list
from datamodules.io.files import MAP_SUFFIXES, format_directory_tree, walk_files

from . import naming
from .naming import ROLE_PATTERNS, FileEntry, infer_role, infer_split, is_split_name

if TYPE_CHECKING:
    from .config import DatasetConfig

EXPECTED_LAYOUTS = """\
  images/NAME.jpg with masks/NAME.png, depth/NAME.png or both, or
  images/NAME.jpg with a COCO JSON file, or
  JPEGImages/VIDEO/FRAME.jpg with Annotations/VIDEO/FRAME.png"""
SPLIT_LIST_SUFFIXES = {".txt", ".lst", ".list", ".csv"}
PREDICTIONS_FILE_NAME = "predictions.json"
VALIDATION_REPORT_FILE_NAME = "faults.txt"
OUTPUT_MARKER_FILES = ("run.json", PREDICTIONS_FILE_NAME, VALIDATION_REPORT_FILE_NAME)
"""A directory with one of these files was written by densebench, and contains no data."""
NON_CLASS_DIRECTORY = re.compile(r"Segmentation(Object\w*|Class(Npy|Visualization))")
"""The directories that VOC and labelme keep beside `SegmentationClass`."""
TARGET_ROLES = {"masks": "mask", "depth": "depth map"}
PathParts = tuple[str, ...]


class DatasetLayout:
    """The files under `root`. `entries` lists the images by role; those under None have no known role."""

    def __init__(self, root: Path, config: DatasetConfig) -> None:
        self.root = root
        self.config = config
        self._configured_names = {role: name for role in ROLE_PATTERNS if (name := getattr(config, role))}
        files = _list_data_files(root)
        self.split_lists = [path for path in files if path.suffix.lower() in SPLIT_LIST_SUFFIXES]
        parts_by_path = {p: _get_relative_parts(root, p) for p in files if p.suffix.lower() in MAP_SUFFIXES}
        directories = {parts[:-1] for parts in parts_by_path.values()}
        self.has_videos = _has_video_layout(directories) if config.videos is None else config.videos

        self.entries: dict[str | None, list[FileEntry]] = {role: [] for role in (*ROLE_PATTERNS, None)}
        classified = self._classify_directories(directories)
        for path, parts in parts_by_path.items():
            if parts[:-1] in classified:
                role, template = classified[parts[:-1]]
                stem = parts[-1].rpartition(".")[0]
                self.entries[role].append(replace(template, path=path, name=template.name + stem))
        self.coco_files = [] if self.entries["masks"] else self._find_coco_files(files)
        if not self._has_targets():
            self._classify_by_file_name()
        if self.coco_files or not self.entries["images"]:
            self.entries["images"] += self.entries[None]
            self.entries[None] = []
        self.images = self.entries["images"]
        self._check_complete()
        for role in TARGET_ROLES if self.coco_files else ROLE_PATTERNS:
            self._check_unambiguous(role)

    def _has_targets(self) -> bool:
        return bool(self.coco_files or self.entries["masks"] or self.entries["depth"])

    def _get_role(self, directory_name: str) -> str | None:
        for role, name in self._configured_names.items():
            words = naming.remove_split_words(name.rpartition("/")[2])
            if directory_name == name or (words and words == naming.remove_split_words(directory_name)):
                return role
        inferred = infer_role(directory_name)
        return None if inferred in self._configured_names else inferred

    def _classify_directories(
        self, directories: set[PathParts]
    ) -> dict[PathParts, tuple[str | None, FileEntry]]:
        """Return each directory's role, and an entry with its split and the prefix of its files' names.

        The role comes from the first level whose siblings have several roles, or else from the deepest level
        that has one. So `segmentation/images` has images, and `masks/raw` masks. A video's name is ignored.
        """
        child_roles: dict[PathParts, set[str | None]] = {}
        for parts in directories:
            for level, part in enumerate(parts):
                child_roles.setdefault(parts[:level], set()).add(self._get_role(part))
        shared_level_count = len(os.path.commonprefix(list(directories)))  # noqa: RUF071, as these are tuples
        classified = {}
        for parts in directories:
            if any(map(NON_CLASS_DIRECTORY.fullmatch, parts)):
                continue
            names = parts[:-1] if self.has_videos else parts
            role_levels = [level for level, name in enumerate(names) if self._get_role(name)]
            branch_levels = [level for level in role_levels if len(child_roles[parts[:level]] - {None}) > 1]
            role_level = min(branch_levels, default=max(role_levels, default=len(names)))
            role_marker = names[role_level] if role_levels else ""
            split = None
            prefix = ""
            for level, name in enumerate(names):
                if infer_split(name) and (level <= role_level or is_split_name(name)):
                    split = infer_split(name)
                elif level >= shared_level_count and level != role_level:
                    prefix += f"{name}/"
            if self.has_videos and parts:
                prefix = f"{parts[-1]}/"
            role = self._get_role(role_marker) if role_levels else None
            classified[parts] = role, FileEntry(self.root, prefix, split, role_marker)
        return classified

    def _find_coco_files(self, files: list[Path]) -> list[Path]:
        name_part = naming.normalize_path(self._configured_names.get("masks", "").rpartition("/")[2])
        json_files = (path for path in files if path.suffix.lower() == ".json")
        return [p for p in json_files if name_part in naming.normalize_path(p.name) and _is_coco_file(p)]

    def _classify_by_file_name(self) -> None:
        """Handle `a.jpg` in the same directory as `a_mask.png`, `depth_a.png` or `a_L.png`."""
        entries = self.entries["images"] + self.entries[None]
        self.entries["images"] = []
        self.entries[None] = []
        names = {entry.name for entry in entries}
        for entry in entries:
            words = naming.split_words(entry.path.stem) or ("",)
            role = infer_role(words[-1]) or infer_role(words[0])
            suffix = naming.get_name_suffix(entry.name)
            name = entry.name.removesuffix(suffix)
            if role != "depth" and suffix and name in names:
                role = "masks" if self._configured_names.get("masks", suffix) == suffix else None
                self.entries[role].append(replace(entry, name=name, role_marker=suffix))
            else:
                role = role if role in TARGET_ROLES else "images"
                self.entries[role].append(replace(entry, role_marker=""))

    def _check_complete(self) -> None:
        for role, name in self._configured_names.items():
            if not (self.entries[role] or (role == "masks" and self.coco_files)):
                raise InputError(f"{self.config.path}: {role}={name!r}, but no such directory has images.")
        if not (self.images and self._has_targets()):
            actual = textwrap.indent(format_directory_tree([self.root]), "  ")
            raise InputError(
                f"{self.root}: found no images with ground truth.\nExpected:\n{EXPECTED_LAYOUTS}\n"
                f"Found:\n{actual}\nExport polygons as COCO JSON. If your directories have other names, set "
                f"them. {self.config.format_draft(['images: DIRECTORY', 'masks: DIRECTORY'])}"
            )

    def _check_unambiguous(self, role: str) -> None:
        if len({entry.role_marker for entry in self.entries[role]}) < 2:
            return
        markers_by_key: dict[tuple[str | None, str], dict[str, None]] = {}
        for entry in self.entries[role]:
            key = entry.split, naming.get_pairing_key(entry.name)
            markers_by_key.setdefault(key, {})[entry.role_marker] = None
        candidates = max((list(markers) for markers in markers_by_key.values()), key=len)
        if len(candidates) > 1:
            draft = self.config.format_draft([f"{role}: {naming.quote_yaml_string(candidates[0])}"])
            raise InputError(f"{self.root}: the {role} could be any of {format_list(candidates)}. {draft}")


def _get_relative_parts(root: Path, path: Path) -> PathParts:
    return tuple(unicodedata.normalize("NFC", part) for part in path.parts[len(root.parts) :])


def _list_data_files(root: Path) -> list[Path]:
    files = list(walk_files(root, {*MAP_SUFFIXES, *SPLIT_LIST_SUFFIXES, ".json"}))
    markers = (path for path in files if path.name in OUTPUT_MARKER_FILES and path.parent != root)
    output_prefixes = tuple(f"{path.parent}{os.sep}" for path in markers)
    return [path for path in files if not str(path).startswith(output_prefixes)]


def _has_video_layout(directories: Iterable[PathParts]) -> bool:
    """Return whether `JPEGImages` and `Annotations` share a subdirectory name other than a split's."""
    lowercase = [tuple(map(str.lower, parts)) for parts in directories]
    with_frames = {parts[-1] for parts in lowercase if "jpegimages" in parts[:-1]}
    with_masks = {parts[-1] for parts in lowercase if "annotations" in parts[:-1]}
    return not all(map(is_split_name, with_frames & with_masks))


def _is_coco_file(path: Path) -> bool:
    """Search only the first and last MiB, as the file may be large. Removing zero bytes handles UTF-16."""
    with path.open("rb") as file:
        head = file.read(1 << 20)
        file.seek(max(0, path.stat().st_size - (1 << 20)))
        content = (head + file.read()).replace(b"\0", b"")
    return b'"categories"' in content or b'"category_id"' in content
