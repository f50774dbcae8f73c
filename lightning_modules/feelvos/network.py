"""The embedding layer and the dynamic head. Without batch norm, both depend on their initialization."""

import torch
from torch import Tensor, nn

MAX_CELLS_PER_CHUNK = 1 << 17
"""Limits the head's memory: cells summed over the objects of one call, about five objects at 480p."""


def _make_conv(
    in_channels: int, out_channels: int, kernel: int, std: float, groups: int = 1, bias: bool = True
) -> nn.Conv2d:
    conv = nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2, groups=groups, bias=bias)
    nn.init.trunc_normal_(conv.weight, std=std, a=-2 * std, b=2 * std)
    if conv.bias is not None:
        nn.init.zeros_(conv.bias)
    return conv


class SepConv(nn.Module):
    """Depthwise conv, ReLU and pointwise conv, initialized with the standard deviations `stds`."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel: int, stds: tuple[float, float], bias: bool = True
    ) -> None:
        super().__init__()
        self.depthwise = _make_conv(in_channels, in_channels, kernel, stds[0], groups=in_channels)
        self.pointwise = _make_conv(in_channels, out_channels, 1, stds[1], bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.pointwise(self.depthwise(x).relu_())


class Embedding(SepConv):
    """Map (N, in_channels, h, w) to (N, dimensions, h, w). Small weights keep distances unsaturated."""

    def __init__(self, in_channels: int, dimensions: int) -> None:
        super().__init__(in_channels, dimensions, 3, (0.03, 0.03))
        with torch.no_grad():
            self.depthwise.weight[0, 0, 1, 1] += 1
            self.pointwise.weight[..., 0, 0] += torch.eye(dimensions, in_channels)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features).relu_()


class DynamicHead(nn.Module):
    """Four 7x7 separable convolutions and a logit layer, with the same weights for every object.

    The first is a sum over input channels, so it is split into `shared`, which runs once on the features, and
    `own`, which runs on each object's cues.
    """

    def __init__(self, feature_channels: int, cue_count: int, width: int) -> None:
        super().__init__()
        stds = (0.33, 0.06)
        self.shared = SepConv(feature_channels, width, 7, stds)
        self.own = SepConv(cue_count, width, 7, stds, bias=False)
        rest = (layer for _ in range(3) for layer in (SepConv(width, width, 7, stds), nn.ReLU(inplace=True)))
        self.rest = nn.Sequential(*rest, _make_conv(width, 1, 1, 0.01))

    def forward(self, features: Tensor, cues: Tensor, clip_indices: Tensor | None = None) -> Tensor:
        """Map `features` (1, C, h, w) and `cues` (objects, cues, h, w) to logits (objects, h, w).

        If `clip_indices` (objects,) has each object's clip, `features` is (clips, C, h, w).
        """
        shared = self.shared(features)
        cues = cues.contiguous(memory_format=torch.channels_last)
        if clip_indices is None:
            chunks = cues.split(max(1, MAX_CELLS_PER_CHUNK // cues[0, 0].numel()))
        else:  # `index_select` returns a contiguous tensor, so the channels move last for it
            shared, chunks = shared.movedim(1, -1).index_select(0, clip_indices).movedim(-1, 1), (cues,)
        return torch.cat([self.rest((shared + self.own(chunk)).relu_()) for chunk in chunks])[:, 0]
