"""Triton kernels that upsample the rows of logits and compute their cross-entropy in one pass.

Logits are float32 (N, h, C, W): their columns are upsampled already. Up to two such tensors are summed.
"""
# mypy: disable-error-code="no-untyped-def"

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK_WIDTH, BLOCK_CLASSES = 128, 8


@triton.jit
def _locate_row(row, coarse_height, scale, offset):
    """Return the two coarse rows that `row` interpolates, and the weight of the second."""
    position = tl.maximum(row * scale + offset, 0.0)
    upper = tl.minimum(position.to(tl.int32), coarse_height - 1)
    return upper, tl.minimum(upper + 1, coarse_height - 1), position - upper


@triton.jit
def _load_row(logits, image, row, coarse_height, scale, offset, row_size, offsets, mask):
    upper, lower, weight = _locate_row(row, coarse_height, scale, offset)
    start = logits + image * coarse_height * row_size + offsets
    above = tl.load(start + upper.to(tl.int64) * row_size, mask, 0.0)
    return above + weight * (tl.load(start + lower.to(tl.int64) * row_size, mask, 0.0) - above)


@triton.jit
def _forward_kernel(
    label, losses, log_sums, height, width, class_count,
    first, first_height, first_scale, first_offset,
    second, second_height, second_scale, second_offset,
    HAS_SECOND: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    image, row = (tl.program_id(0) // height).to(tl.int64), tl.program_id(0) % height
    columns = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
    mask, pixels, row_size = columns < width, (image * height + row) * width + columns, class_count * width
    target = tl.load(label + pixels, mask, 0).to(tl.int32)
    maximum = tl.full([BLOCK_WIDTH], -3e38, tl.float32)
    total = tl.zeros([BLOCK_WIDTH], tl.float32)
    target_logit = tl.zeros([BLOCK_WIDTH], tl.float32)
    for index in range(class_count):
        offsets = index * width + columns
        z = _load_row(first, image, row, first_height, first_scale, first_offset, row_size, offsets, mask)
        if HAS_SECOND:
            z += _load_row(
                second, image, row, second_height, second_scale, second_offset, row_size, offsets, mask
            )
        ratio = tl.exp(-tl.abs(z - maximum))
        total = tl.where(z > maximum, total * ratio + 1, total + ratio)
        maximum = tl.maximum(maximum, z)
        target_logit = tl.where(target == index, z, target_logit)
    tl.store(losses + pixels, tl.log(total) + (maximum - target_logit), mask)
    tl.store(log_sums + pixels, tl.log(total) + maximum, mask)


@triton.jit
def _backward_kernel(
    label, upstream, log_sums, gradient, height, width, class_count,
    first, first_height, first_scale, first_offset,
    second, second_height, second_scale, second_offset,
    HAS_SECOND: tl.constexpr, BLOCK_WIDTH: tl.constexpr, BLOCK_CLASSES: tl.constexpr,
):  # fmt: skip
    """Each program sums the gradient of one block of a row of `first`, so there are no atomic additions."""
    image, coarse_row = (tl.program_id(0) // first_height).to(tl.int64), tl.program_id(0) % first_height
    columns = tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
    classes = tl.program_id(2) * BLOCK_CLASSES + tl.arange(0, BLOCK_CLASSES)[:, None]
    in_row, row_size = columns < width, class_count * width
    mask, offsets = in_row[None] & (classes < class_count), classes * width + columns[None]
    rows_per_coarse_row = 1 / tl.maximum(first_scale, 1e-6)
    start = tl.maximum((coarse_row - 1 - first_offset) * rows_per_coarse_row, 0.0).to(tl.int32)
    stop = tl.minimum((coarse_row + 1 - first_offset) * rows_per_coarse_row + 1, height).to(tl.int32)
    total = tl.zeros([BLOCK_CLASSES, BLOCK_WIDTH], tl.float32)
    for row in range(start, stop):
        upper, lower, weight = _locate_row(row, first_height, first_scale, first_offset)
        share = tl.where(upper == coarse_row, 1 - weight, 0.0) + tl.where(lower == coarse_row, weight, 0.0)
        z = _load_row(first, image, row, first_height, first_scale, first_offset, row_size, offsets, mask)
        if HAS_SECOND:
            z += _load_row(
                second, image, row, second_height, second_scale, second_offset, row_size, offsets, mask
            )
        pixels = (image * height + row) * width + columns
        probability = tl.exp(z - tl.load(log_sums + pixels, in_row, 0.0)[None])
        is_target = classes == tl.load(label + pixels, in_row, 0).to(tl.int32)[None]
        total += (probability - is_target.to(tl.float32)) * (share * tl.load(upstream + pixels, in_row, 0.0))[
            None
        ]
    tl.store(gradient + (image * first_height + coarse_row) * row_size + offsets, total, mask)


def _list_kernel_arguments(maps: list[Tensor], height: int, align_corners: bool) -> list[Any]:
    """Return the sizes, then each of two maps with its height and the linear map from rows to its rows."""
    arguments: list[Any] = [height, maps[0].shape[3], maps[0].shape[2]]
    for logits in (maps[0], maps[-1]):
        coarse_height = logits.shape[1]
        scale = (coarse_height - 1) / max(1, height - 1) if align_corners else coarse_height / height
        arguments += [logits.contiguous(), coarse_height, scale, 0.0 if align_corners else (scale - 1) / 2]
    return [*arguments, len(maps) > 1, BLOCK_WIDTH]


@torch.library.custom_op("densebench::row_cross_entropy", mutates_args=())
def compute_row_cross_entropy(
    maps: list[Tensor], label: Tensor, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy and the log-sum-exp, both (N, H, W), of `maps` for `label` (N, H, W)."""
    batch_size, height, width = label.shape
    losses, log_sums = maps[0].new_empty(label.shape), maps[0].new_empty(label.shape)
    grid = batch_size * height, triton.cdiv(width, BLOCK_WIDTH)
    arguments = _list_kernel_arguments(maps, height, align_corners)
    with torch.cuda.device_of(label):
        _forward_kernel[grid](label.contiguous(), losses, log_sums, *arguments, num_warps=1)
    return losses, log_sums


@torch.library.custom_op("densebench::row_cross_entropy_backward", mutates_args=())
def _compute_gradient(
    maps: list[Tensor], label: Tensor, upstream: Tensor, log_sums: Tensor, align_corners: bool
) -> Tensor:
    """Return the gradient of the first of `maps`."""
    batch_size, coarse_height, class_count, width = maps[0].shape
    gradient = maps[0].new_empty(maps[0].shape)
    grid = (
        batch_size * coarse_height,
        triton.cdiv(width, BLOCK_WIDTH),
        triton.cdiv(class_count, BLOCK_CLASSES),
    )
    arguments = _list_kernel_arguments(maps, label.shape[1], align_corners)
    with torch.cuda.device_of(label):
        _backward_kernel[grid](
            label.contiguous(),
            upstream.contiguous(),
            log_sums,
            gradient,
            *arguments,
            BLOCK_CLASSES,
            num_warps=2,
        )
    return gradient


def _save_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    maps, label, ctx.align_corners = inputs
    ctx.save_for_backward(label, output[1], *maps)


def _run_backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[list[Tensor], None, None]:
    label, log_sums, *maps = ctx.saved_tensors
    orders = [maps, maps[::-1]][: len(maps)]
    return (
        [_compute_gradient(order, label, upstream, log_sums, ctx.align_corners) for order in orders],
        None,
        None,
    )


compute_row_cross_entropy.register_autograd(_run_backward, setup_context=_save_context)
compute_row_cross_entropy.register_fake(
    lambda maps, label, _: (maps[0].new_empty(label.shape), maps[0].new_empty(label.shape))
)
_compute_gradient.register_fake(lambda maps, *_: maps[0].new_empty(maps[0].shape))
