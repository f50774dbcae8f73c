"""Reading checkpoints and weights files. A file never executes code, and never loads partially."""

import pickle
import textwrap
import zipfile
from collections import OrderedDict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.contract import DatasetInfo, InputError, format_list

CHECKPOINT_FORMAT = 1
WRAPPER_PREFIXES = ("module.", "model.", "_orig_mod.")
"""The key prefixes that DataParallel, training wrappers and torch.compile add."""

_SCALAR = np.float64(0).__reduce__()[0]
NUMPY_SCALARS: list[Any] = [
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float64DType,
    np.dtypes.Float32DType,
]
"""Allowed when unpickling, because training scripts save their best metric value as a NumPy scalar."""


class CorruptCheckpointError(InputError):
    """The file's content is invalid, as opposed to a permission or memory error while reading it."""


@dataclass(frozen=True)
class Weights:
    """The tensors of a weights file, by `state_dict` key."""

    state: dict[str, Tensor]
    classes: tuple[str, ...] | None = None
    """The class names in output order, if the file records them."""
    optional_keys: Collection[str] = ()
    """Keys that this kind of file is known to lack, such as the decoder in a pretrained encoder's file."""


@dataclass(frozen=True)
class AlternativeWeights:
    """A downloadable file that replaces an authors' file which must be obtained manually."""

    url: str
    sha256_prefix: str
    """Verified after the download. It identifies the file in a run's fingerprint, also before that."""
    deviation: str
    """Listed with every result of a run that starts from this file."""

    @property
    def file_name(self) -> str:
        """The last component of `url`."""
        return self.url.rpartition("/")[2]


class _Placeholder:
    """Replaces a pickled class or function, and discards its arguments and state."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def _load_tensors(path: Path) -> Any:
    """Load with `weights_only`. The log buffers in an mmengine checkpoint become `_Placeholder` objects."""
    try:
        with torch.serialization.safe_globals(NUMPY_SCALARS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        if not any(name.startswith("mmengine.") for name in names):
            raise
    # The unpickler sets items only on built-in mappings.
    replacements: list[Any] = [(OrderedDict if x.endswith(".ConfigDict") else _Placeholder, x) for x in names]
    with torch.serialization.safe_globals(replacements):
        return torch.load(path, map_location="cpu", weights_only=True)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load the file at `path` to the CPU. Verify its checksums and format if densebench saved it."""
    try:
        checkpoint = _load_tensors(path)
        if isinstance(checkpoint, dict) and "densebench" in checkpoint:
            _verify_checksums(path)
    except Exception as error:  # zip, pickle and torch each raise their own types
        cause = error.strerror if isinstance(error, OSError) else textwrap.shorten(repr(error), 80)
        error_type = (
            InputError if isinstance(error, PermissionError | MemoryError) else CorruptCheckpointError
        )
        raise error_type(
            f"{path}: cannot be read as weights. It is missing or corrupt, or contains more than tensors and "
            f"plain values ({cause})."
        ) from error
    if not isinstance(checkpoint, dict):
        raise InputError(f"{path}: contains a {type(checkpoint).__name__}, not a dict of weights.")
    version = checkpoint.get("densebench", {}).get("format", CHECKPOINT_FORMAT)
    if version != CHECKPOINT_FORMAT:
        raise InputError(f"{path}: has format {version}, not {CHECKPOINT_FORMAT}. Upgrade densebench.")
    return checkpoint


def _verify_checksums(path: Path) -> None:
    """torch.save writes a CRC for each tensor, but torch.load does not verify it."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise ValueError(f"wrong checksum of {member}")


def get_saved_dataset_info(checkpoint: Mapping[str, Any]) -> DatasetInfo | None:
    """Return the dataset that `checkpoint` was trained on, or None for a third-party file."""
    if "densebench" not in checkpoint:
        return None
    return DatasetInfo(**{key: _to_tuples(value) for key, value in checkpoint["densebench"]["data"].items()})


def _to_tuples(value: Any) -> Any:
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value


def read_weights(path: Path, expected_keys: Collection[str]) -> Weights:
    """Read the tensors at `path`. WRAPPER_PREFIXES are stripped until a key is in `expected_keys`."""
    checkpoint = read_checkpoint(path)
    state = {}
    for key, value in checkpoint.get("state_dict", checkpoint).items():
        if isinstance(value, Tensor):
            while key not in expected_keys and key.startswith(WRAPPER_PREFIXES):
                key = key.partition(".")[2]
            state[key] = value
    data = get_saved_dataset_info(checkpoint)
    return Weights(state, data.classes if data else None)


def load_state(model: nn.Module, state: Mapping[str, Tensor], path: Path) -> None:
    """Load `state`, read from `path`, into `model`. On any mismatch, load nothing and raise `InputError`."""
    expected = model.state_dict()
    mismatches = {
        "missing from the file": [key for key in expected if key not in state],
        "unknown to the model": [key for key in state if key not in expected],
        "of another shape": [
            f"{key} {list(state[key].shape)} for {list(tensor.shape)}"
            for key, tensor in expected.items()
            if key in state and state[key].shape != tensor.shape
        ],
    }
    details = "".join(
        f"\n  {len(keys)} {kind}: {format_list(keys, 3)}" for kind, keys in mismatches.items() if keys
    )
    if details:
        raise InputError(f"{path}: does not fit {type(model).__name__}'s {len(expected)} tensors.{details}")
    model.load_state_dict(state)
