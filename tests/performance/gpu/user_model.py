"""A user's model with the default loss: a feature pyramid on ResNet-18, with logits at stride 4."""

import torch.nn.functional as F
from torch import nn

from backbones import Backbone
from lightning_modules import SegmentationModule


class Fpn(SegmentationModule):
    def __init__(self, data, backbone: str = "resnet18", width: int = 128):
        super().__init__(data)
        self.backbone = Backbone(backbone, (4, 8, 16, 32))
        self.laterals = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in self.backbone.channels)
        self.head = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, data.num_classes, 1),
        )

    def forward(self, image):
        *finer, x = (lateral(x) for lateral, x in zip(self.laterals, self.backbone(image), strict=True))
        for skip in reversed(finer):
            x = skip + F.interpolate(x, skip.shape[-2:])
        return self.head(x)
