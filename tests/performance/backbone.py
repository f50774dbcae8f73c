"""A frozen transformer's feature maps of one image, uncached and cached."""

from functools import partial

import timm
import torch

from backbones import Backbone
from backbones.feature_cache import FeatureCache
from tests.performance.benchmark import Benchmark

NAME, SIZE = "vit_base_patch14_reg4_dinov2", (224, 336)


def create_image():
    return torch.randn(1, 3, *SIZE, generator=torch.Generator().manual_seed(0))


def summarize_maps(maps):
    return maps[0][0, :8].mean((1, 2))


@torch.no_grad()
def run_backbone(weights, use_cache, clock):
    backbone, image = Backbone(f"{NAME}:12@{weights}", [14]), create_image()
    backbone.feature_cache = FeatureCache() if use_cache else None
    clock.repeat_workload(lambda: backbone(image), summarize_maps)


@torch.no_grad()
def run_timm(weights, clock):
    network, image = timm.create_model(NAME, checkpoint_path=weights, dynamic_img_size=True), create_image()
    clock.repeat_workload(
        lambda: network.forward_intermediates(image, 1, norm=True, intermediates_only=True), summarize_maps
    )


def list_benchmarks(work_directory, options):
    torch.save(timm.create_model(NAME).state_dict(), weights := work_directory / "backbone.pth")
    for condition, use_cache, tolerance in (("uncached", False, 1e-4), ("cached", True, 1e-2)):
        candidates = partial(run_backbone, weights, use_cache), partial(run_timm, weights)
        workload = f"A frozen DINOv2-B at {SIZE[1]}x{SIZE[0]}, {condition}"
        yield Benchmark(workload, "timm", *candidates, None, 7, tolerance=tolerance)
