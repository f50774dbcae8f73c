"""PIDNet's trunk, from the stem to `layer4`, as the timm models `pidnet_s`, `pidnet_m` and `pidnet_l`.

Xu, Xiong and Bhattacharyya, CVPR 2023, arXiv 2206.02066. Attribute names are the authors' checkpoint keys.
The residual blocks here also build the P and D branches in `lightning_modules.pidnet`.
"""

from typing import Any

import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import Tensor, nn


def make_conv(in_channels: int, out_channels: int, kernel: int, stride: int = 1, **options: Any) -> nn.Conv2d:
    """Create a Kaiming-initialized `kernel` x `kernel` convolution with "same" padding and no bias."""
    options = {"padding": kernel // 2, "bias": False} | options
    layer = nn.Conv2d(in_channels, out_channels, kernel, stride, **options)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def make_conv_bn(
    in_channels: int, out_channels: int, kernel: int, stride: int = 1, bias: bool = False
) -> nn.Sequential:
    """Create a `make_conv` convolution followed by batch norm."""
    return nn.Sequential(
        make_conv(in_channels, out_channels, kernel, stride, bias=bias), nn.BatchNorm2d(out_channels)
    )


def _make_shortcut(in_channels: int, out_channels: int, stride: int) -> nn.Module:
    is_identity = in_channels == out_channels and stride == 1
    return nn.Identity() if is_identity else make_conv_bn(in_channels, out_channels, 1, stride)


class BasicBlock(nn.Module):
    """A residual block of two 3x3 convolutions. `relu` applies a ReLU after the sum."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1, relu: bool = True) -> None:
        super().__init__()
        self.conv1, self.bn1 = make_conv_bn(in_channels, out_channels, 3, stride)
        self.conv2, self.bn2 = make_conv_bn(out_channels, out_channels, 3)
        self.downsample = _make_shortcut(in_channels, out_channels, stride)
        self.relu = nn.ReLU(inplace=True) if relu else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn1(self.conv1(x)), inplace=True)
        return self.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(nn.Module):
    """A residual block of 1x1, 3x3 and 1x1 convolutions at `out_channels // 2`, with no final ReLU."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1, self.bn1 = make_conv_bn(in_channels, out_channels // 2, 1)
        self.conv2, self.bn2 = make_conv_bn(out_channels // 2, out_channels // 2, 3, stride)
        self.conv3, self.bn3 = make_conv_bn(out_channels // 2, out_channels, 1)
        self.downsample = _make_shortcut(in_channels, out_channels, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn1(self.conv1(x)), inplace=True)
        y = F.relu(self.bn2(self.conv2(y)), inplace=True)
        return self.bn3(self.conv3(y)) + self.downsample(x)


def make_stage(
    in_channels: int, out_channels: int, depth: int, stride: int = 1, relu: bool = True
) -> nn.Sequential:
    """Create `depth` basic blocks. The first applies `stride`, and `relu=False` affects only the last."""
    layers = []
    for number in range(1, depth + 1):
        layers.append(BasicBlock(in_channels, out_channels, stride, relu or number < depth))
        in_channels, stride = out_channels, 1
    return nn.Sequential(*layers)


class PIDNetTrunk(nn.Module):
    """Map (N, in_chans, H, W) to (N, 8 * width, H / 32, W / 32). Stages have m, m, n and n blocks."""

    def __init__(self, width: int, m: int, n: int, in_chans: int = 3) -> None:
        super().__init__()
        self.conv1 = nn.Sequential(
            *make_conv_bn(in_chans, width, 3, stride=2, bias=True),
            nn.ReLU(inplace=True),
            *make_conv_bn(width, width, 3, stride=2, bias=True),
            nn.ReLU(inplace=True),
        )
        self.layer1 = make_stage(width, width, m)
        self.layer2 = make_stage(width, 2 * width, m, stride=2)
        self.layer3 = make_stage(2 * width, 4 * width, n, stride=2)
        self.layer4 = make_stage(4 * width, 8 * width, n, stride=2)
        self.feature_info = [
            {"num_chs": width * 2**i, "reduction": 4 * 2**i, "module": f"layer{i + 1}"} for i in range(4)
        ]

    def forward(self, x: Tensor) -> Tensor:
        return self.layer4(self.layer3(self.layer2(self.layer1(self.conv1(x)))))


_CONFIG = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD, "first_conv": "conv1.0"}
default_cfgs = generate_default_cfgs({f"pidnet_{size}.untrained": _CONFIG for size in "sml"})


def _filter_trunk_keys(state: dict[str, Tensor], trunk: nn.Module) -> dict[str, Tensor]:
    """Select the trunk's tensors from an official checkpoint, which contains the complete network."""
    state = {key.removeprefix("model."): value for key, value in state.items()}
    return {key: state[key] for key in trunk.state_dict() if key in state}


def _build_trunk(name: str, pretrained: bool, **options: Any) -> nn.Module:
    return build_model_with_cfg(
        PIDNetTrunk,
        name,
        pretrained,
        feature_cfg={"out_indices": (0, 1, 2, 3)},
        pretrained_filter_fn=_filter_trunk_keys,
        kwargs_filter=("num_classes",),
        **options,
    )


@register_model
def pidnet_s(pretrained: bool = False, **options: Any) -> nn.Module:
    """Create the PIDNet-S trunk."""
    return _build_trunk("pidnet_s", pretrained, width=32, m=2, n=3, **options)


@register_model
def pidnet_m(pretrained: bool = False, **options: Any) -> nn.Module:
    """Create the PIDNet-M trunk."""
    return _build_trunk("pidnet_m", pretrained, width=64, m=2, n=3, **options)


@register_model
def pidnet_l(pretrained: bool = False, **options: Any) -> nn.Module:
    """Create the PIDNet-L trunk."""
    return _build_trunk("pidnet_l", pretrained, width=64, m=3, n=4, **options)
