"""Infers a file's role and split from the words in its path, and finds files by the paths in lists."""

import json
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from datamodules.io.files import MAP_SUFFIXES

ROLE_PATTERNS = {  # if a name matches several, the first wins
    "depth": r"depth(s|maps?)?",
    "masks": r"masks?|labels?|lab|lbl|ann|anno|annot|annotations?|gt|(ground)?truths?|segs?|segmentations?"
    r"|manual|targets?|trimaps?|semantic",
    "images": r"images?|imgs?|photos?|pictures?|rgb|colou?r|frames?|inputs?|raw|originals?|jpegimages",
}
SPLIT_PATTERNS = {"train": r"train(ing)?", "val": r"val|valid|validation", "test": r"test(ing)?"}
SPLIT_QUALIFIERS = re.compile(r"((list|split|set|data|dataset|files?|images?|ids?|names?|seg|20\d\d)( |$))*")
FILE_EXTENSIONS = {suffix[1:] for suffix in MAP_SUFFIXES}


@dataclass(frozen=True)
class FileEntry:
    """A file, or a video's directory."""

    path: Path
    name: str
    """The relative path without its extension, and without the directories that name its role or split."""
    split: str | None
    role_marker: str = ""
    """The directory name or the name suffix that determines its role."""


@lru_cache(maxsize=4096)
def split_words(name: str) -> tuple[str, ...]:
    """Return the lowercase words of `name`: `PedMasks_train2017` gives ped, masks, train and 2017."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower()
    spaced = re.sub(r"\b(train|val|test)(?=annot|im|mask|label|set)", r"\1 ", spaced)
    return tuple(re.findall(r"\d+|[^\W\d_]+", spaced))


@lru_cache(maxsize=4096)
def infer_role(name: str) -> str | None:
    """Return the first key of `ROLE_PATTERNS` that a word of `name` matches."""
    return next(iter(_match_words(name, ROLE_PATTERNS)), None)


@lru_cache(maxsize=4096)
def infer_split(name: str) -> str | None:
    """Return the split that `name` mentions, or None unless it mentions exactly one."""
    splits = _match_words(name, SPLIT_PATTERNS)
    return splits[0] if len(splits) == 1 else None


def remove_split_words(name: str) -> str:
    """Return the words of `name` that name no split, joined by spaces."""
    return " ".join(word for word in split_words(name) if not infer_split(word))


def is_split_name(name: str) -> bool:
    """Return whether `name` only names a split: `train2017` and `test_list` do, `train_station` does not."""
    return bool(infer_split(name) and SPLIT_QUALIFIERS.fullmatch(remove_split_words(name)))


def get_name_suffix(name: str) -> str:
    """Return the last word of `name` with its separator, such as `_L` or `_1stHO`, unless it is a number."""
    match = re.search(r"[_\-. ]\d*[^\W\d_][^_\-. /]*$", name)
    return match[0] if match else ""


def normalize_path(text: str) -> str:
    """Normalize the Unicode form, separators and case of `text`, as Windows and macOS compare paths."""
    return unicodedata.normalize("NFC", text).replace("\\", "/").casefold()


def get_pairing_key(name: str) -> str:
    """Return what an image's name shares with its target's: `21` of `21_training` and `mask_21.jpg`."""
    directory, _, stem = normalize_path(name).rpartition("/")
    words = (word for word in re.split(r"[_\-. ]+", stem) if not _is_generic_word(word.rstrip("0123456789")))
    return f"{directory}/{'_'.join(words)}"


def quote_yaml_string(name: str) -> str:
    """Return `name` as a YAML scalar, quoted if necessary."""
    return name if re.fullmatch(r"[^\W\d][\w /-]*\w", name) else json.dumps(name, ensure_ascii=False)


class PathIndex:
    """Finds `entries` by the paths in lists and COCO files, which may be from another machine, or partial."""

    def __init__(self, root: Path, entries: Iterable[FileEntry]) -> None:
        self._entries: dict[str, list[FileEntry]] = {}
        for entry in entries:
            path = normalize_path(entry.path.relative_to(root).as_posix())
            spellings = (path, path.rpartition(".")[0], normalize_path(entry.name))
            for tail in {tail for spelling in spellings for tail in _list_tails(spelling)}:
                self._entries.setdefault(tail, []).append(entry)

    def find_entries(self, path: str, split: str | None) -> list[FileEntry]:
        """Return the entries that share the longest tail with `path`, preferring those in `split`."""
        normalized = normalize_path(path)
        tails = _list_tails(normalized) + _list_tails(normalize_path(unquote(path)))
        tails += [tail.rpartition(".")[0] for tail in tails if PurePosixPath(tail).suffix in MAP_SUFFIXES]
        matches = next((self._entries[tail] for tail in tails if tail in self._entries), [])
        matches = [entry for entry in matches if normalize_path(entry.name) == normalized] or matches
        return [entry for entry in matches if entry.split == split] or matches


def _match_words(name: str, patterns: dict[str, str]) -> list[str]:
    words = split_words(name)
    return [key for key, pattern in patterns.items() if any(re.fullmatch(pattern, word) for word in words)]


def _is_generic_word(word: str) -> bool:
    if word in FILE_EXTENSIONS:
        return True
    return len(split_words(word)) == 1 and bool(infer_role(word) or infer_split(word))


def _list_tails(path: str) -> list[str]:
    parts = [part for part in path.split("/") if part][-16:]
    return ["/".join(parts[start:]) for start in range(len(parts))]
