"""`densebench speed`: print the parameters, GFLOPs, latency and peak memory of models."""

import json
import math
import textwrap
from dataclasses import asdict, replace

import torch

from benchmarks.config.models import discover_built_in_models
from benchmarks.config.overrides import parse_overrides
from benchmarks.inference.profile_targets import find_profile_target
from benchmarks.inference.profiler import InferenceProfile, profile_model
from benchmarks.inference.torch_internals import CompilationError
from benchmarks.utils.console import log_message, print_table
from benchmarks.utils.hardware import PRECISIONS, Hardware, disable_malloc_trim
from benchmarks.utils.kernel_cache import enable_kernel_cache
from datamodules.contract import IGNORE_INDEX, InputError
from lightning_modules.base.tta import Size

MAX_PIXELS = 4096 * 4096
MAX_RELATIVE_ERROR = {"32-true": 0.01, "bf16-mixed": 0.2, "16-mixed": 0.2}
"""A GPU rounds even float32 convolutions, to TF32."""


def main(
    models: list[str],
    dataset: str | None,
    size: Size | None,
    precision: str | None,
    objects: int | None,
    compiled: bool,
    overrides: list[str],
    as_json: bool,
    trust_code: bool,
    use_cpu: bool,
) -> int:
    """Profile each of `models`. Return 1 if any could not run, or gave inaccurate outputs."""
    if size and not 1 <= math.prod(size) <= MAX_PIXELS:
        raise InputError(f"--size must have from 1 to {MAX_PIXELS:,} pixels, not {size[0]},{size[1]}.")
    if objects and objects >= IGNORE_INDEX:
        raise InputError(f"--objects can be at most {IGNORE_INDEX - 1}, not {objects}.")
    settings = parse_overrides(overrides)
    hardware = Hardware.detect(use_cpu)
    if precision:
        hardware = replace(hardware, precision=PRECISIONS[precision])
    references = models or discover_built_in_models()
    targets = [find_profile_target(reference, dataset, settings, trust_code) for reference in references]
    if objects and not any(target.is_video_model for target in targets):
        raise InputError(f"--objects {objects} applies to video models, and none was specified.")
    disable_malloc_trim()
    if compiled:
        enable_kernel_cache()
    rows, errors = [], []
    for name, build_model, _ in targets:
        model, (height, width) = build_model(size)
        log_message(f"Profiling {name} at {width}x{height}.")
        try:
            profile = profile_model(model, hardware, (height, width), objects or 1, compiled)
        except torch.OutOfMemoryError:
            errors.append(f"{name}: out of memory at {width}x{height}. Choose a smaller --size.")
            continue
        except CompilationError as error:
            errors.append(f"{name}: compilation failed. {textwrap.shorten(str(error), 300)}")
            continue
        if not profile.difference <= MAX_RELATIVE_ERROR[hardware.precision]:  # also true for NaN
            errors.append(f"{name}: its outputs differ by {profile.difference:.1%} from unfused float32.")
        elif as_json:
            fields: dict[str, object] = {"model": name, "dataset": model.data.name, "size": [height, width]}
            fields |= {"compiled": compiled, "device": hardware.device, "precision": hardware.precision}
            print(json.dumps(fields | asdict(profile)))
        else:
            cells = {"Model": name, "Data": model.data.name, "Size": f"{width}x{height}"}
            rows.append(cells | _format_profile(profile))
    if rows:
        suffix = ", compiled" if compiled else ""
        log_message(f"Batch size 1 on {hardware.device}, {hardware.precision}{suffix}.", stderr=False)
        print_table(list(rows[0]), [list(row.values()) for row in rows])
    for message in errors:
        log_message(message)
    return int(bool(errors))


def _format_profile(profile: InferenceProfile) -> dict[str, str]:
    return {
        "Parameters": f"{profile.parameters / 1e6:.2f} M",
        "GFLOPs": f"{profile.gflops:,.{1 if profile.gflops >= 10 else 3}f}",
        "Network": f"{profile.network_ms:,.1f} ms" if profile.network_ms else "",
        "Prediction": f"{profile.prediction_ms:,.1f} ms",
        "FPS": f"{1000 / profile.prediction_ms:.1f}",
        "Peak memory": f"{profile.peak_memory_mb:,.0f} MB",
        "Fused norms": str(profile.folded_norms),
        "Relative error": f"{profile.difference:.1e}",
    }
