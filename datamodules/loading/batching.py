"""Groups evaluation images of equal size into batches.

A size is only known after decoding, so workers load single images. The main process groups them, and they are
concatenated on the device, where the copy is cheapest.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from datamodules.contract import Sample

BatchSizeFunction = Callable[[Sample], int]
"""Maps a batch of one image to the maximum size of the batch that it may join."""
MAX_PENDING_BATCHES = 2
"""Incomplete groups together hold about this many batches."""


class BatchGroup(list[Sample]):
    """Batches of one image each, whose tensors have equal shapes."""


class GroupingDataLoader(DataLoader[Sample]):
    """A loader of single images that yields the `group_batches` of them. Their count is not known."""

    def __init__(self, *arguments: Any, get_batch_size: BatchSizeFunction, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.get_batch_size = get_batch_size

    def __iter__(self) -> Iterator[BatchGroup]:  # type: ignore[override]
        return group_batches(super().__iter__(), self.get_batch_size)

    def __len__(self) -> int:
        raise TypeError("The batch count depends on the images' sizes. Use len(loader.sampler) for images.")


def group_batches(batches: Iterable[Sample], get_batch_size: BatchSizeFunction) -> Iterator[BatchGroup]:
    """Yield each of the single-image `batches` once, in groups of equal shapes of up to `get_batch_size`."""
    pending: dict[tuple[int, Hashable], BatchGroup] = {}
    for batch in batches:
        shapes = tuple((name, x.shape, x.dtype) for name, x in batch.items() if isinstance(x, Tensor))
        pending.setdefault((get_batch_size(batch), shapes), BatchGroup()).append(batch)
        fill_ratios = {key: len(group) / key[0] for key, group in pending.items()}
        fullest = max(fill_ratios, key=fill_ratios.__getitem__)
        if fill_ratios[fullest] >= 1 or sum(fill_ratios.values()) > MAX_PENDING_BATCHES:
            yield pending.pop(fullest)
    yield from pending.values()


def concatenate_batches(batches: list[Sample]) -> Sample:
    """Return one batch of the images in `batches`, whose values are tensors or lists."""
    if len(batches) == 1:
        return batches[0]
    columns = {name: [batch[name] for batch in batches] for name in batches[0]}
    return {
        name: torch.cat(parts) if isinstance(parts[0], Tensor) else [x for part in parts for x in part]
        for name, parts in columns.items()
    }
