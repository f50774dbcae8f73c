"""Converting a traced program to an ONNX graph with metadata."""

import json
from typing import Any

import onnx
import torch
from onnxscript import ir, opset18
from torch.export import ExportedProgram

from lightning_modules.base.module import BenchmarkModule
from lightning_modules.base.tta import Size
from lightning_modules.tasks.segmentation import Segmentation

from .wrapper import get_output_tasks

OPSET_VERSION = 18
"""The first opset with antialiased downsampling."""


def convert_to_onnx(program: ExportedProgram, model: BenchmarkModule, size: Size | None) -> onnx.ModelProto:
    """Convert the trace of `model` without its unused nodes. `size` is the fixed (H, W), or None."""
    names = list(get_output_tasks(model))
    exported = torch.onnx.export(
        program,
        output_names=[*names, *(f"{name}_map" for name in names)],
        opset_version=OPSET_VERSION,
        custom_translation_table={round: _translate_round},
        optimize=False,
        verbose=False,
    )
    assert exported
    _move_shape_reads_after_norms(exported.model.graph)
    exported.optimize()  # fuses the batch norms
    proto = exported.model_proto
    graph = proto.graph
    graph.ClearField("value_info")  # shapes that are valid for the traced branch only
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        element.ClearField("metadata_props")  # stack traces, which contain local paths
    for value in (*graph.input, *graph.output[: len(names)]):
        for axis, length in zip(value.type.tensor_type.shape.dim, ("N", *(size or "HW")), strict=False):
            setattr(axis, "dim_param" if isinstance(length, str) else "dim_value", length)
    onnx.helper.set_model_props(proto, _build_metadata(model))
    return proto


def _move_shape_reads_after_norms(graph: ir.Graph) -> None:
    """A batch norm is fused only if it is the sole consumer of its convolution. It preserves the shape."""
    for norm in (node for node in graph if node.op_type == "BatchNormalization"):
        for consumer in norm.inputs[0].consumers() if norm.inputs[0] else ():
            if consumer.op_type == "Shape":
                consumer.replace_input_with(0, norm.outputs[0])
    graph.sort()


def _translate_round(x: Any, digits: None = None) -> Any:
    """Round a symbolic size. Both Python and ONNX round half to even."""
    return opset18.Cast(opset18.Round(x), to=onnx.TensorProto.INT64)


def _build_metadata(model: BenchmarkModule) -> dict[str, str]:
    info = model.data
    metadata: dict[str, Any] = {"scoring_size": model.scoring_size, "depth_cap": info.depth_cap}
    if any(isinstance(task, Segmentation) for task in model.active_tasks):
        metadata |= {"classes": info.classes, "class_ids": info.class_ids, "colours": info.colours}
    return {key: json.dumps(value) for key, value in metadata.items()}
