"""Global and local matching: each cell's distance, from 0 to 1, to the nearest cell of each object.

The score of candidate b for query a is |a - b|² - |a|². Scores are tiled float32 matrix products without
gradients, so all pairs are never stored. If gradients are needed, the nearest pairs are recomputed.
On a GPU, no function here synchronizes with the host.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

MASK_PENALTY = 1e30
"""Added to the score of an excluded candidate."""
GROUP_SIZE = 32
"""Candidates per group in the two-level argmin of global matching."""
GLOBAL_TILE_SHAPE = {"cpu": (256, 2048), "gpu": (8192, 2048)}
"""Queries and candidates per matrix product: few enough for a CPU's cache, and enough to saturate a GPU."""
LOCAL_TILE_SIZE = {"cpu": 8, "gpu": 24}
"""The side of a square tile of queries."""
MAX_MASKED_SCORES = 1 << 27
"""Limits the memory of local matching: scores summed over the objects of one reduction."""


def compute_global_distances(embedding: Tensor, references: Sequence[Tensor]) -> Tensor:
    """Return distances (objects, h, w) from `embedding` (C, h, w) to each of `references` (cells, C)."""
    with torch.autocast(embedding.device.type, enabled=False):
        queries = _flatten_cells(embedding)
        distances = []
        for cells in (x.float() for x in references):
            if len(cells):
                scores, indices = _find_nearest(queries, cells, _needs_gradient(queries, cells))
                distances.append(_compute_distance(queries, cells, scores, indices))
            else:
                distances.append(queries.new_ones(len(queries)))
    return torch.stack(distances).unflatten(1, embedding.shape[1:])


def compute_sampled_distances(
    embedding: Tensor, reference: Tensor, masks: Tensor, max_count: int, clip_indices: Tensor
) -> Tensor:
    """Return global distances (objects, h, w) between `embedding` and `reference`, both (clips, C, h, w).

    Candidates are a uniform sample of up to `max_count` cells inside each of the bool `masks`
    (objects, h * w). `clip_indices` (objects,) has each object's clip. Shapes do not depend on the masks.
    """
    with torch.autocast(embedding.device.type, enabled=False):
        queries = _select_clips(_flatten_cells(embedding), clip_indices)
        cells = _flatten_cells(reference).flatten(0, 1)
        keys = torch.rand(masks.shape, device=masks.device).masked_fill(~masks, -1)
        keys, sample = keys.topk(min(max_count, masks.shape[1]))
        # A smaller object repeats its first cell, which does not change the minimum.
        sample = torch.where(keys < 0, sample[:, :1], sample) + masks.shape[1] * clip_indices[:, None]
        candidates = _gather_cells(cells.detach(), sample)
        scores, indices = _find_nearest(queries, candidates, _needs_gradient(queries, cells))
        scores = scores.masked_fill(keys[:, :1] < 0, MASK_PENALTY)
        distances = _compute_distance(queries, cells, scores, sample.gather(1, indices))
    return distances.unflatten(1, embedding.shape[2:])


def compute_local_distances(
    embedding: Tensor, previous: Tensor, masks: Tensor, window: int, clip_indices: Tensor | None = None
) -> Tensor:
    """Return distances (objects, h, w) from `embedding` (C, h, w) to the cells of `previous` (C, h, w).

    Candidates are inside the bool `masks` (objects, h, w), at most `window` rows and columns from the query.
    If `clip_indices` (objects,) has each object's clip, both embeddings are (clips, C, h, w).
    """
    with torch.autocast(embedding.device.type, enabled=False):
        queries, cells = _flatten_cells(embedding), _flatten_cells(previous)
        with_indices = _needs_gradient(queries, cells)
        scores, indices = _find_nearest_in_window(queries, cells, masks, window, clip_indices, with_indices)
        if clip_indices is not None:
            indices = indices + cells.shape[1] * clip_indices[:, None]
        queries = _select_clips(queries, clip_indices)
        return _compute_distance(queries, cells.flatten(0, -2), scores, indices).view(masks.shape)


def _flatten_cells(embedding: Tensor) -> Tensor:
    """Map (..., C, h, w) to float32 (..., h * w, C)."""
    return embedding.flatten(-2).mT.float().contiguous()


def _select_clips(x: Tensor, clip_indices: Tensor | None) -> Tensor:
    """Map `x` (clips, ...) to (objects, ...). Without `clip_indices`, all objects share `x` itself."""
    return x if clip_indices is None else x.index_select(0, clip_indices)


def _gather_cells(cells: Tensor, indices: Tensor) -> Tensor:
    """Return `cells[indices]`, whose own backward pass is slower."""
    return cells.index_select(0, indices.flatten()).unflatten(0, indices.shape)


def _needs_gradient(queries: Tensor, cells: Tensor) -> bool:
    return torch.is_grad_enabled() and (queries.requires_grad or cells.requires_grad)


def _compute_distance(queries: Tensor, cells: Tensor, scores: Tensor, indices: Tensor) -> Tensor:
    """Return 1 - 2 / (1 + exp D) = tanh(D / 2) for the squared distance D, or 1 without a candidate."""
    if _needs_gradient(queries, cells):
        differences = _gather_cells(cells, indices.clamp(0, len(cells) - 1)) - queries
        return torch.where(scores < MASK_PENALTY / 2, torch.tanh(_compute_squared_norm(differences) / 2), 1)
    return torch.tanh((scores + _compute_squared_norm(queries)).clamp(min=0) / 2)


def _compute_squared_norm(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1).square()


def _augment_queries(cells: Tensor, *padding: int) -> Tensor:
    """Map a to [-2 a, 1], whose dot product with an augmented candidate is the score."""
    return F.pad(-2 * cells, (0, 1, *padding), value=1)


def _augment_candidates(cells: Tensor, *padding: int) -> Tensor:
    """Map b to [b, |b|²]."""
    candidates = F.pad(cells, (0, 1, *padding))
    candidates[..., -1] = _compute_squared_norm(candidates)
    return candidates


def _reduce_min(scores: Tensor, with_indices: bool, group_stride: int) -> tuple[Tensor, Tensor]:
    """Return the minima of `scores` (..., groups, members, queries), and `group_stride` * group + member.

    argmin is much slower than amin, so it runs on few scores. Unless `with_indices`, the indices are 0.
    """
    if not with_indices:
        minima = scores.flatten(-3, -2).amin(-2)
        return minima, torch.zeros_like(minima, dtype=torch.long)
    minima, group = scores.amin(-2).min(-2)
    members = scores.gather(-3, group[..., None, None, :].expand_as(scores[..., :1, :, :]))
    return minima, members.squeeze(-3).min(-2).indices.add_(group, alpha=group_stride)


def _get_device_kind(x: Tensor) -> str:
    return "cpu" if x.device.type == "cpu" else "gpu"


@torch.no_grad()
def _find_nearest(queries: Tensor, cells: Tensor, with_indices: bool) -> tuple[Tensor, Tensor]:
    """Return the lowest score of `queries` (..., Q, C) among `cells` (..., R, C), and that cell's index."""
    query_count, cell_count = GLOBAL_TILE_SHAPE[_get_device_kind(queries)]
    remainder_count = cells.shape[-2] % GROUP_SIZE  # these form one smaller group
    full, remainder = _augment_candidates(cells).split(
        [cells.shape[-2] - remainder_count, remainder_count], -2
    )
    tiles = [x for x in (*full.split(cell_count, -2), remainder) if x.numel()]
    scores, indices = [], []
    for chunk in queries.split(query_count * max(1, cell_count // cells.shape[-2]), -2):
        chunk = _augment_queries(chunk).mT
        tile_minima, tile_indices, start = [], [], 0
        for tile in tiles:
            grouped = (tile @ chunk).unflatten(-2, (-1, min(GROUP_SIZE, tile.shape[-2])))
            minima, index = _reduce_min(grouped, with_indices, GROUP_SIZE)
            tile_minima.append(minima)
            tile_indices.append(index.add_(start))
            start += tile.shape[-2]
        minima, best_tile = torch.stack(tile_minima).min(0, keepdim=True)
        scores.append(minima[0])
        indices.append(torch.stack(tile_indices).gather(0, best_tile)[0])
    return torch.cat(scores, -1), torch.cat(indices, -1)


@torch.no_grad()
def _find_nearest_in_window(
    queries: Tensor,
    cells: Tensor,
    masks: Tensor,
    window: int,
    clip_indices: Tensor | None,
    with_indices: bool,
) -> list[Tensor]:
    """Like `_find_nearest`, per object and within `window`. Both results are (objects, h * w).

    Each tile of queries is multiplied with its entire neighborhood, one column of tiles at a time.
    """
    object_count, height, width = masks.shape
    device_kind = _get_device_kind(queries)
    tile = LOCAL_TILE_SIZE[device_kind]
    window = min(window, max(height, width) - 1)
    span = tile + 2 * window  # the side of a tile's neighborhood
    bottom, right = -height % tile, -width % tile
    padding = (window, window + right, window, window + bottom)
    candidates = _augment_candidates(cells.unflatten(-2, (height, width)), *padding)
    # (objects, tile rows, tile columns, span, span)
    object_penalty = (MASK_PENALTY * ~F.pad(masks, padding)).unfold(1, span, tile).unfold(2, span, tile)

    offsets = torch.arange(span, device=masks.device)
    is_outside = (offsets[:, None] - window - offsets[:tile]).abs() > window
    is_outside = is_outside[:, None, :, None] | is_outside[None, :, None, :]
    window_penalty = MASK_PENALTY * is_outside.view(span * span, tile * tile)
    tops = tile * torch.arange(object_penalty.shape[1], device=masks.device)[:, None]
    corners = (tops - window) * width - window  # the first cell of each neighborhood of column 0
    is_sparse = device_kind == "cpu" and clip_indices is None
    if is_sparse:  # reused buffers stay in the CPU's cache
        scores, masked = queries.new_empty(2, len(tops), span, span, tile * tile)
    minima, indices = [], []
    for column, chunk in enumerate(queries.unflatten(-2, (height, width)).split(tile, -2)):
        left = column * tile
        strip = candidates[..., left : left + span, :].flatten(-3, -2).unfold(-2, span * span, tile * span)
        tiles = _augment_queries(chunk, 0, tile - chunk.shape[-2], 0, bottom)
        tiles = tiles.flatten(-3, -2).unflatten(-2, (len(tops), tile * tile))
        penalty = object_penalty[:, :, column]
        if is_sparse:
            torch.bmm(strip.mT, tiles.mT, out=scores.flatten(1, 2)).add_(window_penalty)
            minimum, index = _reduce_occupied_rows(scores, penalty, masked, with_indices, width)
        else:
            scores = (strip.mT @ tiles.mT).add_(window_penalty).unflatten(-2, (span, span))
            minimum, index = _reduce_all_rows(scores, penalty, clip_indices, with_indices, width)
        minima.append(minimum)
        indices.append(index + (corners + left))
    grids = (torch.cat([x.unflatten(-1, (tile, tile)) for x in parts], -1) for parts in (minima, indices))
    return [x.flatten(1, 2)[:, :height, :width].reshape(object_count, -1) for x in grids]


def _reduce_all_rows(
    scores: Tensor, penalty: Tensor, clip_indices: Tensor | None, with_indices: bool, width: int
) -> tuple[Tensor, Tensor]:
    """Apply `_reduce_min` to one column's `scores` ([clips,] tile rows, span, span, queries) per object.

    `penalty` is (objects, tile rows, span, span), and the results are (objects, tile rows, queries).
    """
    chunk_size = max(1, MAX_MASKED_SCORES // (penalty[0].numel() * scores.shape[-1]))
    results = []
    for start in range(0, len(penalty), chunk_size):
        objects = slice(start, start + chunk_size)
        selected = scores if clip_indices is None else scores.index_select(0, clip_indices[objects])
        results.append(_reduce_min(selected + penalty[objects, ..., None], with_indices, width))
    minima, indices = zip(*results, strict=True)
    return torch.cat(minima), torch.cat(indices)


def _reduce_occupied_rows(
    scores: Tensor, penalty: Tensor, buffer: Tensor, with_indices: bool, width: int
) -> tuple[Tensor, Tensor]:
    """Like `_reduce_all_rows` for one clip, but skip tiles without the object, which synchronizes."""
    minima = scores.new_full((*penalty.shape[:2], scores.shape[-1]), MASK_PENALTY)
    indices = torch.zeros_like(minima, dtype=torch.long)
    for object_index, in_row in enumerate((penalty.amin((2, 3)) == 0).tolist()):
        if any(in_row):
            rows = slice(in_row.index(True), len(in_row) - in_row[::-1].index(True))
            masked = torch.add(scores[rows], penalty[object_index, rows, ..., None], out=buffer[rows])
            minima[object_index, rows], indices[object_index, rows] = _reduce_min(masked, with_indices, width)
    return minima, indices
