"""Cross-entropy of low-resolution logits against full-size labels, without storing the upsampled logits.

Bilinear upsampling is one matrix product for the columns and one for the rows. A band of rows is therefore
upsampled, reduced and discarded while it is in the cache, and recomputed in the backward pass.
"""

import logging
import math
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.contract import IGNORE_INDEX

CPU_BAND_ELEMENTS = 1 << 21
GPU_BAND_ELEMENTS = 1 << 26
"""Upsampled logits per band: few enough for a CPU's cache, and enough to saturate a GPU."""
CPU_MAX_ROWS, CPU_MAX_COLUMNS = 8, 32
"""Per matrix product. Interpolation matrices are banded, so a larger block would be mostly zeros."""
LN_2 = math.log(2)


def compute_upsampled_cross_entropy(
    logits: Tensor | Sequence[Tensor], label: Tensor, align_corners: bool
) -> Tensor:
    """Return (N, H, W) losses of upsampled `logits` (N, C, h, w) for int64 `label` (N, H, W) in 0..C-1.

    If `logits` is a sequence, its maps may differ in size, and are summed after upsampling.
    """
    maps = [logits] if isinstance(logits, Tensor) else logits
    columns = [_make_interpolation_matrix(x, -1, label.shape[-1], align_corners) for x in maps]
    if (
        label.is_cuda
        and len(maps) <= 2
        and all(x.dtype == torch.float32 for x in maps)
        and _is_triton_usable()
    ):
        return _compute_with_triton(maps, columns, label, align_corners)
    rows = [_make_interpolation_matrix(x, -2, label.shape[-2], align_corners) for x in maps]
    return _BandedCrossEntropy.apply(label[:, :, None], rows, columns, *maps)


def compute_padded_cross_entropy(logits: Sequence[Tensor], label: Tensor, multiple: int) -> Tensor:
    """Like `compute_upsampled_cross_entropy`, for `logits` of an image that was padded to a `multiple`.

    Pixels where `label` is IGNORE_INDEX get the loss of class 0, which the caller must mask.
    """
    height, width = label.shape[-2:]
    padded = F.pad(label.masked_fill(label == IGNORE_INDEX, 0), (0, -width % multiple, 0, -height % multiple))
    return compute_upsampled_cross_entropy(logits, padded.long(), align_corners=False)[:, :height, :width]


def _compute_with_triton(
    maps: Sequence[Tensor], columns: Sequence[Tensor], label: Tensor, align_corners: bool
) -> Tensor:
    from .cross_entropy_triton import compute_row_cross_entropy

    with torch.autocast(label.device.type, enabled=False):
        widened = [x.transpose(1, 2).contiguous() @ matrix.T for x, matrix in zip(maps, columns, strict=True)]
    return compute_row_cross_entropy(widened, label, align_corners)[0]


@torch.compiler.assume_constant_result
def _is_triton_usable() -> bool:
    return _verify_triton()


@cache
def _verify_triton() -> bool:
    """Return whether the Triton kernels run on this GPU, and match torch's losses and gradients."""
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cuda", enabled=False):
            values = torch.arange(2 * 11 * 35, dtype=torch.float32, device="cuda").square().sin()
            maps = [
                values.view(2, 11, 5, 7).requires_grad_(),
                values[:132].view(2, 11, 2, 3).requires_grad_(),
            ]
            label = torch.arange(2 * 16 * 48, device="cuda").view(2, 16, 48) % 11
            columns = [_make_interpolation_matrix(x, -1, 48, False) for x in maps]
            actual = _compute_with_triton(maps, columns, label, False)
            upsampled = [F.interpolate(x, (16, 48), mode="bilinear") for x in maps]
            expected = F.cross_entropy(upsampled[0] + upsampled[1], label, reduction="none")
            results = [(x, torch.autograd.grad(x.square().sum(), maps)) for x in (actual, expected)]
            torch.testing.assert_close(*results, rtol=1e-2, atol=0.1)  # admits TF32 matrix products
    except Exception as error:  # Triton or a C compiler is absent, or the GPU is too old
        cause = textwrap.shorten(str(error), 200)
        logging.getLogger(__name__).warning("Cross-entropy continues without Triton: %s", cause)
        return False
    return True


def _make_interpolation_matrix(logits: Tensor, axis: int, size: int, align_corners: bool) -> Tensor:
    """Return torch's own interpolation weights for `axis`, as (size, logits.shape[axis])."""
    identity = torch.eye(logits.shape[axis], dtype=logits.dtype, device=logits.device)
    return F.interpolate(identity[None], size, mode="linear", align_corners=align_corners)[0].T.contiguous()


def _split_matrix(matrix: Tensor, step: int) -> Iterator[tuple[slice, slice]]:
    """Yield slices of `step` rows of an interpolation `matrix`, with the columns that can be nonzero."""
    size, source_size = matrix.shape
    margin = 1 + source_size // size
    for start in range(0, size, step):
        source_start = max(0, start * source_size // size - margin)
        source_stop = (start + step) * source_size // size + margin + 1
        yield slice(start, start + step), slice(source_start, source_stop)


def _should_use_small_blocks(x: Tensor) -> bool:
    """Small blocks fit a CPU's cache, but torch.compile would unroll the loop over them."""
    return x.device.type == "cpu" and not torch.compiler.is_compiling()


def _split_columns(matrix: Tensor) -> Iterator[tuple[slice, slice]]:
    return _split_matrix(matrix, CPU_MAX_COLUMNS if _should_use_small_blocks(matrix) else len(matrix))


def _upsample_width(logits: Tensor, matrix: Tensor) -> Tensor:
    """Map `logits` (N, C, h, w) to (N, h, C, W)."""
    flattened = logits.transpose(1, 2).flatten(0, 2).contiguous()
    wide = flattened.new_zeros(len(flattened), len(matrix))
    for strip, source in _split_columns(matrix):
        wide[:, strip].addmm_(flattened[:, source], matrix[strip, source].T)
    return wide.view(len(logits), logits.shape[2], logits.shape[1], -1)


def _upsample_width_backward(gradient: Tensor, matrix: Tensor) -> Tensor:
    """Map `gradient` (N, h, C, W) to (N, C, h, w)."""
    flattened = gradient.flatten(0, 2)
    narrow = flattened.new_zeros(len(flattened), matrix.shape[1])
    for strip, source in _split_columns(matrix):
        narrow[:, source].addmm_(flattened[:, strip], matrix[strip, source])
    return narrow.view(*gradient.shape[:3], -1).transpose(1, 2)


def _upsample_bands(
    wide_maps: Sequence[Tensor], rows: Sequence[Tensor]
) -> Iterator[tuple[slice, Sequence[slice], Tensor]]:
    """Yield each band's row slice, its source slice in each map, and its summed logits (N, band, C, W)."""
    batch_size, _, num_classes, width = wide_maps[0].shape
    row_elements = batch_size * num_classes * width
    if _should_use_small_blocks(wide_maps[0]):
        band_height = min(CPU_BAND_ELEMENTS // row_elements, CPU_MAX_ROWS)
    else:
        band_height = GPU_BAND_ELEMENTS // row_elements
    for blocks in zip(*(_split_matrix(matrix, max(1, band_height)) for matrix in rows), strict=True):
        band, sources = blocks[0][0], [source for _, source in blocks]
        operands = zip(wide_maps, rows, sources, strict=True)
        terms = [matrix[band, source] @ wide[:, source].flatten(2) for wide, matrix, source in operands]
        yield band, sources, reduce(Tensor.add_, terms).view(batch_size, -1, num_classes, width)


class _BandedCrossEntropy(torch.autograd.Function):
    """`label` is (N, H, 1, W). Each of `maps` has an interpolation matrix in `rows` and in `columns`.

    Logits are scaled to base 2: on a CPU, exp2 is much faster than exp, especially where it underflows.
    """

    @staticmethod
    def forward(ctx: Any, label: Tensor, rows: list[Tensor], columns: list[Tensor], *maps: Tensor) -> Tensor:
        wide_maps = [_upsample_width(x, matrix / LN_2) for x, matrix in zip(maps, columns, strict=True)]
        losses, log_sums = (wide_maps[0].new_empty(label.shape) for _ in range(2))
        for band, _, logits in _upsample_bands(wide_maps, rows):
            maximum = logits.amax(2, keepdim=True)
            target_logit = logits.sub_(maximum).gather(2, label[:, band])
            log_sum = logits.exp2_().sum(2, keepdim=True).log2_()
            losses[:, band] = log_sum - target_logit
            log_sums[:, band] = log_sum + maximum
        ctx.rows, ctx.columns = rows, columns
        ctx.save_for_backward(label, log_sums, *wide_maps)
        return losses.squeeze(2) * LN_2

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        label, log_sums, *wide_maps = ctx.saved_tensors
        gradients = [torch.zeros_like(wide) for wide in wide_maps]
        with torch.autocast(label.device.type, enabled=False):
            for band, sources, logits in _upsample_bands(wide_maps, ctx.rows):
                weight = grad_output[:, band, None]
                band_gradient = logits.sub_(log_sums[:, band]).exp2_().mul_(weight)
                band_gradient = band_gradient.scatter_add_(2, label[:, band], -weight).flatten(2)
                for gradient, matrix, source in zip(gradients, ctx.rows, sources, strict=True):
                    contribution = matrix[band, source].T @ band_gradient
                    gradient[:, source] += contribution.view_as(gradient[:, source])
            return None, None, None, *map(_upsample_width_backward, gradients, ctx.columns)
