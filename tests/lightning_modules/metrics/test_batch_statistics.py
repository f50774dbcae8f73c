"""The statistics that a GPU computes, against those of the host."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode

from datamodules import IGNORE_INDEX, NYUDv2
from lightning_modules import Depth, Segmentation
from tests.support.helpers import make_dataset_info

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))
SHAPES = st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 40))


def compute_both_statistics(task, predictions, targets, device):
    with torch.autocast(device, torch.float16):
        actual = task.compute_batch_statistics(
            *(torch.tensor(x, device=device) for x in (predictions, targets))
        )
    return actual.cpu().numpy(), np.stack(list(map(task.compute_statistics, predictions, targets)))


@pytest.mark.parametrize("device", ["cpu", CUDA])
@given(seed=st.integers(0, 10_000), shape=SHAPES, class_count=st.sampled_from([1, 3, 19, 255]))
def test_class_counts_equal_those_of_the_host(device, seed, shape, class_count):
    labels = np.array([*range(class_count), IGNORE_INDEX], np.uint8)
    maps = np.random.default_rng(seed).choice(labels, (2, *shape))
    task = Segmentation(make_dataset_info(class_count))
    np.testing.assert_array_equal(*compute_both_statistics(task, *maps, device), strict=True)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@given(seed=st.integers(0, 10_000), shape=SHAPES, cap=st.sampled_from([8, 10, 80]), has_crop=st.booleans())
def test_depth_sums_equal_those_of_the_host(device, seed, shape, cap, has_crop):
    rng = np.random.default_rng(seed)
    targets = np.float32(rng.lognormal(1.5, 1.2, shape))
    predictions = np.float32(targets * rng.lognormal(0, 0.4, shape) - 0.3)
    is_special = rng.random(shape) < 0.3
    targets[is_special] = rng.choice([0, 2, cap, np.nan, np.inf], is_special.sum())
    crop = NYUDv2().official_info.depth_crop if has_crop else None
    task = Depth(replace(make_dataset_info(1), depth_cap=cap, depth_crop=crop))
    actual, expected = compute_both_statistics(task, predictions, targets, device)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4, strict=True)


@pytest.mark.parametrize(("task_type", "dtype"), [(Segmentation, torch.uint8), (Depth, torch.float32)])
def test_statistics_do_not_read_tensor_values(task_type, dtype):
    with FakeTensorMode():
        maps = torch.zeros(2, 2, 8, 8, dtype=dtype, device="meta")
        rows = task_type(make_dataset_info(3)).compute_batch_statistics(*maps)
    assert (len(rows), rows.device.type) == (2, "meta")


@pytest.mark.parametrize("task_type", [Segmentation, Depth])
def test_overridden_statistics_are_computed_on_the_host(task_type):
    class CustomTask(task_type):
        def compute_statistics(self, prediction, target):
            return np.ones((1, 2))

    assert CustomTask(make_dataset_info(3)).compute_batch_statistics(*torch.ones(2, 1, 4, 4)) is None
