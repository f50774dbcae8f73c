"""PIDNet S, M and L as LightningModules."""

from dataclasses import replace
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor

from datamodules.contract import IGNORE_INDEX, DatasetInfo, InputError, Sample
from lightning_modules.base.checkpoint import Weights
from lightning_modules.base.segmentation import SegmentationModule

from . import authors, mmsegmentation
from .losses import PIDNetLoss
from .network import LARGE, MEDIUM, SMALL, Fusion, Lateral, PIDNetConfig, PIDNetwork, PyramidKind


class PIDNet(SegmentationModule):
    """Real-time semantic segmentation. The defaults build the official network; None selects by `size`.

    `aux_loss`, `boundary_loss` and `boundary_aware_loss` enable l0, l1 and l3. l3 needs the head that l1
    trains, so it is disabled with l1. docs/pidnet.md describes every parameter.
    """

    size: ClassVar[PIDNetConfig]
    weights_source = authors.WEIGHTS_SOURCE
    alternative_weights = mmsegmentation.list_alternative_weights()
    min_batch = 2  # the pyramid has a batch norm after global pooling
    size_multiple = 8

    def __init__(
        self,
        data: DatasetInfo,
        backbone: str | None = None,
        lateral: Lateral = "pag",
        fusion: Fusion | None = None,
        pyramid: PyramidKind | None = None,
        aux_loss: bool = True,
        boundary_loss: bool = True,
        boundary_aware_loss: bool = True,
        ohem: bool = True,
        min_kept: int = 131072,
        class_weights: list[float] | None = None,
        align_corners: bool = True,
        detail_backbone: str | None = None,
    ) -> None:
        super().__init__(data)
        if min_kept < 1:
            raise InputError(f"model.min_kept must be at least 1, not {min_kept}.")
        self.align_corners = align_corners
        self.class_weights = class_weights or [1.0] * data.num_classes
        config = replace(self.size, fusion=fusion or self.size.fusion, pyramid=pyramid or self.size.pyramid)
        self.network = PIDNetwork(
            data.num_classes, config, backbone, lateral, aux_loss, boundary_loss, detail_backbone
        )
        self.criterion = PIDNetLoss(
            self.class_weights, boundary_aware_loss, min_kept if ohem else None, align_corners
        )

    def forward(self, image: Tensor) -> Tensor | dict[str, Tensor]:
        """Return stride-8 logits: of every head in training, and of the main head otherwise."""
        outputs = self.network(image, auxiliary=self.training)
        return outputs if self.training else outputs["main"]

    def loss(self, outputs: dict[str, Tensor], batch: Sample) -> dict[str, Tensor]:
        if len(self.class_weights) != self.data.num_classes:
            raise InputError(
                f"model.class_weights has {len(self.class_weights)} values, "
                f"but {self.data.name} has {self.data.num_classes} classes."
            )
        bottom, right = (-side % self.size_multiple for side in batch["label"].shape[-2:])
        return self.criterion(outputs, F.pad(batch["label"], (0, right, 0, bottom), value=IGNORE_INDEX))

    def convert_weights(self, weights: Weights) -> Weights:
        if mmsegmentation.is_checkpoint(weights):
            return mmsegmentation.convert_weights(weights, self.state_dict())
        return authors.convert_weights(weights, self.state_dict())


class PIDNetS(PIDNet):
    """Base width 32, with PAPPM and Light-Bag."""

    name = "pidnet-s"
    size = SMALL


class PIDNetM(PIDNet):
    """Base width 64, with PAPPM and Light-Bag."""

    name = "pidnet-m"
    size = MEDIUM


class PIDNetL(PIDNet):
    """Base width 64 and deeper stages, with DAPPM and Bag."""

    name = "pidnet-l"
    size = LARGE
