"""`densebench predict`: apply a run's model to images and videos, and write the predictions."""

import math
from functools import partial
from pathlib import Path

from benchmarks.inference.inputs import find_sources
from benchmarks.inference.outputs import PredictionWriter
from benchmarks.inference.pairing import find_depth_maps, find_initial_masks
from benchmarks.inference.pipeline import PredictionPipeline, run_in_threads
from benchmarks.inference.predictor import Predictor
from benchmarks.utils.console import log_message
from benchmarks.utils.hardware import disable_malloc_trim
from benchmarks.utils.progress import ProgressBars, ProgressUpdate
from datamodules.contract import MIN_DEPTH_METERS, InputError


def main(
    run_directory: Path,
    inputs: list[Path],
    output_directory: Path,
    depth: Path | None,
    units_per_metre: float | None,
    mask: Path | None,
    trust_code: bool,
    use_cpu: bool,
) -> int:
    """Predict all readable `inputs`, then raise `InputError` if any was unreadable."""
    if units_per_metre is not None and not (depth and MIN_DEPTH_METERS < units_per_metre < math.inf):
        raise InputError(f"--units-per-metre requires --depth, and a value above {MIN_DEPTH_METERS}.")
    disable_malloc_trim()
    predictor = Predictor(run_directory, trust_code, use_cpu)
    options = [("--depth", depth, predictor.requires_depth), ("--mask", mask, predictor.is_video_model)]
    for flag, value, is_required in options:
        if is_required != bool(value):
            raise InputError(f"The model of {run_directory} {'needs' if is_required else 'takes no'} {flag}.")
    sources = find_sources(inputs, output_directory, predictor.is_video_model)
    pipeline = PredictionPipeline(predictor, sources)
    if mask:
        predictions = pipeline.track_videos(find_initial_masks(sources, mask))
    else:
        depths = find_depth_maps(sources, depth) if depth else []
        predictions = pipeline.predict_images(depths, units_per_metre)
    writer = PredictionWriter(output_directory, predictor.info, predictor.tasks)
    writer.prepare_directory(sources)
    image_count = 0
    with ProgressBars() as bars:
        for _ in run_in_threads(partial(writer.write_prediction, *prediction) for prediction in predictions):
            image_count += 1
            details = f"{image_count:,} written"
            bars.update_bar(ProgressUpdate("predict", pipeline.source_index, len(sources), details))
    noun = "image" if image_count == 1 else "images"
    log_message(f"Predictions for {image_count:,} {noun} are in {output_directory}.", stderr=False)
    if errors := pipeline.error_messages:
        raise InputError("\n".join([f"{len(errors):,} of the inputs failed.", *errors]))
    return 0
