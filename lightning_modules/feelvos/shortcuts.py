"""The `primed` option, which is not in the paper: two learned shortcuts that track before any training."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

INITIAL_NORMS = (0.9, 0.7)
"""The initial L2 norms of the projected fine and coarse maps."""
INITIAL_CUE_WEIGHTS = {"first": -12.0, "previous": -12.0, "mask": 0.0}
"""These assign each cell to the object with the smallest sum of the two distances."""


class BackboneShortcut(nn.Module):
    """Project each backbone map to `dimensions` channels and a learned L2 norm, to add to the embedding."""

    def __init__(self, channels: list[int], dimensions: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Conv2d(c, dimensions, 1, bias=False) for c in channels)
        for weight in self.projections.parameters():
            nn.init.orthogonal_(weight)
        self.lengths = nn.Parameter(torch.tensor(INITIAL_NORMS))

    def forward(self, *maps: Tensor) -> list[Tensor]:
        operands = zip(self.projections, self.lengths, maps, strict=True)
        return [length * F.normalize(projection(x)) for projection, length, x in operands]


class CueShortcut(nn.Module):
    """Map `cues` (objects, cues, h, w) to their weighted sum (objects, h, w), to add to the logits."""

    def __init__(self, cues: list[str]) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.tensor([INITIAL_CUE_WEIGHTS[cue] for cue in cues]))

    def forward(self, cues: Tensor) -> Tensor:
        return (cues * self.weights[:, None, None]).sum(1)
