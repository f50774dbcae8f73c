"""PIDNet's four loss terms. No shape depends on a value, so they cause no GPU synchronization."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.contract import IGNORE_INDEX
from lightning_modules.ops.cross_entropy import compute_upsampled_cross_entropy

L0_WEIGHT, L1_WEIGHT = 0.4, 20.0
OHEM_THRESHOLD = 0.9
"""A pixel is hard if the probability of its target class is below this."""
BOUNDARY_THRESHOLD = 0.8


def compute_boundary_target(label: Tensor) -> Tensor:
    """Mark where `label` (N, H, W) differs from a lower, right or diagonal neighbor, dilated by 4x4."""
    height, width = label.shape[-2:]
    padded = F.pad(label, (1, 1, 0, 1), value=IGNORE_INDEX)
    edge = torch.zeros_like(label, dtype=torch.bool)
    for down, right in ((0, 1), (1, -1), (1, 0), (1, 1)):
        neighbor = padded[:, down : down + height, 1 + right : 1 + right + width]
        edge |= (label != neighbor) & (neighbor != IGNORE_INDEX)
    edge = F.pad(edge & (label != IGNORE_INDEX), (2, 1, 2, 1))  # each edge pixel marks offsets -1 to +2
    for shift in (1, 2):
        edge = edge[:, shift:] | edge[:, :-shift]
        edge = edge[:, :, shift:] | edge[:, :, :-shift]
    return edge


def compute_balanced_bce(logits: Tensor, boundary: Tensor) -> Tensor:
    """Return the BCE of `logits` for the bool `boundary`, weighting each class by the other's frequency."""
    positive_fraction = boundary.sum() / boundary.numel()
    weight = torch.where(boundary, 1 - positive_fraction, positive_fraction)
    return F.binary_cross_entropy_with_logits(logits, boundary.to(logits.dtype), weight)


def select_hard_pixels(losses: Tensor, valid: Tensor, min_kept: int) -> Tensor:
    """OHEM: select the `valid` pixels that are hard, or whose loss exceeds the one at rank `min_kept`."""
    candidates = torch.where(valid, losses, -1.0)
    top_losses = candidates.flatten().topk(min(min_kept + 1, losses.numel()), sorted=False).values
    loss_at_rank = torch.where(top_losses < 0, math.inf, top_losses).amin()
    return candidates > loss_at_rank.clamp(max=-math.log(OHEM_THRESHOLD))


class PIDNetLoss(nn.Module):
    """Map `PIDNetwork`'s outputs and `label` (N, H, W) to the weighted terms, skipping absent heads.

    l0 is the P branch's cross-entropy, l1 the D branch's boundary loss, l2 the main cross-entropy, and l3 the
    same on predicted boundaries. `min_kept=None` disables OHEM, and `boundary_aware=False` disables l3.
    """

    weight_by_label: Tensor

    def __init__(
        self,
        class_weights: Sequence[float],
        boundary_aware: bool = True,
        min_kept: int | None = 131072,
        align_corners: bool = True,
    ) -> None:
        super().__init__()
        self.boundary_aware = boundary_aware
        self.min_kept = min_kept
        self.align_corners = align_corners
        weights = F.pad(torch.tensor(class_weights).float(), (0, IGNORE_INDEX + 1 - len(class_weights)))
        self.register_buffer("weight_by_label", weights, persistent=False)

    def forward(
        self, outputs: dict[str, Tensor], label: Tensor, boundary: Tensor | None = None
    ) -> dict[str, Tensor]:
        valid = label != IGNORE_INDEX
        target = (label * valid).long()
        weight = self.weight_by_label.index_select(0, label.flatten().int()).view(label.shape)
        losses = compute_upsampled_cross_entropy(outputs["main"], target, self.align_corners)
        weighted = weight * losses

        def average_losses(mask: Tensor) -> Tensor:
            if self.min_kept is not None:
                mask = select_hard_pixels(losses.detach(), mask, self.min_kept)
            return (weighted * mask).sum() / mask.sum().clamp(min=1)

        terms = {"l2": average_losses(valid)}
        if "aux_p" in outputs:
            auxiliary = compute_upsampled_cross_entropy(outputs["aux_p"], target, self.align_corners)
            terms["l0"] = L0_WEIGHT * (weight * auxiliary).mean()  # ignored pixels count in the mean
        if "aux_d" in outputs:
            boundary_logits = F.interpolate(
                outputs["aux_d"], label.shape[-2:], mode="bilinear", align_corners=self.align_corners
            )[:, 0]
            boundary = compute_boundary_target(label) if boundary is None else boundary
            terms["l1"] = L1_WEIGHT * compute_balanced_bce(boundary_logits, boundary)
            if self.boundary_aware:
                is_boundary = boundary_logits.detach().sigmoid() > BOUNDARY_THRESHOLD
                terms["l3"] = average_losses(valid & is_boundary)
        return {name: terms[name] for name in sorted(terms)}
