"""DeepLabv3+ on a timm backbone, as FEELVOS's feature extractor."""

import torch
from torch import Tensor, nn

from backbones import Backbone, deepest_stride
from lightning_modules.ops.layers import make_conv_norm
from lightning_modules.ops.resize import resize_bilinear

STRIDE = 4


def _make_sep_conv(channels: int, out_channels: int, rate: int = 1) -> nn.Sequential:
    """Create a 3x3 depthwise convolution with dilation `rate` and a pointwise one, with norms and ReLUs."""
    depthwise = nn.Conv2d(channels, channels, 3, padding=rate, dilation=rate, groups=channels, bias=False)
    pointwise = make_conv_norm(channels, out_channels, 1)
    return nn.Sequential(depthwise, nn.BatchNorm2d(channels), nn.ReLU(inplace=True), *pointwise)


class ASPP(nn.Module):
    """Atrous spatial pyramid pooling: map (N, in_channels, h, w) at `output_stride` to (N, width, h, w)."""

    def __init__(self, in_channels: int, width: int, output_stride: int) -> None:
        super().__init__()
        dilated = (_make_sep_conv(in_channels, width, rate * 16 // output_stride) for rate in (6, 12, 18))
        self.branches = nn.ModuleList([make_conv_norm(in_channels, width, 1), *dilated])
        self.pooled = make_conv_norm(in_channels, width, 1)
        self.merge = nn.Sequential(make_conv_norm(5 * width, width, 1), nn.Dropout(0.1))

    def forward(self, x: Tensor) -> Tensor:
        maps = [branch(x) for branch in self.branches]
        pooled = self.pooled(x.mean((2, 3), keepdim=True)).expand_as(maps[0])
        return self.merge(torch.cat([*maps, pooled], 1))


class DeepLab(nn.Module):
    """Map (N, 3, H, W) to features (N, width, H / 4, W / 4), and the backbone's fine and coarse maps."""

    def __init__(self, backbone: str, width: int, output_stride: int) -> None:
        super().__init__()
        self.stride = deepest_stride(backbone, output_stride)
        self.backbone = Backbone(backbone, [STRIDE, self.stride], dilated=True)
        fine_channels, coarse_channels = self.backbone.channels
        detail_channels = max(1, 3 * width // 16)
        self.aspp = ASPP(coarse_channels, width, self.stride)
        self.details = make_conv_norm(fine_channels, detail_channels, 1)
        self.decoder = nn.Sequential(
            _make_sep_conv(width + detail_channels, width), _make_sep_conv(width, width)
        )

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fine, coarse = self.backbone(image)
        context = self.upsample_like(self.aspp(coarse), fine)
        return self.decoder(torch.cat([context, self.details(fine)], 1)), fine, coarse

    def upsample_like(self, coarse: Tensor, fine: Tensor) -> Tensor:
        """Upsample `coarse` by an integer factor and crop it to `fine`, so that they align at any size."""
        size = [side * self.stride // STRIDE for side in coarse.shape[2:]]
        with torch.autocast(coarse.device.type, enabled=False):  # CUDA autocast would upcast to float32
            return resize_bilinear(coarse, size)[..., : fine.shape[2], : fine.shape[3]]
