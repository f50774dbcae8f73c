"""Converters for argparse's `type`. Each raises `ArgumentTypeError` with the expected form of `text`."""

import os
from argparse import ArgumentTypeError
from pathlib import Path


def parse_names(text: str) -> list[str]:
    """Split `text` at commas and drop duplicates. An existing directory is one name, even with commas."""
    if os.path.isdir(text):  # noqa: PTH112, because Path.is_dir raises for a long name on Python 3.12
        return [text]
    names = list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))
    if not names:
        raise ArgumentTypeError("expected comma-separated names")
    return names


def parse_seeds(text: str) -> list[int]:
    """Parse comma-separated 32-bit seeds, without duplicates."""
    seeds = parse_names(text)
    if not all(seed.isdecimal() and int(seed) < 2**32 for seed in seeds):
        raise ArgumentTypeError(f"expected integers from 0 to 2**32 - 1, such as 0,1,2, not '{text}'")
    return list(dict.fromkeys(map(int, seeds)))


def parse_count(text: str) -> int:
    """Parse a positive integer."""
    if not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"expected a positive integer, not '{text}'")
    return int(text)


def parse_scales(text: str) -> tuple[float, ...]:
    """Parse comma-separated scale factors."""
    try:
        return tuple(map(float, parse_names(text)))
    except ValueError:
        raise ArgumentTypeError(f"expected scales, such as 0.75,1,1.25, not '{text}'") from None


def parse_size(text: str) -> tuple[int, int]:
    """Parse `height,width` in pixels."""
    height, _, width = (part.strip() for part in text.partition(","))
    if not (height.isdecimal() and width.isdecimal()):
        raise ArgumentTypeError(f"expected a height and a width, such as 480,640, not '{text}'")
    return int(height), int(width)


def parse_path(text: str) -> Path:
    """Expand a leading `~`, which a shell leaves in `--option=~/path`."""
    return Path(text).expanduser()
