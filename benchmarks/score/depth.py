"""`densebench score depth`: the errors of saved depth maps."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.config.datasets import open_dataset, resolve_dataset_reference
from datamodules.contract import MIN_DEPTH_METERS, InputError
from datamodules.custom.images import CustomImageDataset
from datamodules.datasets.rgbd import RgbdDataset
from datamodules.io.depth_maps import convert_to_meters, read_depth, subsample_pixels, validate_depth
from datamodules.io.files import MAP_SUFFIXES, index_by_relative_path
from lightning_modules.metrics.depth import DepthProtocol

from . import pairing
from .summary import ScoreSummary


def score_predictions(
    predictions: Path,
    ground_truth: Path,
    dataset_name: str | None,
    units_per_metre: float | None,
    max_depth: float | None,
) -> ScoreSummary:
    """Evaluate under the protocol of `dataset_name`, or with `units_per_metre` and `max_depth` in meters."""
    for flag, value in (("--units-per-metre", units_per_metre), ("--max-depth", max_depth)):
        if value is not None and not MIN_DEPTH_METERS < value < math.inf:
            raise InputError(f"{flag} must be a number above {MIN_DEPTH_METERS}, not {value}.")
    predictions = pairing.resolve_prediction_directory(predictions, "depth")
    protocol = DepthProtocol(max_depth or math.inf)
    dataset = targets = pairs = None
    if dataset_name is not None:
        if max_depth:
            raise InputError("--max-depth requires --units-per-metre: a dataset defines its own cap.")
        reference = resolve_dataset_reference(dataset_name)
        dataset = open_dataset(reference, ground_truth, {})
        if dataset.info.depth_cap is None:
            raise InputError(f"{dataset_name} has no depth. Use --units-per-metre for other files.")
        protocol = DepthProtocol(dataset.info.depth_cap, dataset.info.depth_crop)
        targets = pairing.get_stored_targets(dataset, "depth_truth")
        if pairing.is_custom_dataset_root(dataset, reference, ground_truth):
            pairs = pairing.pair_custom_dataset(dataset, "depth_truth", predictions)
    index_files = partial(index_by_relative_path, suffixes=MAP_SUFFIXES)
    pairs = pairs or pairing.find_pairs(predictions, ground_truth, index_files, "depth maps", targets)

    # `units_per_metre` applies to the ground truth's kind of dtype: floating-point or integer.
    units_by_is_float = {True: 1.0, False: 1000.0}
    if units_per_metre:
        units_by_is_float[read_depth(pairs[0][0]).dtype.kind == "f"] = units_per_metre

    def read_meters(path: Path) -> np.ndarray:
        stored = read_depth(path)
        return convert_to_meters(stored, units_by_is_float[stored.dtype.kind == "f"])

    def read_target(source: Any) -> np.ndarray:
        if isinstance(source, pairing.DatasetTarget):
            return source.read_array()
        if isinstance(dataset, RgbdDataset | CustomImageDataset):
            return dataset.read_depth(source)
        return validate_depth(read_meters(source), source)

    rows = pairing.map_pairs_in_threads(partial(_measure_pair, protocol, read_target, read_meters), pairs)
    statistics, moments = map(np.stack, zip(*rows, strict=True))
    image_count = np.count_nonzero(protocol.split_statistics(statistics)["pixels"].any(1))
    if not image_count:
        raise InputError(f"{ground_truth}: no pixel has a valid depth below the cap: nothing to evaluate.")
    _check_scale(moments.sum(0), predictions, ground_truth)

    scope = f"{image_count} images"
    if image_count < len(pairs):
        scope += f" ({len(pairs) - image_count} more have no valid depth)"
    if dataset and targets:
        scope += f", against {dataset.get_depth_target_kind(dataset.get_default_evaluation_split())} depth"
    metrics = protocol.compute_metrics(statistics)
    breakdown = protocol.compute_metrics_by_range(statistics)
    return ScoreSummary(metrics, breakdown, protocol.to_stored_arrays(statistics), scope)


def _measure_pair(
    protocol: DepthProtocol,
    read_target: pairing.Reader,
    read_prediction: pairing.Reader,
    source: Any,
    path: Path,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the statistics, and the count, sums and squared sums of ln(target) and ln(prediction/target)."""
    target = read_target(source)
    prediction = read_prediction(path)
    if prediction.shape != target.shape:
        stretch = (prediction.shape[0] * target.shape[1]) / (prediction.shape[1] * target.shape[0])
        crop_shape = target[protocol.get_crop_slices(target.shape)].shape
        if not 0.9 < stretch < 1.1 or prediction.shape == crop_shape:
            raise InputError(
                f"{path} is {prediction.shape[1]}x{prediction.shape[0]}, but {source} is "
                f"{target.shape[1]}x{target.shape[0]}. A prediction may have another size, but must cover "
                "the full frame. Is it cropped or rotated?"
            )
        prediction = cv2.resize(prediction, target.shape[::-1], interpolation=cv2.INTER_LINEAR)
    try:
        statistics = protocol.compute_statistics(prediction, target)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    target, prediction = subsample_pixels(target), subsample_pixels(prediction)
    valid = protocol.get_valid_mask(target) & DepthProtocol().get_valid_mask(prediction)
    logs = np.log([target[valid], prediction[valid] / target[valid]], dtype=np.float64)
    return statistics, np.array([valid.sum(), *logs.sum(1), *np.square(logs).sum(1)])


def _check_scale(moments: np.ndarray, predictions: Path, ground_truth: Path) -> None:
    """Reject a wrong unit but not a poor model: the scale is extreme, or off while the structure matches."""
    means, mean_squares = moments[1:].reshape(2, 2) / max(1, moments[0])
    target_variance, ratio_variance = mean_squares - means**2
    scale_error = math.exp(abs(means[1]))
    if scale_error > 200 or (scale_error > 3.5 and ratio_variance + 1e-4 < target_variance / 2):
        raise InputError(
            f"{predictions}: its depths are about {math.exp(means[1]):.3g} times those of {ground_truth}, so "
            "they are probably in another unit, or relative. Floats are read as meters and integers as "
            "millimeters; --units-per-metre overrides this for the ground truth's kind of number."
        )
