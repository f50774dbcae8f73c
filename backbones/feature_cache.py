"""Caches a frozen backbone's features, so that each image is processed once."""

import hashlib
from collections.abc import Callable

import torch
from torch import Tensor

DEFAULT_CAPACITY_BYTES = 4 << 30


class FeatureCache:
    """A CPU cache keyed by an image's pixels. Images that exceed `capacity_bytes` are recomputed each time.

    Every image is processed separately and its features are rounded to bfloat16, cached or not. The cache's
    content, which differs after a restart, therefore cannot change a result.
    """

    def __init__(self, capacity_bytes: int = DEFAULT_CAPACITY_BYTES) -> None:
        self.free_bytes = capacity_bytes
        self.entries: dict[tuple[torch.Size, bytes], list[Tensor]] = {}

    def get_features(self, extract: Callable[[Tensor], list[Tensor]], images: Tensor) -> list[Tensor]:
        """Return `extract(images)` for `images` (N, C, H, W). `extract` must treat images independently."""
        levels = zip(*(self._get_entry(extract, image) for image in images.split(1)), strict=True)
        return [torch.cat(level).to(images.dtype, memory_format=torch.channels_last) for level in levels]

    def _get_entry(self, extract: Callable[[Tensor], list[Tensor]], image: Tensor) -> list[Tensor]:
        pixels = image.permute(0, 2, 3, 1).contiguous().view(-1).view(torch.uint8).numpy()
        key = image.shape, hashlib.sha256(pixels.data).digest()
        if key in self.entries:
            return self.entries[key]
        rng_state = torch.get_rng_state()
        features = [x.to(torch.bfloat16, memory_format=torch.channels_last) for x in extract(image)]
        size_bytes = sum(x.nbytes for x in features)
        if size_bytes <= self.free_bytes and torch.equal(rng_state, torch.get_rng_state()):  # no dropout
            self.entries[key] = features
            self.free_bytes -= size_bytes
        return features
