"""`densebench export`: write a run's image model as one ONNX file, verified against torch."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.export.example_inputs import get_default_size
from benchmarks.inference.model_loading import load_model
from benchmarks.utils.console import log_message, print_table
from datamodules.contract import InputError
from lightning_modules.base.module import BenchmarkModule
from lightning_modules.base.tta import Size, Views
from lightning_modules.base.video import VideoModule

if TYPE_CHECKING:  # modules that need REQUIRED_PACKAGES are imported after `main` has checked for them
    from benchmarks.export.exporter import ExportedModel

REQUIRED_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
MAX_SIDE = 8192


def main(run_directory: Path, output_path: Path | None, size: Size | None, trust_code: bool) -> int:
    """Export to `output_path`, with the input size fixed at `size` (H, W), or dynamic for None."""
    if missing := [name for name in REQUIRED_PACKAGES if not importlib.util.find_spec(name)]:
        raise InputError(f'export needs {", ".join(missing)}. In the checkout, run: pip install ".[export]"')
    from benchmarks.export.onnx_file import check_output_path, write_model

    if size and not all(1 <= side <= MAX_SIDE for side in size):
        raise InputError(f"The sides of --size must be from 1 to {MAX_SIDE}, not {size[0]},{size[1]}.")
    model = load_model(run_directory, trust_code)
    if isinstance(model, VideoModule):
        raise InputError(
            f"{run_directory}: is a video model, which keeps state between frames. Only image models can be "
            "exported. Use `densebench predict` with --mask."
        )
    default_directory = run_directory.parent if run_directory.is_file() else run_directory
    output_path = output_path or default_directory / "model.onnx"
    check_output_path(output_path)
    views, model.scoring_views = model.scoring_views, Views()
    exported = _export_with_fallback(model, size, run_directory)
    write_model(exported.proto, output_path)
    _print_summary(exported, output_path)
    if views:
        note = "The file has no test-time augmentation, so its metrics may differ."
        log_message(f"The run was evaluated with {views}. {note}", stderr=False)
    return 0


def _export_with_fallback(model: BenchmarkModule, size: Size | None, run_directory: Path) -> "ExportedModel":
    """Without `size`, try a dynamic size first and then the model's default size."""
    from benchmarks.export.exporter import ExportError, export_model

    fallback_reason = None
    if not size:
        log_message("Exporting with a dynamic size, and verifying. This can take minutes; --size is faster.")
        try:
            return export_model(model, None)
        except ExportError as error:
            fallback_reason = f"Export with a dynamic size failed: {error}."
            size = get_default_size(model)
    size_text = f"{size[0]},{size[1]}"
    log_message(f"Exporting with the size {size_text}, and verifying.")
    try:
        exported = export_model(model, size)
    except ExportError as error:
        raise InputError(
            f"{run_directory}: cannot be exported at {size_text}, so nothing was written: {error}.\n"
            "Try another --size. `forward` may use only operators that ONNX has, and must not branch on a "
            "tensor's values or on the batch size. `densebench predict` needs no export."
        ) from error
    if fallback_reason:
        note = f"The file accepts only the size {size_text}. Choose another with --size H,W."
        log_message(f"{fallback_reason}\n{note}", stderr=False)
    return exported


def _print_summary(exported: "ExportedModel", path: Path) -> None:
    from benchmarks.export.onnx_file import format_signature

    rows = [
        (
            "{} of {},{}".format(*difference.shape),
            difference.output_name,
            f"{difference.max_error:.1e}",
            f"{difference.max_magnitude:.3g}",
            "" if difference.matching_fraction is None else f"{difference.matching_fraction:.3%}",
        )
        for difference in exported.differences
    ]
    print_table(("Images", "Output", "Max error", "Max magnitude", "Matching classes"), rows)
    graph = exported.proto.graph
    norm_count = sum(node.op_type == "BatchNormalization" for node in graph.node)
    lines = [
        f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB), whose outputs match torch.",
        f"Inputs: {', '.join(map(format_signature, graph.input))}",
        f"Outputs: {', '.join(map(format_signature, graph.output))}",
        f"Batch norms without a convolution to fuse into: {norm_count}.",
    ]
    log_message("\n".join(lines), stderr=False)
