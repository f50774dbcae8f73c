"""PIDNet's three branches, as a plain torch module. Attribute names are the official checkpoint keys."""

from dataclasses import dataclass
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from backbones import Backbone
from backbones.pidnet import BasicBlock, Bottleneck, make_conv_bn, make_stage

from .blocks import DAPPM, PAPPM, Add, Bag, Head, LightBag, Pag, resize_like

Lateral = Literal["pag", "add", "none"]
Fusion = Literal["bag", "light-bag", "add"]
PyramidKind = Literal["pappm", "dappm"]


@dataclass(frozen=True)
class PIDNetConfig:
    """The architecture of one PIDNet size. `trunk` is a timm name, and widths are channel counts."""

    trunk: str
    width: int
    p_stage_depth: int
    pyramid_width: int
    head_width: int
    pyramid: PyramidKind
    fusion: Fusion
    wide_d_branch: bool


SMALL = PIDNetConfig("pidnet_s", 32, 2, 96, 128, "pappm", "light-bag", wide_d_branch=False)
MEDIUM = PIDNetConfig("pidnet_m", 64, 2, 96, 128, "pappm", "light-bag", wide_d_branch=False)
LARGE = PIDNetConfig("pidnet_l", 64, 3, 112, 256, "dappm", "bag", wide_d_branch=True)


class PIDNetwork(nn.Module):
    """Map (N, 3, H, W) to stride-8 logits `main` (N, num_classes, h, w).

    With `auxiliary`, also return the heads that were built: `aux_p`, like `main`, and `aux_d` (N, 1, h, w).
    """

    def __init__(
        self,
        num_classes: int,
        config: PIDNetConfig,
        backbone: str | None = None,
        lateral: Lateral = "pag",
        aux_p: bool = True,
        aux_d: bool = True,
        detail_backbone: str | None = None,
    ) -> None:
        super().__init__()
        c = config.width
        strides = [16, 32] if detail_backbone else [8, 16, 32]
        self.backbone = Backbone(backbone or f"{config.trunk}@random", strides)
        # Not in the paper: a transformer has no stride-8 features, so a second backbone can feed P and D.
        self.detail_backbone = Backbone(detail_backbone, [8]) if detail_backbone else None
        c8 = (self.detail_backbone or self.backbone).channels[0]
        c16, c32 = self.backbone.channels[-2:]
        self.adapter = nn.Identity() if c8 == 2 * c else nn.Sequential(*make_conv_bn(c8, 2 * c, 1), nn.ReLU())

        # I: context
        self.layer5 = nn.Sequential(Bottleneck(c32, 16 * c, stride=2), Bottleneck(16 * c, 16 * c))
        self.spp = {"pappm": PAPPM, "dappm": DAPPM}[config.pyramid](16 * c, config.pyramid_width, 4 * c)

        # P: detail
        self.layer3_ = make_stage(2 * c, 2 * c, config.p_stage_depth, relu=False)
        self.layer4_ = make_stage(2 * c, 2 * c, config.p_stage_depth, relu=False)
        self.layer5_ = nn.Sequential(Bottleneck(2 * c, 4 * c))
        self.has_lateral = lateral != "none"
        if self.has_lateral:
            self.compression3, self.compression4 = make_conv_bn(c16, 2 * c, 1), make_conv_bn(c32, 2 * c, 1)
            self.pag3, self.pag4 = ((Pag if lateral == "pag" else Add)(2 * c) for _ in range(2))

        # D: boundaries
        d3 = 2 * c if config.wide_d_branch else c
        self.layer3_d = BasicBlock(2 * c, d3, relu=False)
        self.layer4_d = (
            BasicBlock(d3, 2 * c, relu=False)
            if config.wide_d_branch
            else nn.Sequential(Bottleneck(d3, 2 * c))
        )
        self.layer5_d = nn.Sequential(Bottleneck(2 * c, 4 * c))
        self.diff3, self.diff4 = make_conv_bn(c16, d3, 3), make_conv_bn(c32, 2 * c, 3)

        self.dfm = {"bag": Bag, "light-bag": LightBag, "add": Add}[config.fusion](4 * c)
        self.final_layer = Head(4 * c, config.head_width, num_classes)
        self.seghead_p = Head(2 * c, config.head_width, num_classes) if aux_p else None
        self.seghead_d = Head(2 * c, c, 1) if aux_d else None

    def forward(self, image: Tensor, auxiliary: bool = False) -> dict[str, Tensor]:
        f8, f16, f32 = (self.detail_backbone(image) if self.detail_backbone else []) + self.backbone(image)
        f8 = self.adapter(f8)

        i = resize_like(self.spp(self.layer5(f32)), f8)

        p3 = self.layer3_(f8)
        p3 = F.relu(self.pag3(p3, self.compression3(f16)) if self.has_lateral else p3)
        p4 = self.layer4_(p3)
        p4 = F.relu(self.pag4(p4, self.compression4(f32)) if self.has_lateral else p4)

        d3 = F.relu(self.layer3_d(f8) + resize_like(self.diff3(f16), f8))
        d4 = F.relu(self.layer4_d(d3) + resize_like(self.diff4(f32), f8))

        outputs = {"main": self.final_layer(self.dfm(self.layer5_(p4), i, self.layer5_d(d4)))}
        if auxiliary and self.seghead_p is not None:
            outputs["aux_p"] = self.seghead_p(p3)
        if auxiliary and self.seghead_d is not None:
            outputs["aux_d"] = self.seghead_d(d4)
        return outputs
