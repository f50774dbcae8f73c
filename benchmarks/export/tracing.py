"""Tracing with `torch.export`, and the adapter for its private symbolic-shape APIs."""

from itertools import product

import torch
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config as shapes_config

from lightning_modules.base.module import BenchmarkModule
from lightning_modules.base.tta import Size

from .example_inputs import BatchShape, make_example_inputs
from .wrapper import ExportWrapper

PROBE_SIDES = (33, 64, 99, 160, 224, 333, 512, 777, 1200, 2100, 4200)


def trace_model(model: BenchmarkModule, size: Size, has_dynamic_size: bool) -> ExportedProgram:
    """Trace `model` at `size` (H, W). The batch size is always dynamic."""
    inputs = {name: torch.from_numpy(x) for name, x in make_example_inputs(model, (2, *size)).items()}
    axes = dict.fromkeys(range(3 if has_dynamic_size else 1), Dim.DYNAMIC)
    # By default the trace assumes that no dynamic dimension is 1.
    with torch.no_grad(), shapes_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        return torch.export.export(
            ExportWrapper(model).eval(), (), inputs, dynamic_shapes=dict.fromkeys(inputs, axes), strict=False
        )


def find_untraced_shapes(program: ExportedProgram) -> list[BatchShape]:
    """Return small shapes that violate the size guards of `program`, and so take an untraced branch."""
    input_name = program.graph_signature.user_inputs[0]
    height, width = next(x for x in program.graph.nodes if x.name == input_name).meta["val"].shape[1:3]
    symbols = height.node.expr, width.node.expr
    guards = {height.node.shape_env.replace(guard.expr) for guard in height.node.shape_env.guards}
    candidates = sorted(product(PROBE_SIDES, PROBE_SIDES), key=lambda size: size[0] * size[1])
    selected: list[Size] = []
    for guard in sorted((guard for guard in guards if guard.free_symbols <= set(symbols)), key=str):
        for size in (*selected, *candidates):
            if not guard.subs(dict(zip(symbols, size, strict=True))):
                selected.append(size)
                break
    return [(1, *size) for size in dict.fromkeys(selected)]
