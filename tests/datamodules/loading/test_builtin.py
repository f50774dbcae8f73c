from pathlib import Path

import pytest

from datamodules import Augmentation, CamVidDataModule, CityscapesDataModule, PascalContextDataModule
from tests.support.datasets import segmentation

DATA = Path("data")


@pytest.mark.parametrize(
    ("write_dataset", "module"),
    [
        (segmentation.write_cityscapes, CityscapesDataModule),
        (segmentation.write_camvid_color, CamVidDataModule),
        (segmentation.write_camvid_segnet, CamVidDataModule),
        (segmentation.write_pascal_context, PascalContextDataModule),
    ],
)
def test_datamodule_batches_follow_contract_despite_system_files(write_dataset, module):
    write_dataset(DATA)
    for path in list(DATA.rglob("*.*")):
        for system_file in (f"._{path.name}", ".DS_Store", "Thumbs.db", f"__MACOSX/{path.name}"):
            (path.parent / system_file).parent.mkdir(exist_ok=True)
            (path.parent / system_file).write_bytes(b"\0\5\26\7")
    data = module(DATA, batch_size=2, augmentation=Augmentation(crop=(48, 32)))
    batch = next(iter(data.train_dataloader()))
    assert (batch["image"].shape, batch["label"].shape) == ((2, 3, 48, 32), (2, 48, 32))
    assert {str(batch[field].dtype) for field in ("image", "label")} == {"torch.uint8"}
    assert [int(sample["index"]) for sample in data.test_dataloader()] == [0, 1]
    assert len(data.val_dataloader()) == 2
