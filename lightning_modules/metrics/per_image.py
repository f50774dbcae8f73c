"""The torchmetrics accumulator that every task uses."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


class PerImageStatistics(Metric):
    """Keeps one row of statistics per image, or per object of a video, keyed by its index.

    Metrics then do not depend on the batch size, and an image that a sampler repeats counts once.
    """

    full_state_update = False
    indices: list[Tensor]
    rows: list[Tensor]

    def __init__(self) -> None:
        super().__init__(sync_on_compute=False)
        self.add_state("indices", [], dist_reduce_fx="cat")
        self.add_state("rows", [], dist_reduce_fx="cat")

    def update(self, indices: Tensor, rows: Tensor | np.ndarray) -> None:
        """Append `rows` (N, ...) for the items at `indices` (N,). Neither is copied to another device."""
        self.indices.append(indices)
        self.rows.append(torch.as_tensor(rows))

    def gather_from_ranks(self) -> None:
        """Give every rank the rows of all ranks."""
        # torchmetrics' sync fails if a rank has no rows, and Lightning's all_gather needs equal shapes.
        local = None
        if self.rows:
            local = dim_zero_cat(self.indices).cpu(), dim_zero_cat(self.rows).cpu().numpy()
        gathered = [local] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(gathered, local)
        self.reset()
        for indices, rows in filter(None, gathered):
            self.update(indices, rows)

    def compute(self) -> np.ndarray:
        """Return the rows (items, ...) in index order, without duplicates."""
        _, first_occurrences = np.unique(dim_zero_cat(self.indices).cpu().numpy(), return_index=True)
        return dim_zero_cat(self.rows).cpu().numpy()[first_occurrences]
