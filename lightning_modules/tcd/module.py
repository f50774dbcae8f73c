"""TCD as a LightningModule."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from datamodules.contract import IGNORE_INDEX, DatasetInfo, InputError, Sample
from lightning_modules.base.module import Needs
from lightning_modules.base.segmentation import SegmentationModule
from lightning_modules.ops.cross_entropy import compute_padded_cross_entropy
from lightning_modules.tasks.base import compute_masked_mean
from lightning_modules.tasks.segmentation import Segmentation

from .blocks import Fusion, resize_like
from .network import TCDNetwork


class FirstStage(Segmentation):
    """Evaluates the initial map Hp, to show how much the second stage adds."""

    name = "first_stage"
    prefix = "first_stage_"


class TCD(SegmentationModule):
    """RGB-D segmentation with the loss CE(Fp) + `aux_weight` CE(Hp). With `stages=1`, Hp is the prediction.

    docs/tcd.md describes every parameter.
    """

    name = "tcd"
    depth_statistics: Tensor

    def __init__(
        self,
        data: DatasetInfo,
        backbone: str = "resnet50",
        high_width: int = 256,
        low_width: int = 64,
        fusion: Fusion = "dffm",
        mpdm: bool = True,
        dpm: bool = True,
        stages: Literal[1, 2] = 2,
        aux_weight: float = 1.0,
        depth_backbone: str | None = None,
    ) -> None:
        super().__init__(data)
        self.aux_weight = aux_weight
        depth_backbone = depth_backbone or backbone
        self.network = TCDNetwork(
            data.num_classes, backbone, depth_backbone, high_width, low_width, fusion, mpdm, dpm, stages
        )
        # Saved with the weights, which expect this normalization on any dataset.
        self.register_buffer("depth_statistics", torch.tensor([data.depth_mean, data.depth_std]))

    @classmethod
    def needs(cls, **arguments: Any) -> Needs:
        high_width, low_width = arguments.get("high_width", 4), arguments.get("low_width", 1)
        if high_width < 1 or high_width % 4:
            raise InputError(f"model.high_width must be a positive multiple of 4, not {high_width}.")
        if low_width < 1:
            raise InputError(f"model.low_width must be positive, not {low_width}.")
        if not 0 <= arguments.get("aux_weight", 1) < math.inf:
            raise InputError(f"model.aux_weight must be 0 or more, not {arguments['aux_weight']}.")
        inputs = ("image",) if arguments.get("fusion") == "rgb" else ("image", "depth")
        tasks = (Segmentation,) if arguments.get("stages") == 1 else (Segmentation, FirstStage)
        return Needs(inputs, tasks, cls.min_batch)

    def forward(self, image: Tensor, depth: Tensor | None = None) -> dict[str, Tensor]:
        """`depth` is (N, 1, H, W) meters, 0 where unknown. In training, the loss upsamples the logits."""
        if depth is not None:
            mean, std = self.depth_statistics
            depth = torch.where(depth > 0, (depth - mean) / std, 0)
        outputs = self.network(image, depth)
        if self.training:
            return outputs
        hp = resize_like(outputs["h"].float(), image)
        if "correction" not in outputs:
            return outputs | {"segmentation": hp}
        fp = resize_like(outputs["correction"].float(), image) + hp
        return outputs | {"segmentation": fp, "first_stage": hp}

    def loss(self, outputs: dict[str, Tensor], batch: Sample) -> dict[str, Tensor]:
        def compute_cross_entropy(*logits: Tensor) -> Tensor:
            losses = compute_padded_cross_entropy(logits, batch["label"], self.size_multiple)
            return compute_masked_mean(losses, batch["label"] != IGNORE_INDEX)

        if "correction" not in outputs:
            return {"hp": compute_cross_entropy(outputs["h"])}
        terms = {"fp": compute_cross_entropy(outputs["h"], outputs["correction"])}
        if self.aux_weight:
            terms["hp"] = self.aux_weight * compute_cross_entropy(outputs["h"])
        return terms
