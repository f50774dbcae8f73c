"""The per-image statistics of `iou` and `depth` for a batch on a GPU. No operator here synchronizes."""

import torch
from torch import Tensor

from datamodules.contract import IGNORE_INDEX, MIN_DEPTH_METERS

from .depth import DepthProtocol


def count_class_pixels(predictions: Tensor, targets: Tensor, num_classes: int) -> Tensor:
    """Return int64 (N, 3, num_classes) for label maps (N, H, W). Its rows are `iou.COUNT_NAMES`."""
    predictions, targets = predictions.to(torch.uint8), targets.to(torch.uint8)
    intersections = targets.masked_fill(predictions != targets, IGNORE_INDEX)
    labeled_predictions = predictions.masked_fill(targets == IGNORE_INDEX, IGNORE_INDEX)
    labels = torch.stack([intersections, targets, labeled_predictions], 1).long()
    # Each column has its own histogram, so that neighboring threads never add to one address.
    counts = labels.new_zeros(*labels.shape[:2], IGNORE_INDEX + 1, labels.shape[3], dtype=torch.int32)
    counts.scatter_add_(2, labels, counts.new_ones(()).expand_as(labels))
    return counts[:, :, :num_classes].sum(3)


def sum_depth_errors(predictions: Tensor, targets: Tensor, protocol: DepthProtocol) -> Tensor:
    """Return the float64 rows of `protocol` for depths (N, H, W). A predicted NaN gives a row of NaN."""
    rows, columns = protocol.get_crop_slices(targets.shape[1:])
    d, g = (x[:, rows, columns].flatten(1).float() for x in (predictions, targets))
    is_valid = protocol.get_valid_mask(g)
    d, g = (torch.where(is_valid, x, 1) for x in (d.clamp(MIN_DEPTH_METERS, protocol.cap), g))

    ratio = torch.maximum(d, g) / torch.minimum(d, g)
    log_error = ratio.log()
    log_terms = [log_error, log_error.square(), *(is_valid & (ratio < 1.25**k) for k in (1, 2, 3))]
    sums = [x.sum(1, keepdim=True, dtype=torch.float64) for x in log_terms]

    error = d - g
    range_terms = torch.stack([is_valid.float(), error.square(), error.abs() / g, error], 1)
    for near, far in protocol.ranges:
        is_in_range = (g >= near) & (g < far)
        sums.append(torch.where(is_in_range[:, None], range_terms, 0).sum(2, dtype=torch.float64))
    return torch.cat(sums, 1).masked_fill(predictions.isnan().flatten(1).any(1, keepdim=True), torch.nan)
