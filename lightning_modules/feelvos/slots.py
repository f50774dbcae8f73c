"""Object slots: the objects of all clips of a batch along one axis, padded to one of a few lengths."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_modules.base.video import ABSENT_OBJECT_LOGIT

SLOTS_PER_CLIP = (2, 3, 4, 6, 12, 24, 48, 96, 255)
"""Buckets for the mean object count, including the background. Each is compiled and captured separately."""
PADDING_ID = -1


def assign_slots(object_counts: Sequence[int]) -> Tensor:
    """Return the fields of `ObjectSlots` as (2, slots), for clips that have `object_counts` objects."""
    slots = [(clip, object_id) for clip, count in enumerate(object_counts) for object_id in range(count)]
    slot_count = len(object_counts) * next(n for n in SLOTS_PER_CLIP if n * len(object_counts) >= len(slots))
    return torch.tensor(slots + [(0, PADDING_ID)] * (slot_count - len(slots))).T.contiguous()


class ObjectSlots(NamedTuple):
    """Each slot's clip and its object id in that clip, both int64 (slots,). Padding has PADDING_ID."""

    clip_indices: Tensor
    object_ids: Tensor

    def encode_masks(self, ids: Tensor) -> Tensor:
        """Map `ids` (clips, H, W) to one-hot floats (slots, H, W)."""
        return (ids.index_select(0, self.clip_indices) == self.object_ids[:, None, None]).float()

    def group_logits(self, logits: Tensor, clip_count: int) -> Tensor:
        """Map `logits` (slots, H, W) to (clips, objects, H, W), padded with ABSENT_OBJECT_LOGIT."""
        object_count = len(logits) - (clip_count - 1)  # every other clip has at least its background
        row_count = clip_count * object_count
        rows = self.clip_indices * object_count + self.object_ids
        rows = rows.masked_fill(self.object_ids == PADDING_ID, row_count)  # an extra row, which is dropped
        grouped = logits.new_full((row_count + 1, *logits.shape[1:]), ABSENT_OBJECT_LOGIT)
        return grouped.index_copy(0, rows, logits)[:row_count].unflatten(0, (clip_count, object_count))
