"""Adapter for the private torch APIs that profiling needs."""

import weakref
from typing import Any

from torch import Tensor
from torch._dynamo.exc import TorchDynamoException
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CompilationError = TorchDynamoException
"""The base class of the errors of `torch.compile`."""


class TensorMemoryTracker(TorchDispatchMode):
    """Tracks the live bytes of all operands and results of operators. Torch has no such counter for CPUs."""

    def __init__(self) -> None:
        super().__init__()
        self._storage_bytes: dict[int, int] = {}
        self.live_bytes = self.peak_bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outputs = func(*args, **kwargs or {})
        self.add_tensors((args, outputs))
        return outputs

    def add_tensors(self, tensors: Any) -> None:
        """Count each storage in the nested containers `tensors` once, until it is freed."""
        for storage in (x.untyped_storage() for x in tree_leaves(tensors) if isinstance(x, Tensor)):
            if id(storage) not in self._storage_bytes:
                self._storage_bytes[id(storage)] = storage.nbytes()
                self.live_bytes += storage.nbytes()
                weakref.finalize(storage, self._remove_storage, id(storage))
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)

    def _remove_storage(self, storage_id: int) -> None:
        self.live_bytes -= self._storage_bytes.pop(storage_id)
