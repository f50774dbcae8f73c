"""Samplers for each rank. They subclass DistributedSampler, since Lightning shards and pads any other."""

import math
from collections.abc import Callable, Iterator, Sequence

from torch.utils.data import DistributedSampler


class ResumableSampler(DistributedSampler[int]):
    """The indices of the next `batch_count` batches of the training stream that belong to `rank`.

    An epoch starts at `get_consumed_count()` samples or, if that is 0, where the previous epoch ended.
    Ranks take complete batches round-robin, so a batch holds the same samples for any `world_size`.
    """

    def __init__(
        self,
        batch_count: int,
        batch_size: int,
        get_consumed_count: Callable[[], int],
        rank: int,
        world_size: int,
    ) -> None:
        self.batches_per_rank = math.ceil(batch_count / world_size)
        self.batch_size = batch_size
        self.get_consumed_count = get_consumed_count
        self.rank = rank
        self.num_replicas = world_size
        self.end_index = 0

    def __len__(self) -> int:
        return self.batches_per_rank * self.batch_size

    def __iter__(self) -> Iterator[int]:
        start_index = self.get_consumed_count() or self.end_index
        self.end_index = start_index + len(self) * self.num_replicas
        stride = self.num_replicas * self.batch_size
        for batch_start in range(start_index + self.rank * self.batch_size, self.end_index, stride):
            yield from range(batch_start, batch_start + self.batch_size)


class ShardSampler(DistributedSampler[int]):
    """The shard of `rank`. Each of `item_ranges`, the indices of an image or a video, stays on one rank.

    Lightning rejects an empty shard, so such a rank repeats the shortest item. Metrics count it once.
    """

    def __init__(self, item_ranges: Sequence[range], rank: int, world_size: int) -> None:
        shards: list[list[int]] = [[] for _ in range(world_size)]
        for item_range in item_ranges:
            min(shards, key=len).extend(item_range)
        shortest_range = min(item_ranges, key=len, default=range(0))
        self.indices = shards[rank] or list(shortest_range)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[int]:
        return iter(self.indices)
