"""The adapter between a timm model and a decoder."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling, is_exporting

from .extractors import build_extractor
from .feature_cache import FeatureCache
from .spec import BackboneError, BackboneSpec


class Backbone(nn.Module):
    """Map a normalized image (N, in_channels, H, W) to one (N, channels[i], ceil(H / s), ceil(W / s))
    feature map per stride s in `strides`. A stride that the model lacks is resampled from the nearest level.

    `name` is `NAME[:BLOCKS][@FILE]`: see `BackboneSpec`. With `dilated`, later stages use dilation to stay at
    `max(strides)`, if the model supports it. `mean` and `std` are the RGB statistics that the weights
    expect; the caller applies them.
    """

    channels: list[int]
    mean: Tensor
    std: Tensor
    feature_cache: FeatureCache | None = None
    """Set it for training on repeated images, if `is_cacheable`."""

    def __init__(
        self, name: str, strides: Sequence[int], in_channels: int = 3, dilated: bool = False
    ) -> None:
        super().__init__()
        if not strides or min(strides) < 1:
            raise BackboneError(f"A backbone needs positive strides, not {list(strides)}.")
        self.strides = list(strides)
        self.in_channels = in_channels
        self.extractor = build_extractor(BackboneSpec.parse(name), strides, in_channels, dilated)
        config = self.extractor.pretrained_cfg
        self.register_buffer("mean", torch.tensor(config.get("mean", IMAGENET_DEFAULT_MEAN)))
        self.register_buffer("std", torch.tensor(config.get("std", IMAGENET_DEFAULT_STD)))
        self.eval()
        self._detect_size_constraints(pretrained_size=config.get("input_size", (3, 224, 224))[-1])
        with torch.enable_grad():
            features = self(torch.zeros(1, in_channels, 64, 64))
            self._freeze_unused_parameters(features)
        self.channels = [x.shape[1] for x in features]
        self.train()

    def forward(self, image: Tensor) -> list[Tensor]:
        height, width = image.shape[-2:]
        bottom, right = self._get_padding(height), self._get_padding(width)
        if is_exporting() or bottom or right:  # an exported graph must also accept sizes that need padding
            image = F.pad(image, (0, right, 0, bottom))
        extract: Callable[[Tensor], list[Tensor]] = self._extract_tiled if self.is_tiled else self.extractor
        if self.feature_cache and self.training and not image.requires_grad:
            extract = partial(self.feature_cache.get_features, extract)
        levels = extract(image)
        features: dict[int, Tensor] = {}
        sources = zip(self.strides, self.extractor.output_indices, self.extractor.reductions, strict=True)
        for stride, index, reduction in sources:
            if stride not in features:
                # A level covers the padded image, so it is resampled before the padding is cropped.
                rows, columns = _get_output_size((height, width), stride)
                features[stride] = _resample_level(levels[index], image, reduction, stride)[
                    ..., :rows, :columns
                ]
        return [features[stride] for stride in self.strides]

    @property
    def is_cacheable(self) -> bool:
        """Whether it is frozen and has no batch norm, which would make features depend on the batch."""
        has_batch_norm = any(hasattr(module, "running_mean") for module in self.modules())
        return not (has_batch_norm or any(parameter.requires_grad for parameter in self.parameters()))

    def _get_padding(self, size: int) -> int:
        # Export needs sym_max, which torch 2.11 cannot compile.
        padded = cast(int, (max if is_dynamo_compiling() else torch.sym_max)(size, self.min_size))
        if self.size_multiple != 1 or self.strides != self.extractor.reductions:
            for multiple in (max(self.strides), self.size_multiple):
                padded = (padded + multiple - 1) // multiple * multiple
        return padded - size

    def _extract_tiled(self, image: Tensor) -> list[Tensor]:
        """Run a fixed-size model on independent tiles, and concatenate each level."""
        rows = [
            [self.extractor(tile) for tile in row.split(self.size_multiple, 3)]
            for row in image.split(self.size_multiple, 2)
        ]
        levels = range(len(rows[0][0]))
        return [torch.cat([torch.cat([tile[i] for tile in row], 3) for row in rows], 2) for i in levels]

    def _detect_size_constraints(self, pretrained_size: int) -> None:
        """Set `size_multiple`, `is_tiled` and `min_size` by running the model on several input sizes."""
        reductions = self.extractor.reductions
        coarsest = max(reductions)
        odd_size = (2 * coarsest + 1, 3 * coarsest + 1)
        multiple: int | None = 1  # if the model rounds sizes up, as a ResNet does
        if self._probe_size(*odd_size) != [_get_output_size(odd_size, r) for r in reductions]:
            # 32 is a candidate because some models run their later stages even when these are not requested.
            factors = {coarsest: (3, 5), max(32, coarsest): (3, 5), pretrained_size: (1, 2)}
            multiple = next((m for m, (h, w) in factors.items() if self._probe_size(m * h, m * w)), None)
        self.size_multiple = multiple or pretrained_size
        self.is_tiled = multiple is None
        accepts_smallest = self.is_tiled or self._probe_size(self.size_multiple, self.size_multiple)
        self.min_size = 1 if accepts_smallest else max(96, 3 * coarsest)

    @torch.no_grad()
    def _probe_size(self, height: int, width: int) -> list[torch.Size]:
        """Return the size of each stride's level for this input size, or [] if the model rejects it."""
        try:
            levels = self.extractor(torch.zeros(1, self.in_channels, height, width))
            return [levels[index].shape[2:] for index in self.extractor.output_indices]
        except (AssertionError, RuntimeError, ValueError):
            return []

    def _freeze_unused_parameters(self, features: list[Tensor]) -> None:
        """DDP fails on trainable parameters without gradients, such as those after the last level."""
        parameters = [p for p in self.parameters() if p.requires_grad]
        gradients = torch.autograd.grad([x.sum() for x in features], parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)


def find_backbones(module: nn.Module) -> list[Backbone]:
    """Return every `Backbone` in `module`, in registration order."""
    if isinstance(module, Backbone):
        return [module]
    # `modules()` and `children()` hash the model's metrics, which torch.compile cannot trace.
    children = (child for child in module._modules.values() if child is not None)
    return [backbone for child in children for backbone in find_backbones(child)]


def _get_output_size(size: Sequence[int], stride: int) -> tuple[int, ...]:
    return tuple((side + stride - 1) // stride for side in size)


def _resample_level(level: Tensor, image: Tensor, reduction: int, stride: int) -> Tensor:
    """Resize `level`, computed from `image` at the stride `reduction`, to `stride`."""
    if reduction == stride and level.shape[2:] == _get_output_size(image.shape[2:], stride):
        return level
    scale = [(image.shape[axis] / stride + 1e-6) / level.shape[axis] for axis in (2, 3)]
    if is_exporting() and image.shape[2:] == tuple(side * reduction for side in level.shape[2:]):
        scale = [reduction / stride] * 2  # the same factor, as a constant that is valid at every size
    return F.interpolate(level, scale_factor=scale, mode="bilinear")
