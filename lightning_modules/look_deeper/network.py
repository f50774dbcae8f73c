"""Look Deeper's encoder, and its two decoders, which share features at three stages."""

import torch
from torch import Tensor, nn

from backbones import Backbone
from lightning_modules.ops.layers import make_conv_norm
from lightning_modules.ops.resize import resize_bilinear

WIDTH_MULTIPLIERS = (8, 4, 2, 1, 1)
"""The channel counts of the decoder stages, at strides 32 to 2, as multiples of `width`."""


def _make_up_convolution(in_channels: int, out_channels: int) -> nn.Sequential:
    conv = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class LSU(nn.Module):
    """Lateral sharing unit: adds learned multiples of the depth and semantic maps `d` and `s` to both."""

    def __init__(self) -> None:
        super().__init__()
        # Zeros make it the identity at initialization.
        self.phi_d, self.phi_s, self.gamma_d, self.gamma_s = (nn.Parameter(torch.zeros(())) for _ in range(4))

    def forward(self, d: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        return d + self.phi_d * d + self.phi_s * s, s + self.gamma_d * d + self.gamma_s * s


class Decoder(nn.Module):
    """One decoder's layers. `LookDeeperNetwork` calls the `stages`, because LSUs run between them."""

    def __init__(self, in_channels: int, width: int, out_channels: int, suc: bool) -> None:
        super().__init__()
        widths = [width * factor for factor in WIDTH_MULTIPLIERS]
        self.stages = nn.ModuleList(
            [make_conv_norm(in_channels, widths[0], 1), *map(_make_up_convolution, widths, widths[1:])]
        )
        self.skips = nn.ModuleList(nn.Conv2d(w, width, 1, bias=False) for w in widths[:-1] if suc)
        self.head = make_conv_norm(width, width, 3)
        self.output = nn.Conv2d(width, out_channels, 1)

    def forward(self, stage_outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the semi-dense up-skip sum (SUC) `o` of `stage_outputs`, and its logits, at stride 2."""
        o = stage_outputs[-1]
        for skip, x in zip(self.skips, stage_outputs, strict=False):
            o = o + resize_bilinear(skip(x), o.shape[-2:])
        return o, self.output(self.head(o))


class LookDeeperNetwork(nn.Module):
    """`num_classes=None` omits the semantic decoder. Disabled modules are not built."""

    def __init__(self, num_classes: int | None, backbone: str, width: int, lsu: bool, suc: bool) -> None:
        super().__init__()
        self.encoder = Backbone(backbone, strides=[32])
        (channels,) = self.encoder.channels
        self.depth = Decoder(channels, width, 1, suc)
        nn.init.constant_(self.depth.output.get_parameter("bias"), -1)
        self.semantic = Decoder(channels, width, num_classes, suc) if num_classes else None
        self.lsus = nn.ModuleList(LSU() for _ in range(3) if lsu and num_classes)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        """Return, at stride 2, the depth features `o`, the depth logit `z` and the semantic `logits`."""
        d = s = self.encoder(image)[0]
        depth_maps, semantic_maps = [], []
        for index, stage in enumerate(self.depth.stages):
            d = stage(d)
            depth_maps.append(d)
            if self.semantic:
                s = self.semantic.stages[index](s)
                semantic_maps.append(s)
            if 1 <= index <= len(self.lsus):
                d, s = self.lsus[index - 1](d, s)
        o, z = self.depth(depth_maps)
        return {"o": o, "z": z} | ({"logits": self.semantic(semantic_maps)[1]} if self.semantic else {})
