"""Preparing a model for evaluation, prediction and profiling: evaluation mode and conv-BN fusion."""

import torch

from datamodules.contract import InputError, Sample, format_list
from lightning_modules.base.module import BenchmarkModule
from lightning_modules.base.tta import Size
from lightning_modules.base.video import VideoModule
from lightning_modules.ops.conv_bn_fusion import ConvBnFusion, fuse_conv_bn

VERIFICATION_SIZE = (64, 96)


def make_dummy_batch(model: BenchmarkModule, size: Size, object_count: int = 1) -> Sample:
    """Return one random image of `size` (H, W) on the model's device, or a clip of `object_count` objects."""
    height, width = size
    generator = torch.Generator().manual_seed(0)
    time_axis = (3,) if isinstance(model, VideoModule) else ()
    image = torch.randint(256, (1, *time_axis, height, width, 3), generator=generator, dtype=torch.uint8)
    depth = (0.1 + 0.8 * torch.rand(1, *size, generator=generator)) * (model.data.depth_cap or 10)
    masks = torch.zeros(1, 2, *size, dtype=torch.uint8)
    masks[:, :, height // 4 : height - height // 4] = torch.arange(width) * (object_count + 1) // width
    fields = {"image": image.movedim(-1, -3), "depth": depth, "given": masks}
    if unknown := sorted(model.requirements.inputs - fields.keys()):
        raise InputError(f"{type(model).__name__}: cannot generate dummy input for {format_list(unknown)}.")
    return {name: fields[name].to(model.device) for name in model.requirements.inputs}


def optimize_for_inference(model: BenchmarkModule) -> ConvBnFusion:
    """Set `model` to evaluation mode and fuse its batch norms. Closing the result reverts the fusion.

    `model` must be on the CPU, where float32 is exact enough to verify the fusion.
    """
    model.eval().setup("predict")
    try:
        batch = make_dummy_batch(model, VERIFICATION_SIZE)
        return fuse_conv_bn(model, lambda model_copy: model_copy.run(batch))
    except Exception:  # a custom model that cannot be copied or rejects the dummy batch runs unfused
        return ConvBnFusion()
