"""Comparing the outputs of onnxruntime with those of torch."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it on import

import numpy as np
import onnx
import onnxruntime
import torch

from datamodules.contract import Sample
from lightning_modules.base.module import BenchmarkModule

from .example_inputs import BatchShape, make_example_inputs
from .wrapper import get_output_tasks

RELATIVE_TOLERANCE = 1e-3
"""Relative to the largest magnitude in torch's map."""
MIN_MATCHING_FRACTION = 0.99
"""Below 1, because rounding decides the class where logits are tied."""


class OutputMismatchError(Exception):
    """An ONNX output differs from torch's by more than the tolerance."""


@dataclass(frozen=True)
class OutputDifference:
    """One output at one input shape. `max_error` and `max_magnitude` are in logits or meters."""

    shape: BatchShape
    output_name: str
    max_error: float
    max_magnitude: float
    matching_fraction: float | None
    """The fraction of pixels with torch's class. None for a continuous output."""


def verify_export(
    proto: onnx.ModelProto, model: BenchmarkModule, shapes: Iterable[BatchShape]
) -> list[OutputDifference]:
    """Compare `proto` with `model` at each of `shapes`. Raises `OutputMismatchError`."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # fatal errors only
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    return [difference for shape in shapes for difference in _compare_outputs(session, model, shape)]


def is_shape_supported(model: BenchmarkModule, shape: BatchShape) -> bool:
    """Return whether `model` accepts `shape`. The export need not support a shape that torch rejects."""
    try:
        model.predict(_convert_to_batch(model, make_example_inputs(model, shape)))
    except (AssertionError, RuntimeError, ValueError):
        return False
    return True


def _convert_to_batch(model: BenchmarkModule, inputs: dict[str, np.ndarray]) -> Sample:
    batch = {"image": torch.from_numpy(inputs["image"]).permute(0, 3, 1, 2)}
    if "depth" in inputs:
        batch["depth"] = torch.from_numpy(inputs["depth"].clip(max=model.data.depth_cap or np.inf))
    return batch


@torch.no_grad()
def _compare_outputs(
    session: onnxruntime.InferenceSession, model: BenchmarkModule, shape: BatchShape
) -> Iterator[OutputDifference]:
    inputs = make_example_inputs(model, shape)
    batch = _convert_to_batch(model, inputs)
    maps, predictions = model.run(batch, model.scoring_size), model.predict(batch)
    outputs = dict(zip((x.name for x in session.get_outputs()), session.run(None, inputs), strict=True))
    for name, task in get_output_tasks(model).items():
        prefix = f"at {shape[1]},{shape[2]} the output {name}"
        expected_map, actual_map = maps[task.name].numpy(), outputs[f"{name}_map"]
        expected = task.to_dataset_encoding(predictions[task.name]).numpy()
        if not np.isfinite(expected_map).all():
            raise OutputMismatchError(f"{prefix} is not finite in torch")
        if (actual_map.shape, outputs[name].shape) != (expected_map.shape, expected.shape):
            raise OutputMismatchError(f"{prefix} has another shape than in torch")
        error = float(np.abs(actual_map - expected_map).max())
        magnitude = float(np.abs(expected_map).max())
        tolerance = RELATIVE_TOLERANCE * magnitude
        if not error <= tolerance:
            raise OutputMismatchError(f"{prefix} differs by {error:.2g}, in values up to {magnitude:.3g}")
        is_discrete = expected.dtype.kind != "f"
        fraction = np.isclose(outputs[name], expected, rtol=0, atol=0 if is_discrete else tolerance).mean()
        if fraction < MIN_MATCHING_FRACTION:
            raise OutputMismatchError(f"{prefix} matches `predict` at only {fraction:.1%} of the pixels")
        yield OutputDifference(shape, name, error, magnitude, float(fraction) if is_discrete else None)
