"""Finding the images and videos of `densebench predict`, and giving each a unique output name."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from benchmarks.runs.directory import RunDirectory
from datamodules.contract import InputError, format_list
from datamodules.custom.naming import normalize_path
from datamodules.io.files import IMAGE_SUFFIXES, walk_files

from .video_reader import VIDEO_SUFFIXES, is_video_file


@dataclass(frozen=True)
class InputSource:
    """An image, a video file or, for a video model, a directory of frames."""

    path: Path
    name: str
    """The output name: the path relative to the inputs' common directory, without the suffix."""

    @property
    def is_video(self) -> bool:
        """Whether `path` has several frames."""
        return is_video_file(self.path) or self.path.is_dir()


def find_sources(inputs: Sequence[Path], output_directory: Path, as_videos: bool) -> list[InputSource]:
    """Expand the files and directories in `inputs`. With `as_videos`, a directory of images is one source."""
    roots = [Path(os.path.normpath(path.absolute())) for path in inputs]
    paths: dict[Path, Path] = {}  # by absolute path, the path as the user specified it
    for argument, root in zip(inputs, roots, strict=True):
        for file in _list_input_files(argument, root, output_directory):
            is_frame = as_videos and not is_video_file(file)
            if is_frame and file == root:
                raise InputError(f"{argument}: this model takes a video file or a directory of frames.")
            source_path = file.parent if is_frame else file
            paths[source_path] = argument / source_path.relative_to(root)
    common_root = Path(os.path.commonpath([root.parent if root in paths else root for root in roots]))
    names = {path: absolute.relative_to(common_root) for absolute, path in paths.items()}
    sources = [
        InputSource(path, (name if path.is_dir() else name.with_suffix("")).as_posix())
        for path, name in names.items()
    ]
    collisions = _find_name_collisions(sources)
    sources = [replace(x, name=names[x.path].as_posix()) if x.path in collisions else x for x in sources]
    if collisions := _find_name_collisions(sources):
        raise InputError(f"{format_list(sorted(collisions))} would have the same output path. Rename one.")
    return sources


def _list_input_files(argument: Path, root: Path, output_directory: Path) -> list[Path]:
    """List the files at `root`, the absolute form of `argument`, except in a nested `output_directory`."""
    if not root.exists():
        raise InputError(f"{argument}: no such file or directory.")
    if RunDirectory(root).record_path.is_file():
        raise InputError(f"{argument}: is a run directory. Specify one run, followed by the inputs.")
    files = list(walk_files(root, IMAGE_SUFFIXES | VIDEO_SUFFIXES)) if root.is_dir() else [root]
    if root.resolve() in output_directory.resolve().parents:
        excluded = root / output_directory.resolve().relative_to(root.resolve())
        files = [file for file in files if not file.is_relative_to(excluded)]
    if not files:
        raise InputError(f"{argument}: contains no image or video.")
    return files


def _find_name_collisions(sources: list[InputSource]) -> set[Path]:
    """Compare names as a case-insensitive file system does. A video's output is a directory."""
    names = {source.path: normalize_path(source.name) for source in sources}
    counts = Counter(names.values())
    directories = {str(PurePosixPath(name).parent) for name in counts}
    return {
        path
        for path, name in names.items()
        if counts[name] > 1 or (name in directories and is_video_file(path))
    }
