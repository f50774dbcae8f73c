"""How the samplers divide samples between ranks."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules.loading.samplers import ResumableSampler, ShardSampler


@given(st.integers(1, 5), st.integers(1, 4), st.integers(1, 4), st.integers(0, 10**6))
def test_ranks_together_read_the_batches_of_one_process(batches_per_rank, batch_size, rank_count, start):
    batch_count = batches_per_rank * rank_count

    def read_batches(rank, world_size):
        sampler = ResumableSampler(batch_count, batch_size, lambda: start, rank, world_size)
        return torch.tensor(list(sampler)).view(-1, batch_size)

    interleaved = torch.stack([read_batches(rank, rank_count) for rank in range(rank_count)], 1)
    assert interleaved.flatten().tolist() == list(range(start, start + batch_count * batch_size))
    assert torch.equal(interleaved.flatten(0, 1), read_batches(0, 1))


@given(st.lists(st.integers(1, 9), min_size=1, max_size=9), st.integers(1, 5))
def test_shards_are_balanced_nonempty_and_hold_complete_videos(lengths, world_size):
    videos = [range(sum(lengths[:index]), sum(lengths[: index + 1])) for index in range(len(lengths))]
    shards = [list(ShardSampler(videos, rank, world_size)) for rank in range(world_size)]
    assert sorted(frame for shard in shards[: len(videos)] for frame in shard) == list(range(sum(lengths)))
    for shard in shards:
        assert shard == [frame for video in videos if video[0] in shard for frame in video] != []
    assert max(map(len, shards)) - min(map(len, shards)) <= max(lengths)
