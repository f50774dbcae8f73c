"""PIDNet's fusion modules, pooling pyramids and head. Attribute names are the official checkpoint keys."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from backbones.pidnet import make_conv, make_conv_bn


def resize_like(x: Tensor, reference: Tensor) -> Tensor:
    """Bilinearly resize `x` (N, C, h, w) to the spatial size of `reference`."""
    return F.interpolate(x, reference.shape[-2:], mode="bilinear", align_corners=False)


def _make_preact_conv(in_channels: int, out_channels: int, kernel: int, groups: int = 1) -> nn.Sequential:
    conv = make_conv(in_channels, out_channels, kernel, groups=groups)
    return nn.Sequential(nn.BatchNorm2d(in_channels), nn.ReLU(inplace=True), conv)


class Pag(nn.Module):
    """Pixel-attention-guided fusion: blends context `y` into detail `x`, weighted by their similarity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.f_x = make_conv_bn(width, width // 2, 1)
        self.f_y = make_conv_bn(width, width // 2, 1)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        similarity = (self.f_x(x) * resize_like(self.f_y(y), x)).sum(1, keepdim=True).sigmoid()
        return x + similarity * (resize_like(y, x) - x)


class Bag(nn.Module):
    """Boundary-attention-guided fusion: selects detail `p` where `d` is high, and context `i` elsewhere."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = _make_preact_conv(width, width, 3)

    def forward(self, p: Tensor, i: Tensor, d: Tensor) -> Tensor:
        return self.conv(i + d.sigmoid() * (p - i))


class LightBag(nn.Module):
    """Bag with two 1x1 convolutions instead of the 3x3."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_p = make_conv_bn(width, width, 1)
        self.conv_i = make_conv_bn(width, width, 1)

    def forward(self, p: Tensor, i: Tensor, d: Tensor) -> Tensor:
        boundary = d.sigmoid()
        return self.conv_p((1 - boundary) * i + p) + self.conv_i(i + boundary * p)


class Add(nn.Module):
    """Replaces Pag or Bag in ablations: sums its inputs at the size of `x`."""

    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        return sum((resize_like(other, x) for other in others), x)


class PyramidPooling(nn.Module):
    """Pools context at five scales of `width` channels each, and keeps the input's spatial size."""

    def __init__(self, in_channels: int, width: int, out_channels: int) -> None:
        super().__init__()
        self.scale0 = _make_preact_conv(in_channels, width, 1)
        pools = [*(nn.AvgPool2d(2 * s + 1, stride=s, padding=s) for s in (2, 4, 8)), nn.AdaptiveAvgPool2d(1)]
        self.scale1, self.scale2, self.scale3, self.scale4 = (
            nn.Sequential(pool, *_make_preact_conv(in_channels, width, 1)) for pool in pools
        )
        self.compression = _make_preact_conv(5 * width, out_channels, 1)
        self.shortcut = _make_preact_conv(in_channels, out_channels, 1)

    def aggregate_scales(self, s0: Tensor, pooled: list[Tensor]) -> list[Tensor]:
        """Combine the unpooled map `s0` with the four upsampled `pooled` maps, finest first."""
        raise NotImplementedError

    def forward(self, z: Tensor) -> Tensor:
        s0 = self.scale0(z)
        pooled = [resize_like(scale(z), z) for scale in (self.scale1, self.scale2, self.scale3, self.scale4)]
        return self.compression(torch.cat([s0, *self.aggregate_scales(s0, pooled)], 1)) + self.shortcut(z)


class PAPPM(PyramidPooling):
    """Parallel aggregation: one grouped convolution processes all scales."""

    def __init__(self, in_channels: int, width: int, out_channels: int) -> None:
        super().__init__(in_channels, width, out_channels)
        self.scale_process = _make_preact_conv(4 * width, 4 * width, 3, groups=4)

    def aggregate_scales(self, s0: Tensor, pooled: list[Tensor]) -> list[Tensor]:
        return [self.scale_process(torch.cat([s + s0 for s in pooled], 1))]


class DAPPM(PyramidPooling):
    """Deep aggregation: each scale is added to the output of the next finer one."""

    def __init__(self, in_channels: int, width: int, out_channels: int) -> None:
        super().__init__(in_channels, width, out_channels)
        processes = [_make_preact_conv(width, width, 3) for _ in range(4)]
        self.process1, self.process2, self.process3, self.process4 = processes

    def aggregate_scales(self, s0: Tensor, pooled: list[Tensor]) -> list[Tensor]:
        outputs = [s0]
        processes = self.process1, self.process2, self.process3, self.process4
        for process, s in zip(processes, pooled, strict=True):
            outputs.append(process(s + outputs[-1]))
        return outputs[1:]


class Head(nn.Module):
    """Map (N, in_channels, h, w) to logits (N, out_channels, h, w) through `width` hidden channels."""

    def __init__(self, in_channels: int, width: int, out_channels: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(in_channels), make_conv(in_channels, width, 3)
        self.bn2, self.conv2 = nn.BatchNorm2d(width), make_conv(width, out_channels, 1, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(F.relu(self.bn1(x), inplace=True))
        return self.conv2(F.relu(self.bn2(x), inplace=True))
