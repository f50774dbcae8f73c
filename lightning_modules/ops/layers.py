"""The convolution block that the decoders share."""

from torch import nn


def make_conv_norm(
    in_channels: int, out_channels: int, kernel: int, dilation: int = 1, relu: bool = True
) -> nn.Sequential:
    """Create a `kernel` x `kernel` convolution with "same" padding, batch norm and, with `relu`, a ReLU."""
    padding = dilation * (kernel // 2)
    conv = nn.Conv2d(in_channels, out_channels, kernel, padding=padding, dilation=dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), *([nn.ReLU(inplace=True)] if relu else []))
