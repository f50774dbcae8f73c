"""TCD's four modules. Feature maps are (N, width, h, w)."""

from typing import Literal

import torch
from torch import Tensor, nn

from lightning_modules.ops.layers import make_conv_norm
from lightning_modules.ops.resize import resize_bilinear

Fusion = Literal["dffm", "sum", "rgb"]


def _make_gate(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.Sigmoid())


def resize_like(x: Tensor, reference: Tensor) -> Tensor:
    """Bilinearly resize `x` (N, C, h, w) to the spatial size of `reference`."""
    return resize_bilinear(x, reference.shape[-2:])


class DFFM(nn.Module):
    """Depth filter and fusion module: a gate g weights the `rgb` features, and 1 - g the `depth` features."""

    def __init__(self, rgb_channels: int, depth_channels: int, width: int, fusion: Fusion) -> None:
        super().__init__()
        self.fusion = fusion
        self.project_rgb = make_conv_norm(rgb_channels, width, 1)
        if fusion != "rgb":
            self.project_depth = make_conv_norm(depth_channels, width, 1)
        if fusion == "dffm":
            self.gate = _make_gate(2 * width, width)
            self.integrate = make_conv_norm(2 * width, width, 3)

    def forward(self, rgb: Tensor, depth: Tensor | None) -> Tensor:
        r = self.project_rgb(rgb)
        if self.fusion == "rgb":
            return r
        d = self.project_depth(depth)
        if self.fusion == "sum":
            return r + d
        g = self.gate(torch.cat([r, d], 1))
        return r + self.integrate(torch.cat([g * r, (1 - g) * d], 1))


class MPDM(nn.Module):
    """Modified pyramid dilated module: a residual block of four parallel dilated convolutions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                make_conv_norm(width, width // 4, 1), make_conv_norm(width // 4, width // 4, 3, dilation)
            )
            for dilation in (1, 3, 5, 7)
        )
        self.merge = make_conv_norm(width, width, 3, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.merge(torch.cat([branch(x) for branch in self.branches], 1)))


class Cascade(nn.Module):
    """Decode maps `x`, `y`, `z` (finest first) to logits at the size of `x`. Coarser maps gate finer ones."""

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.z_on_y, self.y_on_x, self.z_on_x = (_make_gate(width, width) for _ in range(3))
        self.merge_y, self.merge_x = (make_conv_norm(2 * width, width, 3) for _ in range(2))
        self.classifier = nn.Conv2d(width, num_classes, 1)

    def forward(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        gated_y = y * resize_like(self.z_on_y(z), y)
        gated_x = x * resize_like(self.y_on_x(y), x) * resize_like(self.z_on_x(z), x)
        u = self.merge_y(torch.cat([gated_y, resize_like(z, y)], 1))
        return self.classifier(self.merge_x(torch.cat([gated_x, resize_like(u, x)], 1)))


class DPM(nn.Module):
    """Detail polishing module: gates the shallow features `x` by `guidance`, an embedding of Hp."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = _make_gate(2 * width, width)
        self.polish = make_conv_norm(width, width, 3)

    def forward(self, x: Tensor, guidance: Tensor) -> Tensor:
        return self.polish(x * self.gate(torch.cat([x, resize_like(guidance, x)], 1)))
