"""Look Deeper's three loss terms. `prediction` and `target` (meters), `valid` and `label` are (N, H, W).

`target` must be finite even where it is not `valid`, because NaN times zero is NaN.
"""

from typing import Literal

import torch
from torch import Tensor

from datamodules.contract import IGNORE_INDEX
from lightning_modules.tasks.base import compute_masked_mean

DepthWeight = Literal["attention", "alpha", "uniform"]
Distance = Literal["l1", "l2"]

EDGE_WEIGHT = 0.1
FOCAL_WEIGHT = 0.25


def compute_regularizer(prediction: Tensor, target: Tensor) -> Tensor:
    """Return lambda in [0, 1), which keeps a gradient on wrong near pixels although their alpha is small."""
    log_depths = prediction.log1p(), target.log1p()
    return 1 - torch.minimum(*log_depths) / torch.maximum(*log_depths)


def compute_attention_loss(
    prediction: Tensor,
    target: Tensor,
    valid: Tensor,
    d_max: float,
    weight: DepthWeight = "attention",
    distance: Distance = "l1",
) -> Tensor:
    """Return L_DA: the `distance` weighted by alpha + lambda (detached), with alpha = `target` / `d_max`."""
    attention = target / d_max
    if weight != "alpha":
        attention = attention + compute_regularizer(prediction.detach(), target)
    if weight == "uniform":
        attention = compute_masked_mean(attention, valid)
    error = (prediction - target).abs() if distance == "l1" else (prediction - target).square()
    return compute_masked_mean(attention * error, valid)


def apply_sobel(x: Tensor) -> Tensor:
    """Return the horizontal and vertical gradients of `x` (N, H, W), per pixel, as (2, N, H - 2, W - 2)."""
    dx, dy = x[..., 2:] - x[..., :-2], x[:, 2:] - x[:, :-2]
    horizontal = (dx[:, :-2] + dx[:, 2:]).add(dx[:, 1:-1], alpha=2)
    vertical = (dy[..., :-2] + dy[..., 2:]).add(dy[..., 1:-1], alpha=2)
    return torch.stack([horizontal, vertical]) / 8


def _erode_mask(mask: Tensor) -> Tensor:
    rows = mask[:, :-2] & mask[:, 1:-1] & mask[:, 2:]
    return rows[..., :-2] & rows[..., 1:-1] & rows[..., 2:]


def is_segment_interior(label: Tensor) -> Tensor:
    """Return (N, H - 2, W - 2): whether the 3x3 window of `label` has one valid class. There E is 0."""
    rows = (label[:, :-2] == label[:, 1:-1]) & (label[:, 2:] == label[:, 1:-1])
    center = label[:, 1:-1, 1:-1]
    is_uniform = (label[:, 1:-1, :-2] == center) & (label[:, 1:-1, 2:] == center)
    return rows[..., :-2] & rows[..., 1:-1] & rows[..., 2:] & is_uniform & (center != IGNORE_INDEX)


def compute_gradient_loss(
    prediction: Tensor, target: Tensor, valid: Tensor, label: Tensor | None = None
) -> Tensor:
    """Return L_JG = G(1) + 0.1 G(E). G(E) penalizes depth gradients inside segments, and needs `label`."""
    gradient = apply_sobel(prediction)
    error = (gradient - apply_sobel(target)).abs()
    if label is not None:
        semantic_error = torch.where(is_segment_interior(label), gradient.abs(), error)
        error = error.add(semantic_error, alpha=EDGE_WEIGHT)
    return compute_masked_mean(error.sum(0), _erode_mask(valid))


def compute_focal_loss(cross_entropy: Tensor, label: Tensor, gamma: float = 2.0) -> Tensor:
    """Return L_SF from the per-pixel `cross_entropy` (-ln p), with the focusing exponent `gamma`."""
    miss_probability = -torch.expm1(-cross_entropy)
    losses = miss_probability.clamp(min=1e-12) ** gamma * cross_entropy
    return FOCAL_WEIGHT * compute_masked_mean(losses, label != IGNORE_INDEX)
