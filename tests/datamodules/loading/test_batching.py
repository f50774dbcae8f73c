"""Grouping images by size, and copying batches to the device."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Trainer

from datamodules import Scenes, ScenesDataModule
from datamodules.loading.batching import MAX_PENDING_BATCHES, concatenate_batches, group_batches
from tests.support.helpers import QUIET_TRAINER_OPTIONS
from tests.support.small_model import SmallModel


@given(st.lists(st.integers(1, 6), max_size=60), st.integers(1, 12))
def test_each_image_is_in_one_bounded_batch_and_few_are_pending(widths, max_pixels):
    indices = []

    def load_images():
        for index, width in enumerate(widths):
            assert index - len(indices) <= MAX_PENDING_BATCHES * max_pixels
            yield {"image": torch.full((1, width), index), "id": [index]}

    for group in group_batches(load_images(), lambda batch: max(1, max_pixels // batch["image"].numel())):
        batch = concatenate_batches(group)
        assert batch["image"][:, 0].tolist() == batch["id"]
        assert len(group) == 1 or batch["image"].numel() <= max_pixels
        indices += batch["id"]
    assert sorted(indices) == list(range(len(widths)))


def test_alternating_sizes_fill_their_batches():
    batches = [{"image": torch.zeros(1, 1 + index % 2)} for index in range(18)]
    assert [len(group) for group in group_batches(batches, lambda _: 4)] == [4, 4, 4, 4, 1, 1]


def test_transfer_hook_of_the_model_is_called():
    class MarkingModel(SmallModel):
        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            self.transferred_ids = batch["id"]
            return batch

    model = MarkingModel(Scenes.info)
    Trainer(**QUIET_TRAINER_OPTIONS).test(model, ScenesDataModule(test_images=1), verbose=False)
    assert len(model.transferred_ids) == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_copy_neither_lags_behind_nor_overwrites_a_batch_in_use():
    data, device, sums = ScenesDataModule(), torch.device("cuda", 0), []
    batches = [{"image": torch.full((1 << 24,), n, dtype=torch.uint8).pin_memory()} for n in range(40)]
    for index, batch in enumerate(batches):
        image = data.transfer_batch_to_device(batch, device, 0)["image"]
        if index >= 20:
            torch.cuda._sleep(10_000_000)
        sums.append(image.sum())
    assert torch.stack(sums).tolist() == [n << 24 for n in range(40)]
