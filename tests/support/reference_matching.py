"""FEELVOS's matching as the paper defines it: the tests' oracle and the speed baseline."""

from itertools import product

import torch


def normalize_distance(squared):
    """Map a `squared` distance to [0, 1)."""
    return 1 - 2 / (1 + squared.clamp(max=50).exp())


def match_all_pairs(embedding, reference, masks, chunk_size=None):
    """Compute every pairwise distance, `chunk_size` queries at a time, and minimize over each of `masks`."""
    a, b = embedding.flatten(1).T, reference.flatten(1).T
    penalties, chunks = 1e20 * ~masks.flatten(1), []
    for chunk in a.split(chunk_size or len(a)):
        squared = (chunk.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * chunk @ b.T).clamp(min=0)
        chunks.append(torch.stack([(squared + penalty).amin(1) for penalty in penalties]))
    return normalize_distance(torch.cat(chunks, 1)).view(len(masks), *embedding.shape[1:])


def match_by_offsets(embedding, previous, masks, window):
    """Compute local matching as a running minimum over all offsets within `window`."""
    (_, height, width), penalties = masks.shape, 1e20 * ~masks
    minima = torch.full(masks.shape, 1e20, dtype=embedding.dtype, device=embedding.device)
    for dy, dx in product(range(-window, window + 1), repeat=2):
        if abs(dy) < height and abs(dx) < width:
            query_region = (
                ...,
                slice(max(0, -dy), height - max(0, dy)),
                slice(max(0, -dx), width - max(0, dx)),
            )
            candidate_region = (
                ...,
                slice(max(0, dy), height - max(0, -dy)),
                slice(max(0, dx), width - max(0, -dx)),
            )
            squared = (embedding[query_region] - previous[candidate_region]).square_().sum(0)
            minima[query_region] = torch.minimum(
                minima[query_region].clone(), squared + penalties[candidate_region]
            )
    return normalize_distance(minima)
