"""Pairing the inputs of `densebench predict` with their depth maps and initial masks, by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from datamodules.contract import InputError, format_list
from datamodules.custom.naming import get_pairing_key, normalize_path
from datamodules.io.files import MAP_SUFFIXES, walk_files
from datamodules.io.object_masks import index_frames

from .inputs import InputSource


def find_depth_maps(sources: Sequence[InputSource], depth: Path) -> list[Path]:
    """Return the depth map of each of `sources`. `depth` is a directory, or a file for a single source."""
    if videos := [source.path for source in sources if source.is_video]:
        raise InputError(f"{format_list(videos)}: a video file has no depth. Pass its frames as images.")
    if depth.is_file() and len(sources) == 1:
        return [depth]
    return _pair_by_name(sources, _list_candidates(depth, sources), depth, "depth map")


def find_initial_masks(videos: Sequence[InputSource], mask: Path) -> list[dict[int, Path]]:
    """Return each video's masks by frame index: `mask/VIDEO/FRAME.png`, or `mask/VIDEO.png` for frame 0."""
    if mask.is_file() and len(videos) == 1:
        return [{0: mask}]
    files = _list_candidates(mask, videos)
    directories = {path.parent: name.rpartition("/")[0] for path, name in files.items() if "/" in name}
    top_level_files = {path: name for path, name in files.items() if "/" not in name}
    is_flat = len(videos) == 1 and files and not directories
    if is_flat and get_pairing_key(videos[0].name) not in map(get_pairing_key, files.values()):
        return [_index_masks(videos[0], mask)]  # the files are named by frame
    matches = _pair_by_name(videos, directories | top_level_files, mask, "mask or directory of masks")
    pairs = zip(videos, matches, strict=True)
    return [_index_masks(video, path) if path.is_dir() else {0: path} for video, path in pairs]


def _list_candidates(directory: Path, sources: Sequence[InputSource]) -> dict[Path, str]:
    """Return the maps in `directory` that are not inputs, each with its relative name."""
    if not directory.is_dir():
        hint = " A single file applies to a single input." if directory.exists() else ""
        raise InputError(f"{directory}: no such directory.{hint}")
    inputs = {source.path.resolve() for source in sources}
    files = (path for path in walk_files(directory, MAP_SUFFIXES) if path.resolve() not in inputs)
    return {path: path.relative_to(directory).with_suffix("").as_posix() for path in files}


def _pair_by_name(
    sources: Sequence[InputSource], candidates: dict[Path, str], directory: Path, kind: str
) -> list[Path]:
    """Either name may lack words such as `depth`, and the leading directories of the other."""
    index: dict[tuple[int, str], list[Path]] = defaultdict(list)
    for path, name in candidates.items():
        for key in _list_keys(name):
            index[key].append(path)
    paired = []
    for source in sources:
        keys = _list_keys(source.name.removesuffix(source.path.suffix))
        similar = next((index[key] for key in keys if key in index), [])
        parents = {path: _normalize_parents(candidates[path]) for path in similar}
        expected = _normalize_parents(source.name)
        matches = [path for path, x in parents.items() if x.endswith(expected) or expected.endswith(x)]
        if len(matches) != 1:
            actual = f"several: {format_list(matches)}" if matches else "none"
            raise InputError(f"{source.path} needs one {kind} of its name, and {directory} has {actual}.")
        paired += matches
    if duplicates := [path for path, count in Counter(paired).items() if count > 1]:
        raise InputError(f"{duplicates[0]} matches several inputs. Give {directory} the inputs' layout.")
    return paired


def _list_keys(name: str) -> list[tuple[int, str]]:
    """Return the lookup keys of `name`, from the strictest to the loosest."""
    stem = name.rpartition("/")[2]
    stem_key = get_pairing_key(stem)
    keys = [normalize_path(name), f"{_normalize_parents(name)}{stem_key}", normalize_path(stem), stem_key]
    return list(enumerate(keys))


def _normalize_parents(name: str) -> str:
    """Return the directories of `name`, without those that only name a modality, such as `rgb`."""
    parts = [part for part in name.split("/")[:-1] if get_pairing_key(part) != get_pairing_key("")]
    return "".join(f"/{normalize_path(part)}" for part in parts)


def _index_masks(video: InputSource, directory: Path) -> dict[int, Path]:
    """Return the masks in `directory` by frame index. The frames of a video file are named by their index."""
    masks = index_frames(directory)
    if video.path.is_dir():
        indices = {frame: index for index, frame in enumerate(index_frames(video.path))}
    else:
        indices = {frame: int(frame) for frame in masks if re.fullmatch(r"\d{1,9}", frame)}
    if unmatched := [path for frame, path in masks.items() if frame not in indices]:
        raise InputError(
            f"{format_list(unmatched)}: {video.path} has no frame of that name. Video files start at 00000."
        )
    return {indices[frame]: path for frame, path in masks.items()}
