"""Writing an ONNX file with a checksum, so that only an unmodified export is ever overwritten."""

import hashlib
import json
import os
from pathlib import Path

import onnx

from benchmarks.utils.files import write_atomically
from datamodules.contract import InputError

CHECKSUM_KEY = "densebench_sha256"


def check_output_path(path: Path) -> None:
    """Raise `InputError` unless `path` may be written. The suffix .onnx excludes every file of a run."""
    if path.suffix.lower() != ".onnx" or (path.exists() and not path.is_file()):
        raise InputError(f"{path}: --out must be a file that ends in .onnx.")
    if path.is_symlink() or (path.exists() and not _is_unmodified_export(path)):
        raise InputError(f"{path}: exists and is not an unmodified export. Move it, or choose another --out.")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise InputError(f"{directory}: is not a writable directory. Choose another --out.")


def write_model(proto: onnx.ModelProto, path: Path) -> None:
    """Append the checksum to the metadata of `proto`, and write it to `path` atomically."""
    proto.metadata_props.add(key=CHECKSUM_KEY, value=_compute_checksum(proto))
    with write_atomically(path) as file:
        file.write(proto.SerializeToString())


def format_signature(value: onnx.ValueInfoProto) -> str:
    """Describe a graph input or output, as in `image uint8 (N, H, W, 3)`."""
    tensor = value.type.tensor_type
    shape = ", ".join(str(axis.dim_param or axis.dim_value) for axis in tensor.shape.dim)
    return f"{value.name} {onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)} ({shape})"


def _compute_checksum(proto: onnx.ModelProto) -> str:
    """Return the SHA-256 of the serialized model as JSON, like every other metadata value."""
    return json.dumps(hashlib.sha256(proto.SerializeToString(deterministic=True)).hexdigest())


def _is_unmodified_export(path: Path) -> bool:
    try:
        proto = onnx.load_model_from_string(path.read_bytes())
    except Exception:  # protobuf's DecodeError, which onnx does not export
        return False
    entry = proto.metadata_props.pop() if proto.metadata_props else None
    return entry is not None and (entry.key, entry.value) == (CHECKSUM_KEY, _compute_checksum(proto))
