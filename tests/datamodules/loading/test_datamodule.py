import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer

from datamodules import (
    Augmentation,
    BenchmarkDataModule,
    CamVidDataModule,
    DatasetInfo,
    DenseDataset,
    FieldSpec,
    InputError,
    Item,
)
from lightning_modules.pidnet import PIDNetS
from tests.support.datasets.segmentation import save_image, write_random_image

AUGMENTATION = Augmentation(crop=(32, 32), scale=(0.5, 2.1), colour_jitter=0.3)


def test_incomplete_batch_drops_no_image_in_training_or_evaluation(tmp_path):
    for split in ("train", "test"):
        for n in range(5):
            write_random_image(f"camvid/{split}/{split}{n}.png", n)
            save_image(f"camvid/{split}annot/{split}{n}.png", np.full((40, 56), n))
    data = CamVidDataModule(tmp_path, batch_size=2, augmentation=AUGMENTATION)
    assert len({name for batch in data.train_dataloader() for name in batch["id"]}) == 5
    model = PIDNetS(data.info)
    trainer = Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    trainer.test(model, data)
    (counts,) = model.collect_statistics().values()
    assert counts[:, 1, :5].tolist() == (40 * 56 * np.eye(5)).tolist()


class ConstantDataset(DenseDataset):
    """Every item has an 8x8 image, and `pixels` as the field `extra`."""

    name = "constant"
    info = DatasetInfo(name, (), (), fields=("image", "extra"))

    def __init__(self, pixels):
        super().__init__()
        self.pixels = pixels

    def list_split(self, split):
        return [Item(split)]

    def read(self, item, fields):
        return {"image": np.zeros((8, 8, 3), np.uint8), "extra": self.pixels}


@pytest.mark.parametrize("channel_count", [1, 2, 3, 6])
def test_declared_field_is_cast_padded_and_batched_channels_first(channel_count):
    spec = FieldSpec("extra", np.float32, -2, "bilinear", channel_count=channel_count)
    dataset = ConstantDataset(np.ones((8, 8, channel_count), np.float64))
    augmentation = Augmentation(crop=(10, 8))
    data = BenchmarkDataModule(dataset, batch_size=4, augmentation=augmentation, fields=["image", spec])
    target = next(iter(data.train_dataloader()))["extra"]
    assert (target.shape, target.dtype) == ((4, channel_count, 10, 8), torch.float32)
    assert (target[:, :, :8] == 1).all()
    assert (target[:, :, 8:] == -2).all()
    assert next(iter(data.test_dataloader()))["extra"].shape == (1, channel_count, 8, 8)


def test_training_on_an_undeclared_field_is_rejected():
    with pytest.raises(InputError, match=r"'extra'.*FieldSpec"):
        BenchmarkDataModule(ConstantDataset(np.ones((8, 8)))).train_dataloader()


def test_lossy_cast_to_declared_integer_dtype_is_rejected():
    fields = ["image", FieldSpec("extra", np.uint8, 0)]
    data = BenchmarkDataModule(ConstantDataset(np.full((8, 8), 300)), fields=fields)
    with pytest.raises(InputError, match=r"extra of test .*uint8"):
        next(iter(data.test_dataloader()))
