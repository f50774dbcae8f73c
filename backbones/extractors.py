"""One interface for timm's hierarchical and plain models: a padded image in, NCHW feature levels out."""

import difflib
import inspect
import math
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import timm
import torch
from torch import Tensor, nn

from . import pidnet  # noqa: F401 (registers the trunks with timm)
from .onednn import use_onednn
from .spec import BackboneError, BackboneSpec

DYNAMIC_SIZE_OPTIONS = {"dynamic_img_size": True, "strict_img_size": False}
"""Constructor arguments that let a transformer accept sizes other than its pretraining size."""


class Extractor(nn.Module):
    """`forward` maps an image (N, C, H, W) to the distinct feature levels that the requested strides need."""

    output_indices: list[int]
    """For each requested stride, the index of its level in the output."""
    reductions: list[int]
    """For each requested stride, the actual stride of its level."""
    pretrained_cfg: dict[str, Any]


class PyramidExtractor(Extractor):
    """For a model with several resolutions (ResNet, ConvNeXt, Swin). Each stride uses the nearest level."""

    def __init__(self, spec: BackboneSpec, strides: Sequence[int], **options: Any) -> None:
        super().__init__()
        feature_info = _create_meta_model(spec, features_only=True, **options).feature_info.info
        levels = {level["reduction"]: index for index, level in enumerate(feature_info)}
        self.reductions = [min(levels, key=lambda r: abs(math.log(r / stride))) for stride in strides]
        indices = sorted({levels[reduction] for reduction in self.reductions})
        if spec.file:  # a `features_only` model silently accepts a wrong file, but the full model raises
            _create_model(spec, **options)
        self.model = _create_model(spec, features_only=True, out_indices=indices, **options)
        self.output_indices = [indices.index(levels[reduction]) for reduction in self.reductions]
        self.is_nhwc = getattr(self.model, "output_fmt", None) == "NHWC"

    def forward(self, image: Tensor) -> list[Tensor]:
        return [x.permute(0, 3, 1, 2) if self.is_nhwc else x for x in self.model(image)]


class PlainExtractor(Extractor):
    """For a model with one resolution (ViT). Evenly spaced blocks serve as the levels.

    If `spec.blocks` is set, those blocks are concatenated into a single level for all strides.
    """

    def __init__(self, spec: BackboneSpec, strides: Sequence[int], **options: Any) -> None:
        super().__init__()
        self.model = _create_model(spec, **options)
        blocks = self.model.feature_info
        distinct = sorted(set(strides))
        spaced_indices = [
            math.ceil(len(blocks) * (distinct.index(s) + 1) / len(distinct)) - 1 for s in strides
        ]
        self.concatenate = bool(spec.blocks)
        self.block_indices = [block - 1 for block in spec.blocks] or sorted(set(spaced_indices))
        self.output_indices = [0 if spec.blocks else self.block_indices.index(i) for i in spaced_indices]
        self.reductions = [blocks[0]["reduction"]] * len(strides)
        self.model.prune_intermediate_layers(self.block_indices, prune_norm=False, prune_head=True)

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = self.model.forward_intermediates(
            image, self.block_indices, norm=True, intermediates_only=True
        )
        return [torch.cat(levels, 1)] if self.concatenate else levels


def build_extractor(spec: BackboneSpec, strides: Sequence[int], in_channels: int, dilated: bool) -> Extractor:
    """Create the extractor for `spec` and load its weights. The other parameters are those of `Backbone`."""
    meta_model = _create_meta_model(spec)
    parameters = inspect.signature(type(meta_model)).parameters
    options: dict[str, Any] = {key: value for key, value in DYNAMIC_SIZE_OPTIONS.items() if key in parameters}
    if dilated and _supports_dilation(spec, max(strides)):
        options["output_stride"] = max(strides)
    if not getattr(meta_model, "feature_info", None):
        raise BackboneError(f"timm provides no feature maps for '{spec.name}'. Choose another backbone.")
    extractor_class = PlainExtractor if _count_plain_blocks(meta_model) else PyramidExtractor
    extractor = extractor_class(spec, strides, in_chans=in_channels, **options)
    extractor.pretrained_cfg = getattr(meta_model, "pretrained_cfg", {})
    use_onednn(extractor)
    return extractor


def offered_strides(name: str) -> set[int]:
    """Return the native strides of the backbone `name`, at which `Backbone` does not resample."""
    levels = getattr(_create_meta_model(BackboneSpec.parse(name)), "feature_info", None) or []
    return {level["reduction"] for level in getattr(levels, "info", levels)}


def deepest_stride(name: str, output_stride: int) -> int:
    """Return `output_stride`, or the largest native stride if the backbone `name` cannot be dilated to it."""
    strides = offered_strides(name)
    is_supported = len(strides) < 2 or _supports_dilation(BackboneSpec.parse(name), output_stride)
    return output_stride if is_supported else max(strides)


def validate_spec(spec: BackboneSpec) -> None:
    """Raise `BackboneError` if the model, blocks or file of `spec` do not exist. Allocates no weights."""
    if spec.file and not spec.file.is_file():
        raise BackboneError(f"{spec.file}: no such file. It should contain weights for '{spec.name}'.")
    names = timm.list_models(include_tags=True) + timm.list_models()
    if spec.name not in names and spec.name not in timm.models.get_deprecated_models():
        matches = difflib.get_close_matches(spec.name, names, n=1, cutoff=0.7)
        hint = f"Did you mean '{matches[0]}'?" if matches else "timm.list_models() lists the valid names."
        raise BackboneError(f"timm has no backbone '{spec.name}'. {hint}")
    if spec.blocks:
        block_count = _count_plain_blocks(_create_meta_model(replace(spec, blocks=())))
        if not block_count:
            raise BackboneError(f"'{spec.network}': only a plain transformer accepts a list of blocks.")
        if not 1 <= spec.blocks[0] <= spec.blocks[-1] <= block_count:
            raise BackboneError(f"'{spec.network}': block numbers must be from 1 to {block_count}.")


def _supports_dilation(spec: BackboneSpec, output_stride: int) -> bool:
    try:
        model = _create_meta_model(spec, output_stride=output_stride, features_only=True)
    except (AssertionError, RuntimeError, TypeError, ValueError):
        return False
    return model.feature_info.info[-1]["reduction"] == output_stride


def _count_plain_blocks(model: nn.Module) -> int:
    """Return the block count of a single-resolution `model`, and 0 for any other."""
    levels = getattr(model, "feature_info", None)
    return len(levels) if isinstance(levels, list) and len({x["reduction"] for x in levels}) == 1 else 0


def _create_meta_model(spec: BackboneSpec, **options: Any) -> Any:
    validate_spec(spec)
    with torch.device("meta"):
        return timm.create_model(spec.name, **options)


def _create_model(spec: BackboneSpec, **options: Any) -> Any:
    if not spec.pretrained:
        return timm.create_model(spec.name, **options)
    overlay = {"file": str(spec.file), "custom_load": False} if spec.file else None
    try:
        return timm.create_model(spec.name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # the hub, pickle, safetensors and torch each raise different types
        cause = textwrap.shorten(str(error), 400)
        if spec.file:
            raise BackboneError(f"{spec.file}: not weights for '{spec.name}'. {cause}") from error
        raise BackboneError(
            f"Could not get pretrained weights for '{spec.name}'. {cause}\n"
            f"Pass a local file as '{spec.name}@FILE', or train from scratch with '{spec.name}@random'."
        ) from error
