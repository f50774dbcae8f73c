"""`densebench score segmentation`: the IoU and accuracy of saved masks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.config.datasets import find_dataset_class, open_dataset, resolve_dataset_reference
from benchmarks.utils.console import log_message
from datamodules.contract import IGNORE_INDEX, InputError
from datamodules.datasets.base import check_same_size
from datamodules.io.files import index_by_relative_path
from datamodules.io.label_maps import LabelEncoding
from lightning_modules.metrics import iou
from lightning_modules.metrics.iou import SparseConfusionMatrix

from . import pairing
from .pairing import Pairs, Reader
from .summary import ScoreSummary


def score_predictions(
    predictions: Path,
    ground_truth: Path,
    dataset_name: str | None,
    classes: int | None,
    ignore: int | None,
    overrides: list[str],
) -> ScoreSummary:
    """Evaluate in the encoding of `dataset_name` with `overrides`, or with `classes` ids and `ignore`."""
    predictions = pairing.resolve_prediction_directory(predictions, "masks")
    if dataset_name is not None:
        if ignore is not None:
            raise InputError("--ignore requires --classes: a dataset defines its own ignore index.")
        reference = resolve_dataset_reference(dataset_name)
        class_names, counts = _count_with_dataset(predictions, ground_truth, reference, overrides)
    elif overrides:
        raise InputError("--set requires --dataset.")
    else:
        class_names, counts = _count_with_ids(predictions, ground_truth, classes or 0, ignore)
    if not counts.any():
        raise InputError(f"{ground_truth}: every pixel has the ignore index: nothing to evaluate.")
    breakdown = {"iou": dict(zip(class_names, iou.compute_class_iou(counts).tolist(), strict=True))}
    scope = f"{len(counts)} images"
    return ScoreSummary(iou.compute_metrics(counts), breakdown, iou.to_stored_arrays(counts), scope)


def _count_with_dataset(
    predictions: Path, ground_truth: Path, reference: str, overrides: list[str]
) -> tuple[Sequence[str], np.ndarray]:
    settings = {}
    if overrides:
        from benchmarks.config.overrides import ConstructorSettings, check_keys, parse_overrides

        settings = parse_overrides(overrides)
        check_keys(settings, ConstructorSettings(find_dataset_class(reference), "data.").parameters)
    dataset = open_dataset(reference, ground_truth, settings)
    read_target: Reader = dataset.read_label
    if pairing.is_custom_dataset_root(dataset, reference, ground_truth):
        pairs = pairing.pair_custom_dataset(dataset, "label", predictions)
        read_target = pairing.DatasetTarget.read_array
    else:
        targets = pairing.get_stored_targets(dataset, "label")
        pairs = pairing.find_pairs(predictions, ground_truth, dataset.find_masks, "masks", targets)
    default, *alternatives = dataset.get_prediction_encodings()
    matrices = _compute_matrices(pairs, read_target, partial(_read_uint8_ids, default))
    encoding = _detect_encoding(matrices, default, alternatives)
    if encoding is not default:
        log_message(f"{predictions}: read with the label ids that {dataset.name} uses on disk.")
    identity = LabelEncoding.from_colors(dataset.info.colours)
    return dataset.info.classes, _count_pixels(pairs, matrices, identity, encoding, dataset.info.num_classes)


def _detect_encoding(
    matrices: list[SparseConfusionMatrix], default: LabelEncoding, alternatives: list[LabelEncoding]
) -> LabelEncoding:
    unknown = [matrix.prediction for matrix in matrices if not default.has_all_ids(matrix.prediction)]
    if 2 * len(unknown) > len(matrices):  # in a minority of the files, unknown ids are errors
        return next((other for other in alternatives if other.has_all_ids(np.concatenate(unknown))), default)
    alternative = next((other for other in alternatives if _is_mostly_correct(matrices, other)), None)
    return alternative if alternative and not _is_mostly_correct(matrices, default) else default


def _is_mostly_correct(matrices: list[SparseConfusionMatrix], encoding: LabelEncoding) -> bool:
    """Under the wrong `encoding`, no useful model reaches a pixel accuracy of 50%."""
    target, prediction, pixel_counts = map(np.concatenate, zip(*matrices, strict=True))
    if not encoding.has_all_ids(prediction):
        return False
    merged = SparseConfusionMatrix(target, encoding.map_to_classes(prediction, ""), pixel_counts)
    correct_count, labeled_count, _ = merged.count_class_pixels(IGNORE_INDEX).sum(1)
    return 2 * correct_count > labeled_count


def _count_with_ids(
    predictions: Path, ground_truth: Path, class_count: int, ignore: int | None
) -> tuple[Sequence[str], np.ndarray]:
    """The classes are the first `class_count` ids other than `ignore`, so `--ignore 0` counts from 1."""
    ignored_id = IGNORE_INDEX if ignore is None else ignore
    if not (1 <= class_count <= IGNORE_INDEX and 0 <= ignored_id <= IGNORE_INDEX):
        raise InputError(f"--classes must be 1 to {IGNORE_INDEX}, and --ignore 0 to {IGNORE_INDEX}.")
    ids = [stored_id for stored_id in range(IGNORE_INDEX + 1) if stored_id != ignored_id][:class_count]
    class_by_id = {stored_id: index for index, stored_id in enumerate(ids)} | {ignored_id: IGNORE_INDEX}
    target_encoding = LabelEncoding(class_by_id)
    prediction_encoding = LabelEncoding({IGNORE_INDEX: IGNORE_INDEX} | class_by_id)
    pairs = pairing.find_pairs(predictions, ground_truth, index_by_relative_path, "masks")
    read_target = partial(_read_uint8_ids, target_encoding)
    matrices = _compute_matrices(pairs, read_target, partial(_read_uint8_ids, prediction_encoding))
    if ids == [0, 1]:
        binary_encoding = LabelEncoding({ignored_id: IGNORE_INDEX, 0: 0, IGNORE_INDEX: 1})
        if _is_foreground_255([matrix.target for matrix in matrices]):
            if ignore == IGNORE_INDEX:
                raise InputError(
                    f"{ground_truth}: no mask contains 1, so 255 appears to be the foreground, but "
                    "--ignore 255 excludes it. Omit --ignore to evaluate it as the foreground."
                )
            target_encoding = binary_encoding
        if _is_foreground_255([matrix.prediction for matrix in matrices]):
            prediction_encoding = binary_encoding
    counts = _count_pixels(pairs, matrices, target_encoding, prediction_encoding, class_count)
    return list(map(str, ids)), counts


def _is_foreground_255(ids_by_file: list[np.ndarray]) -> bool:
    ids = np.concatenate(ids_by_file)
    return 255 in ids and 1 not in ids


def _read_uint8_ids(encoding: LabelEncoding, path: Path) -> np.ndarray:
    stored_ids = encoding.read_stored_ids(path)
    uint8_ids = stored_ids.astype(np.uint8, copy=False)
    if uint8_ids is not stored_ids and not np.array_equal(uint8_ids, stored_ids):
        encoding.map_to_classes(stored_ids, path)  # raises an error that lists the ids above 255
    return uint8_ids


def _compute_matrices(
    pairs: Pairs, read_target: Reader, read_prediction: Reader
) -> list[SparseConfusionMatrix]:
    """Count in stored ids, because the encoding is detected afterwards from all files."""

    def compute_matrix(source: Any, path: Path) -> SparseConfusionMatrix:
        target = read_target(source)
        prediction = read_prediction(path)
        check_same_size(path, prediction, source, target)
        return SparseConfusionMatrix.from_label_maps(target, prediction)

    return pairing.map_pairs_in_threads(compute_matrix, pairs)


def _count_pixels(
    pairs: Pairs,
    matrices: list[SparseConfusionMatrix],
    target_encoding: LabelEncoding,
    prediction_encoding: LabelEncoding,
    class_count: int,
) -> np.ndarray:
    """Return the intersection, target and prediction counts, shaped (images, 3, class_count)."""
    counts = []
    for (source, path), matrix in zip(pairs, matrices, strict=True):
        target = target_encoding.map_to_classes(matrix.target, source)
        prediction = prediction_encoding.map_to_classes(matrix.prediction, path)
        class_matrix = SparseConfusionMatrix(target, prediction, matrix.pixel_counts)
        counts.append(class_matrix.count_class_pixels(class_count))
    return np.stack(counts)
