"""Test-time augmentation (multi-scale, flips, sliding windows), and the input size for evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import cast

import torch.nn.functional as F
from torch import Tensor, sym_max, sym_min

from datamodules.contract import InputError
from lightning_modules.ops.resize import resize_bilinear

Size = tuple[int, int]
Inputs = dict[str, Tensor]
Network = Callable[[Inputs], dict[str, Tensor]]
"""Maps named inputs (N, C, H, W) to named logits (N, classes, H, W)."""

DEFAULT_SCALES = (0.5, 0.75, 1.0, 1.25, 1.5)
MAX_SCALE = 4
MIN_WINDOW_SIZE = 32


@dataclass(frozen=True)
class Views:
    """Test-time augmentation settings. The default, which is falsy, is one pass over the full image."""

    scales: tuple[float, ...] = ()
    """Class probabilities are summed over these scales, each with and without a horizontal flip."""
    window: Size | None = None
    """Logits are averaged over windows of this (height, width), which overlap by at least a third."""

    def __post_init__(self) -> None:
        if not all(0 < scale <= MAX_SCALE for scale in self.scales):
            raise InputError(f"Scales must be above 0 and up to {MAX_SCALE}, not {list(self.scales)}.")
        if self.window and min(self.window) < MIN_WINDOW_SIZE:
            raise InputError(f"A window's sides must be at least {MIN_WINDOW_SIZE}, not {list(self.window)}.")

    def __bool__(self) -> bool:
        return bool(self.scales or self.window)

    def __str__(self) -> str:
        """Return the name in tables, results and directories. It is empty for the default."""
        names = []
        if self.scales:
            scales = "" if self.scales == DEFAULT_SCALES else " " + "/".join(f"{x:g}" for x in self.scales)
            names.append(f"multi-scale{scales} + flip")
        if self.window:
            names.append(f"sliding {self.window[1]}x{self.window[0]}")
        return ", ".join(names)

    def aggregate_outputs(self, network: Network, inputs: Inputs, size: Size) -> dict[str, Tensor]:
        """Run `network` on each view of `inputs`. Return named class scores (N, classes, *size)."""
        if not self.scales:
            return {name: resize_bilinear(x, size) for name, x in self._run_windows(network, inputs).items()}
        totals: dict[str, Tensor] = {}
        height, width = get_input_size(inputs)
        for scale in self.scales:
            scaled = resize_inputs(inputs, (max(1, round(height * scale)), max(1, round(width * scale))))
            for is_flipped in (False, True):
                view = {name: x.flip(-1) for name, x in scaled.items()} if is_flipped else scaled
                for name, logits in self._run_windows(network, view).items():
                    scores = resize_bilinear(logits.flip(-1) if is_flipped else logits, size)
                    scores = scores.movedim(1, -1).softmax(-1).movedim(-1, 1)
                    totals[name] = totals[name].add_(scores) if name in totals else scores
        return totals

    def _run_windows(self, network: Network, inputs: Inputs) -> dict[str, Tensor]:
        if self.window is None:
            return network(inputs)
        size = get_input_size(inputs)
        totals: dict[str, Tensor] = {}
        window_counts = next(iter(inputs.values())).new_zeros(size)
        for rows, columns in product(*map(_list_window_slices, size, self.window)):
            window_counts[rows, columns] += 1
            for name, logits in network({name: x[..., rows, columns] for name, x in inputs.items()}).items():
                if name not in totals:
                    totals[name] = logits.new_zeros(len(logits), *size, logits.shape[1]).movedim(-1, 1)
                totals[name][..., rows, columns] += logits
        return {name: total.div_(window_counts) for name, total in totals.items()}


def _list_window_slices(length: int, window_size: int) -> list[slice]:
    """The last window ends at the edge. A `length` below `window_size` gives one window."""
    last = max(0, length - window_size)
    return [slice(start, start + window_size) for start in (*range(0, last, window_size * 2 // 3), last)]


def get_input_size(inputs: Inputs) -> Size:
    """Return the (height, width) that all `inputs` share."""
    height, width = next(iter(inputs.values())).shape[-2:]
    return height, width


def resize_inputs(inputs: Inputs, size: Size) -> Inputs:
    """Resize `inputs` to `size`. Depth uses nearest neighbors, so that missing values (0) do not spread."""
    if get_input_size(inputs) == size:
        return inputs
    return {
        name: F.interpolate(x, size, mode="bilinear", antialias=True)
        if name == "image"
        else F.interpolate(x, size, mode="nearest-exact")
        for name, x in inputs.items()
    }


def compute_evaluation_size(size: Size, scoring_size: int | Sequence[int] | None) -> Size:
    """Return the input size for an image of `size`. `scoring_size` caps the long side, or is the (H, W)."""
    if isinstance(scoring_size, Sequence):
        return scoring_size[0], scoring_size[1]
    if not scoring_size:
        return size
    long_side = cast(int, sym_max(*size))  # unlike max, this stays symbolic during export
    capped_side = cast(int, sym_min(scoring_size, long_side))
    height, width = (cast(int, sym_max(1, round(side * capped_side / long_side))) for side in size)
    return height, width
