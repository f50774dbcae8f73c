"""Fingerprints of the files that a model's or a dataset's arguments name."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from backbones.spec import BackboneSpec, select_backbone_arguments
from benchmarks.utils.file_cache import hash_file, hash_files
from benchmarks.utils.hashing import hash_json
from datamodules.datasets.registry import DATASETS

WEIGHTS_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".onnx", ".npy", ".npz", ".json")
"""The files that count in a directory that a model's argument names. Logs and images there do not."""


def hash_argument_files(config: Mapping[str, Any], data_directory: Path) -> dict[str, str]:
    """Return a fingerprint for each `model.` or `data.` setting of `config` that names an existing file."""
    fingerprints = {}
    for key, value in config.items():
        if key.startswith("model.") and ":" in config["model"]:
            replaced = _replace_paths(value, None)
        elif key.startswith("data.") and config["dataset"] not in DATASETS:
            replaced = _replace_paths(value, data_directory)
        else:
            continue
        if replaced != value:
            fingerprints[key] = hash_json(replaced)
    for key, source in find_backbone_files(config).items():
        fingerprints[key] = hash_file(Path(str(source.file)))
    return fingerprints


def find_backbone_files(config: Mapping[str, Any]) -> dict[str, BackboneSpec]:
    """Return the backbone settings of the form `NAME@FILE` whose file exists."""
    sources = {
        key: BackboneSpec.parse(text)
        for key, text in select_backbone_arguments(config).items()
        if "@" in text
    }
    return {key: source for key, source in sources.items() if source.file and source.file.is_file()}


def _replace_paths(value: Any, data_directory: Path | None) -> Any:
    """Return `value` with each path replaced by its digest. `data_directory` is None for a model."""
    if isinstance(value, list):
        return [_replace_paths(element, data_directory) for element in value]
    if isinstance(value, dict):
        return {key: _replace_paths(element, data_directory) for key, element in value.items()}
    if not (isinstance(value, str) and value):
        return value
    name, _, weights = value.partition("@")
    for prefix, text in [("", value), (name, weights)] if weights else [("", value)]:
        path = Path(os.path.expanduser(text))  # noqa: PTH111, which accepts an unknown user
        for candidate in (path, data_directory / path) if data_directory else (path,):
            if os.path.isfile(candidate):  # noqa: PTH113, which accepts text of any length
                return [prefix, hash_file(candidate)]
        if not data_directory and os.path.isdir(path):  # noqa: PTH112
            files = [file for file in path.glob("*") if file.suffix in WEIGHTS_SUFFIXES and file.is_file()]
            if files:
                return [prefix, {file.name: digest for file, digest in hash_files(files).items()}]
    return value
