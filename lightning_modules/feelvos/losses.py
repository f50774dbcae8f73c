"""Bootstrapped cross-entropy: the mean of each sample's top-k pixel losses."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.contract import IGNORE_INDEX


def compute_top_k(pixel_count: int, final_fraction: float, progress: float) -> int:
    """Return k, which falls linearly from `pixel_count` to its `final_fraction` at `progress` 0.5."""
    return max(1, math.floor(pixel_count * (1 - (1 - final_fraction) * min(1, 2 * progress)) + 1e-6))


def compute_bootstrapped_cross_entropy(logits: Tensor, target: Tensor, top_k: int | Tensor) -> Tensor:
    """Average each sample's `top_k` largest losses at valid pixels, for (N, C, H, W) and (N, H, W) inputs.

    If `top_k` is a scalar tensor, no shape depends on it, at the cost of a full sort.
    """
    losses = F.cross_entropy(logits, target.long(), ignore_index=IGNORE_INDEX, reduction="none").flatten(1)
    if isinstance(top_k, Tensor):
        ranks = torch.arange(losses.shape[1], device=losses.device)
        largest = losses.sort(descending=True).values.masked_fill(ranks >= top_k, 0)
    else:
        largest = losses.topk(top_k, sorted=False).values
    valid_counts = (target != IGNORE_INDEX).flatten(1).sum(1)
    return (largest.sum(1) / valid_counts.clamp(min=1).clamp(max=top_k)).mean()
