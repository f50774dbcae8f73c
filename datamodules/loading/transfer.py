"""Copies batches to a GPU while it still computes on earlier ones."""

import logging
import textwrap
from collections import deque
from functools import cache

import torch
from torch import Tensor

from datamodules.contract import Sample

MAX_QUEUED_STEPS = 3
"""The host would otherwise run dozens of steps ahead, and each step's batch would occupy GPU memory."""


class StreamTransfer:
    """Copies to the CUDA `device` on a separate stream. Only a copy from pinned memory is asynchronous."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.copy_stream = torch.cuda.Stream(device)
        self.step_events: deque[torch.cuda.Event] = deque()
        self.is_usable: bool | None = None

    def copy_batches(self, batches: list[Sample]) -> list[Sample]:
        """Return one step's `batches` on the device, or unchanged if the first call's copy was wrong."""
        if self.is_usable is None:
            self.is_usable = self._verify_copy(batches[0])
        return self._copy_on_stream(batches) if self.is_usable else batches

    def _verify_copy(self, batch: Sample) -> bool:
        tensors = {name: value for name, value in batch.items() if isinstance(value, Tensor)}
        try:
            (copy,) = self._copy_on_stream([tensors])
            torch.testing.assert_close(copy, tensors, rtol=0, atol=0, equal_nan=True, check_device=False)
        except Exception as error:
            cause = textwrap.shorten(str(error), 200)
            logging.getLogger(__name__).warning("Batches are copied without a separate stream: %s", cause)
            return False
        return True

    def _copy_on_stream(self, batches: list[Sample]) -> list[Sample]:
        compute_stream = torch.cuda.current_stream(self.device)
        self.step_events.append(compute_stream.record_event())
        if len(self.step_events) > MAX_QUEUED_STEPS:
            self.step_events.popleft().synchronize()
        copies = [dict(batch) for batch in batches]
        with torch.cuda.stream(self.copy_stream):
            for batch in copies:
                for name, value in batch.items():
                    if isinstance(value, Tensor) and value.is_cpu:
                        batch[name] = value.to(self.device, non_blocking=True)
                        # Or the allocator could reuse it for a later copy while kernels still read it.
                        batch[name].record_stream(compute_stream)
        compute_stream.wait_stream(self.copy_stream)
        return copies


@cache
def get_stream_transfer(device: torch.device) -> StreamTransfer:
    """Return the process's transfer to `device`. A datamodule that held it could not be pickled."""
    return StreamTransfer(device)
