"""Replacements for operators whose default ONNX translation is wrong at some input sizes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class DynamicSizeOperators(TorchFunctionMode):
    """Replaces adaptive pooling, which would keep its traced windows, and `nearest`, whose ties differ."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.interpolate and kwargs["mode"] == "nearest" and isinstance(kwargs["size"], Sequence):
            return _resize_nearest(args[0], kwargs["size"])
        pools: dict[Any, Callable] = {F.adaptive_avg_pool2d: _pool_average, F.adaptive_max_pool2d: _pool_max}
        return pools.get(func, func)(*args, **kwargs)


def _resize_nearest(x: Tensor, size: Sequence[int]) -> Tensor:
    """Compute the source indices in float32, as torch does."""
    for axis, length in enumerate(size, 2):
        scale = torch.full((), x.shape[axis], dtype=torch.float32) / length
        x = x.index_select(axis, (torch.arange(length) * scale).long().clamp(max=x.shape[axis] - 1))
    return x


def _pool_average(x: Tensor, output_size: Any) -> Tensor:
    if output_size in (1, (1, 1)):
        return x.mean((-2, -1), keepdim=True)
    rows, columns = (mask / mask.sum(1, keepdim=True) for mask in _make_window_masks(x, output_size))
    return rows @ x @ columns.T


def _pool_max(x: Tensor, output_size: Any, return_indices: bool = False) -> Tensor:
    """`return_indices` is always False: for True, torch dispatches to another function."""
    for mask in _make_window_masks(x, output_size):
        x = torch.where(mask, x.mT.unsqueeze(-2), -torch.inf).amax(-1)
    return x


def _make_window_masks(x: Tensor, output_size: Any) -> Iterator[Tensor]:
    """Yield for rows, then columns, a bool (output length, input length): whether a window covers a pixel."""
    size = output_size if isinstance(output_size, Sequence) else (output_size, output_size)
    for length, requested_length in zip(x.shape[-2:], size, strict=True):
        count = length if requested_length is None else requested_length
        pixel, window = torch.arange(length), torch.arange(count)[:, None]
        yield ((pixel + 1) * count > window * length) & (pixel * count < (window + 1) * length)
