"""The two DDP queries that Lightning's `Strategy` lacks. Both also work without a process group."""

from torch import distributed


def get_world_size() -> int:
    """Return the number of ranks of this run, for code that has no Trainer."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def all_gather_objects[T](value: T) -> list[T]:
    """Return every rank's `value` in rank order. `Strategy.all_gather` accepts only tensors."""
    values = [value] * get_world_size()
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values
