"""One export attempt: trace, convert and verify."""

import io
import logging
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import NamedTuple

import onnx

from lightning_modules.base.module import BenchmarkModule
from lightning_modules.base.tta import Size

from .convert import convert_to_onnx
from .example_inputs import BatchShape, select_dynamic_shapes
from .tracing import find_untraced_shapes, trace_model
from .verify import OutputDifference, OutputMismatchError, is_shape_supported, verify_export
from .wrapper import get_output_tasks


class ExportError(Exception):
    """An export attempt failed. The message is the root cause, on one line."""


class ExportedModel(NamedTuple):
    """A verified ONNX model, and its differences from torch."""

    proto: onnx.ModelProto
    differences: list[OutputDifference]


def export_model(model: BenchmarkModule, size: Size | None) -> ExportedModel:
    """Export `model` for the fixed `size` (H, W), or for any size if it is None. Raises `ExportError`."""
    shapes: list[BatchShape] = [(1, *size), (2, *size)] if size else select_dynamic_shapes(model)
    try:
        with _suppress_output():
            program = trace_model(model, shapes[0][1:], has_dynamic_size=not size)
            if not size:
                shapes += [x for x in find_untraced_shapes(program) if is_shape_supported(model, x)]
            proto = convert_to_onnx(program, model, size)
            differences = verify_export(proto, model, shapes)
            del proto.graph.output[len(get_output_tasks(model)) :]  # the maps that only verification reads
            onnx.checker.check_model(proto)
    except Exception as error:  # torch, onnxscript, onnxruntime and custom models share no error class
        raise ExportError(_format_root_cause(error)) from error
    return ExportedModel(proto, differences)


def _format_root_cause(error: BaseException) -> str:
    """`torch.onnx` wraps the cause in errors with long messages."""
    while error.__cause__:
        error = error.__cause__
    line = re.sub(r"\x1b\[\d+m", "", str(error)).strip().partition("\n")[0].rstrip(".")
    if line.startswith("Constraints violated"):
        return "the model specializes to the traced shape, as `int(x.shape[2])` does"
    if isinstance(error, OutputMismatchError):
        return line
    return textwrap.shorten(f"{type(error).__name__}: {line}", 240)


@contextmanager
def _suppress_output() -> Iterator[None]:
    previous_level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(previous_level)
