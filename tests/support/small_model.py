"""A two-layer segmentation model, and a one-step fit for it."""

from pathlib import Path

from lightning.pytorch import Trainer
from torch import nn

from datamodules import Augmentation, ScenesDataModule
from lightning_modules import SegmentationModule
from tests.support.helpers import QUIET_TRAINER_OPTIONS


class SmallModel(SegmentationModule):
    def __init__(self, data, notes: Path = Path("notes.txt"), width=4, pooled=False, **extra):
        super().__init__(data)
        pool = nn.AdaptiveAvgPool2d(1) if pooled else nn.Identity()
        self.model = nn.Sequential(
            nn.Conv2d(3, width, 1), pool, nn.BatchNorm2d(width), nn.Conv2d(width, data.num_classes, 1)
        )

    def forward(self, image):
        return self.model(image)


def fit_one_step(model, batch_size=2, **options):
    trainer = Trainer(
        max_steps=1, limit_val_batches=0, enable_checkpointing=False, **QUIET_TRAINER_OPTIONS | options
    )
    trainer.fit(model, ScenesDataModule(batch_size=batch_size, augmentation=Augmentation(crop=(32, 32))))
    return trainer
