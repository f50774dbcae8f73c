"""The base class of depth estimation models."""

from lightning_modules.tasks.depth import Depth

from .module import BenchmarkModule


class DepthModule(BenchmarkModule):
    """Implement `forward`: a normalized image (N, 3, H, W) to depth in meters (N, 1, h, w), at any stride."""

    tasks = (Depth,)
