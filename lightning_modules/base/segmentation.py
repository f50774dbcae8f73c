"""The base class of semantic segmentation models."""

from lightning_modules.tasks.segmentation import Segmentation

from .module import BenchmarkModule


class SegmentationModule(BenchmarkModule):
    """Implement `forward`: a normalized image (N, 3, H, W) to logits (N, classes, h, w), at any stride."""

    tasks = (Segmentation,)
