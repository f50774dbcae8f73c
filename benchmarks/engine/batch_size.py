"""The number of images that an evaluation or a validation predicts at a time."""

import math

from lightning.pytorch.utilities.model_helpers import is_overridden

from datamodules.contract import Sample
from datamodules.loading.batching import BatchSizeFunction
from lightning_modules.base.module import BenchmarkModule
from lightning_modules.base.tta import compute_evaluation_size

MAX_BATCH_SIZE = 16
MAX_BATCH_PIXELS = {"cpu": 1 << 17, "cuda": 1 << 23, "mps": 1 << 20}
"""By accelerator. A CPU only gains on tiny images, where each operator's overhead dominates."""
BATCH_HOOKS = (
    *("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"),
    *("on_validation_batch_start", "validation_step", "on_validation_batch_end"),
    *("on_test_batch_start", "test_step", "on_test_batch_end", "predict", "update_statistics"),
)
"""An override of one of these may assume that a batch is one image."""


def make_batch_size_function(
    model: BenchmarkModule, accelerator: str, unbatched_indices: range = range(0)
) -> BatchSizeFunction | None:
    """Return the datamodule's `get_evaluation_batch_size`, or None if `model` needs single images."""
    if any(is_overridden(hook, model, BenchmarkModule) for hook in BATCH_HOOKS):
        return None

    def get_batch_size(batch: Sample) -> int:
        if int(batch["index"]) in unbatched_indices:
            return 1
        size = batch["image"].shape[-2:]
        input_size = compute_evaluation_size(size, model.scoring_size)
        scale = max(model.scoring_views.scales, default=1)
        padded_size = [
            math.ceil(side * scale / model.size_multiple) * model.size_multiple for side in input_size
        ]
        pixel_count = max(math.prod(size), math.prod(padded_size))
        return min(max(1, MAX_BATCH_PIXELS[accelerator] // pixel_count), MAX_BATCH_SIZE)

    return get_batch_size
