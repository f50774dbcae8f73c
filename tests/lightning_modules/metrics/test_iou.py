"""IoU from pixel counts, and their accumulation over batches."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchmetrics.functional.classification import multiclass_jaccard_index

from datamodules import IGNORE_INDEX
from lightning_modules.metrics import iou
from lightning_modules.metrics.per_image import PerImageStatistics


def count_pixels(num_classes, *pairs):
    return np.stack(
        [
            iou.SparseConfusionMatrix.from_label_maps(np.uint8(t), np.uint8(p)).count_class_pixels(
                num_classes
            )
            for t, p in pairs
        ]
    )


def test_absent_class_is_nan_and_predicted_only_class_is_zero():
    assert iou.compute_metrics(count_pixels(3, ([0, 1], [0, 1])))["miou"] == 100
    assert np.isnan(iou.compute_class_iou(count_pixels(3, ([0, 1], [0, 1])))[2])
    assert iou.compute_metrics(count_pixels(3, ([0, 1], [0, 2]))) == {
        "miou": pytest.approx(100 / 3),
        "pixel_acc": 50,
        "mean_acc": 50,
    }


def test_single_pixel_and_strided_view_are_counted():
    assert count_pixels(2, ([[1]], [[1]])).tolist() == [[[0, 1]] * 3]
    columns = np.uint8([[0, 1], [0, 1], [0, 0]])
    matrix = iou.SparseConfusionMatrix.from_label_maps(columns[:, 0], columns[:, 1])
    assert matrix.count_class_pixels(2).tolist() == [[1, 0], [3, 0], [1, 2]]


def test_ignored_target_is_skipped_and_ignored_prediction_is_a_miss():
    pair = [IGNORE_INDEX, 0, 1, 1], [0, 0, 1, IGNORE_INDEX]
    assert iou.compute_class_iou(count_pixels(2, pair)).tolist() == [100, 50]


@pytest.mark.parametrize("batch_size", [1, 2])
def test_pixels_are_pooled_at_every_batch_size(batch_size):
    rows, accumulator = count_pixels(2, ([1], [1]), ([1] * 9, [1] + [0] * 8)), PerImageStatistics()
    for indices in torch.arange(2).split(batch_size):
        accumulator.update(indices, rows[indices.numpy()])
    assert iou.compute_class_iou(accumulator.compute())[1] == 20


def test_repeated_image_counts_once():
    rows, accumulator = count_pixels(2, ([0], [0]), ([0], [1]), ([0], [1])), PerImageStatistics()
    accumulator.update(torch.tensor([0, 2, 1, 0]), rows[[0, 2, 1, 0]])
    assert iou.compute_metrics(accumulator.compute())["pixel_acc"] == pytest.approx(100 / 3)


def test_counts_are_exact_beyond_float32_under_autocast():
    large_map, accumulator = np.zeros((4097, 4097), np.uint8), PerImageStatistics().to(torch.bfloat16)
    with torch.autocast("cpu"):
        accumulator.update(torch.tensor([0]), count_pixels(1, (large_map, large_map)))
        assert accumulator.compute().ravel().tolist() == [16_785_409] * 3


@given(st.integers(0, 1000), st.integers(2, 255), st.integers(1, 4))
def test_miou_matches_torchmetrics(seed, num_classes, image_count):
    rng = np.random.default_rng(seed)
    target, random_labels = rng.integers(num_classes, size=(2, image_count, 9, 11))
    prediction = np.where(rng.random(target.shape) < 0.6, target, random_labels)
    target[rng.random(target.shape) < 0.2] = IGNORE_INDEX
    expected = multiclass_jaccard_index(
        torch.tensor(prediction), torch.tensor(target), num_classes, ignore_index=IGNORE_INDEX
    )
    actual = iou.compute_metrics(count_pixels(num_classes, *zip(target, prediction, strict=True)))["miou"]
    assert actual == pytest.approx(100 * expected.item(), abs=1e-4)
