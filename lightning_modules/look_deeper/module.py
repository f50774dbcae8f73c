"""Look Deeper as a LightningModule."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from datamodules.contract import MIN_DEPTH_METERS, DatasetInfo, InputError, Sample
from lightning_modules.base.depth import DepthModule
from lightning_modules.base.module import Needs
from lightning_modules.ops.cross_entropy import compute_padded_cross_entropy
from lightning_modules.ops.resize import resize_bilinear
from lightning_modules.tasks.depth import Depth
from lightning_modules.tasks.segmentation import Segmentation

from . import losses
from .losses import DepthWeight, Distance
from .network import LookDeeperNetwork


class LookDeeper(DepthModule):
    """Depth and segmentation from RGB. `semantic=False` needs no labels. See docs/look-deeper.md."""

    name = "look-deeper"
    heat_maps = ("attention",)
    d_max: Tensor

    def __init__(
        self,
        data: DatasetInfo,
        backbone: str = "resnet50",
        width: int = 64,
        depth_weight: DepthWeight = "attention",
        distance: Distance = "l1",
        gradient_loss: Literal["joint", "depth", "none"] = "joint",
        focal_gamma: float = 2.0,
        lsu: bool = True,
        suc: bool = True,
        semantic: bool = True,
    ) -> None:
        super().__init__(data)
        self.depth_weight = depth_weight
        self.distance = distance
        self.gradient_loss = gradient_loss
        self.focal_gamma = focal_gamma
        self.semantic = semantic
        self.protocol = Depth(data).protocol
        self.network = LookDeeperNetwork(data.num_classes if semantic else None, backbone, width, lsu, suc)
        self.register_buffer("d_max", torch.tensor(self.protocol.cap))

    @classmethod
    def needs(cls, **arguments: Any) -> Needs:
        if arguments.get("width", 1) < 1:
            raise InputError(f"model.width must be positive, not {arguments['width']}.")
        if not 0 <= arguments.get("focal_gamma", 2) < math.inf:
            raise InputError(f"model.focal_gamma must be 0 or more, not {arguments['focal_gamma']}.")
        tasks = (Depth, Segmentation) if arguments.get("semantic", True) else (Depth,)
        return Needs(cls.inputs, tasks, cls.min_batch)

    def on_train_start(self) -> None:
        """Set `d_max` from the training dataset. Evaluation on another dataset keeps the stored value."""
        super().on_train_start()
        self.d_max.fill_(self.protocol.cap)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        """Return `depth` (N, 1, H, W) in meters, and stride-2 semantic `logits`, which the loss upsamples."""
        outputs = self.network(image)
        features = outputs.pop("o")
        depth_logits = resize_bilinear(outputs.pop("z").float(), image.shape[-2:])
        outputs["depth"] = (self.d_max * depth_logits.sigmoid()).clamp(min=MIN_DEPTH_METERS)
        if not self.training:
            outputs["attention"] = features.float().square().sum(1, keepdim=True)
            if self.semantic:
                outputs["segmentation"] = outputs["logits"]
        return outputs

    def loss(self, outputs: dict[str, Tensor], batch: Sample) -> dict[str, Tensor]:
        valid = self.protocol.get_valid_mask(batch["depth_truth"])
        prediction = torch.where(valid, outputs["depth"][:, 0], 1)
        target = torch.where(valid, batch["depth_truth"], 1)
        options = self.protocol.cap, self.depth_weight, self.distance
        terms = {"l_da": losses.compute_attention_loss(prediction, target, valid, *options)}
        if self.gradient_loss != "none":
            label = batch["label"] if self.semantic and self.gradient_loss == "joint" else None
            terms["l_jg"] = losses.compute_gradient_loss(prediction, target, valid, label)
        if self.semantic:
            cross_entropy = compute_padded_cross_entropy(
                [outputs["logits"]], batch["label"], self.size_multiple
            )
            terms["l_sf"] = losses.compute_focal_loss(cross_entropy, batch["label"], self.focal_gamma)
        return terms

    def training_step(self, batch: Sample, batch_index: int) -> Tensor:
        for number, lsu in enumerate(self.network.lsus, 1):
            self.log_training_metrics({f"lsu{number}_{name}": x for name, x in lsu.named_parameters()})
        return super().training_step(batch, batch_index)
