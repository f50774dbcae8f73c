"""Pairs masks and depth maps with their images."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from datamodules.contract import format_list
from datamodules.errors import ErrorCollector
from datamodules.io.files import report_unpaired_files

from .naming import FileEntry, get_name_suffix, get_pairing_key


def pair_targets(
    images: Sequence[FileEntry], targets: Sequence[FileEntry], errors: ErrorCollector
) -> dict[FileEntry, Path]:
    """Return each image's target, by name or else by pairing key. A target must match exactly one image."""
    by_name: dict[tuple[str | None, str], FileEntry] = {}
    by_key: dict[tuple[str | None, str], list[FileEntry]] = {}
    for image in images:
        by_key.setdefault((image.split, get_pairing_key(image.name)), []).append(image)
        first = by_name.setdefault((image.split, image.name), image)
        if first is not image:
            message = f"'{image.name}' exists twice, as {first.path} and as {image.path}. Keep one."
            errors.report_error(message, "duplicate-name")
    suffix_counts = Counter(get_name_suffix(target.name) for target in targets)
    common_suffix = next((suffix for suffix, count in suffix_counts.items() if 2 * count > len(targets)), "")
    image_splits = list(dict.fromkeys(image.split for image in images))
    pairs: dict[FileEntry, Path] = {}
    unpaired = []
    for target in targets:
        splits = [target.split] if target.split in image_splits else image_splits
        matches = [by_name[split, target.name] for split in splits if (split, target.name) in by_name]
        for name in (target.name, target.name.removesuffix(common_suffix)):
            if not matches:
                key = get_pairing_key(name)
                matches = [image for split in splits for image in by_key.get((split, key), [])]
        if not matches:
            unpaired.append(target.path)
        elif len(matches) > 1:
            paths = format_list(image.path for image in matches)
            errors.report_error(f"{target.path} matches {paths}. Name it after its image.", "ambiguous-image")
        elif matches[0] in pairs:
            message = f"{matches[0].path} has both {pairs[matches[0]]} and {target.path}. Keep one."
            errors.report_error(message, "duplicate-target")
        else:
            pairs[matches[0]] = target.path
    report_unpaired_files("image", unpaired, errors)
    return pairs
