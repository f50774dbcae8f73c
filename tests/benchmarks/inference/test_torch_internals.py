import pytest
import torch

from benchmarks.inference.torch_internals import CompilationError, TensorMemoryTracker


def test_memory_tracker_counts_each_storage_once_until_it_is_freed():
    operand = torch.zeros(100)
    with TensorMemoryTracker() as tracker:
        result = operand.view(10, 10) + 1
        del result
    assert (tracker.peak_bytes, tracker.live_bytes) == (800, 400)


def test_backend_failure_raises_compilation_error():
    def fail_compilation(graph, inputs):
        raise OSError("no compiler")

    with pytest.raises(CompilationError, match="no compiler"):
        torch.compile(lambda x: x + 1, backend=fail_compilation)(torch.zeros(1))
