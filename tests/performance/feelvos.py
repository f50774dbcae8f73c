"""FEELVOS beside the paper's steps written plainly in torch: a whole frame, and its matching alone."""

from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.inference.optimize import optimize_for_inference
from benchmarks.inference.profiler import make_tracking_step
from benchmarks.utils.hardware import disable_malloc_trim
from datamodules import ScenesVideo
from lightning_modules.feelvos import FEELVOS
from lightning_modules.feelvos.matching import compute_global_distances, compute_local_distances
from tests.performance import inputs
from tests.performance.benchmark import Benchmark
from tests.support.reference_matching import match_all_pairs, match_by_offsets

SIZE, OBJECTS, WINDOW = (480, 854), 3, 15
ROWS = 2568
"""Queries per chunk in plain global matching. One chunk would take 8 GB."""


def build_inputs():
    """Return the paper's network with batch norms fitted to two frames, the frames, and the first mask."""
    model = FEELVOS(ScenesVideo.info, "xception65@random", frozen_norms=False)
    frames = [torch.from_numpy(inputs.generate_image(n, SIZE)).movedim(-1, 0) for n in range(2)]
    for part in model.modules():
        part.momentum = 1.0
    with torch.no_grad():
        model(model.normalize_input("image", torch.stack(frames)[..., :240, :320]))
    return model.eval(), frames, torch.from_numpy(next(inputs.generate_object_masks(0, SIZE, OBJECTS, 1))[0])


def run_tracking(clock):
    disable_malloc_trim()
    (model, frames, mask), logits = build_inputs(), {}
    model.head.register_forward_hook(lambda head, arguments, output: logits.update(last=output))
    with optimize_for_inference(model):
        clock.repeat_workload(make_tracking_step(model, frames, mask), lambda _: logits["last"])


@torch.no_grad()
def run_plain_tracking(clock):
    """The same layers, with the head's first on all 259 channels, once for each object."""
    model, frames, mask = build_inputs()
    shared, own = model.head.shared, model.head.own
    depthwise = [
        torch.cat([getattr(x.depthwise, name) for x in (shared, own)]) for name in ("weight", "bias")
    ]
    pointwise = torch.cat([shared.pointwise.weight, own.pointwise.weight], 1), shared.pointwise.bias

    def embed_frame(frame):
        features = model.deeplab(F.pad((frame[None] / 255 - 0.5) / 0.5, (0, 2)).contiguous())[0]
        return features[0], model.embedding(features)[0]

    def apply_head(x):
        x = F.conv2d(F.conv2d(x[None], *depthwise, padding=3, groups=len(x)).relu(), *pointwise)
        return model.head.rest(x.relu())[0, 0]

    first, masks = embed_frame(frames[0])[1], F.pad(mask == torch.arange(OBJECTS + 1)[:, None, None], (0, 2))
    masks = masks[:, 2::4, 2::4]

    def track_frame():
        features, embedding = embed_frame(frames[1])
        distances = (
            match_all_pairs(embedding, first, masks, ROWS),
            match_by_offsets(embedding, first, masks, WINDOW),
        )
        cues = torch.stack([distances[0], masks.float(), distances[1]], 1)
        logits = torch.stack([apply_head(torch.cat([features, of_object])) for of_object in cues])
        F.interpolate(logits[None], scale_factor=4, mode="bilinear")[0, ..., : SIZE[1]].argmax(0)
        return logits

    clock.repeat_workload(track_frame)


def list_frame_benchmarks(work_directory, options):
    workload = "FEELVOS, one 480p frame with three objects"
    yield Benchmark(
        workload, "The paper's steps in plain torch", run_tracking, run_plain_tracking, 3, 3, tolerance=1e-3
    )


def run_matching(kind, use_densebench, size, clock):
    embedding, other = (torch.randn(*size, 100).mul_(0.05).permute(2, 0, 1) for _ in range(2))
    ids = torch.from_numpy(inputs.generate_regions(0, size, OBJECTS + 1, (4, 6)))
    masks = ids == torch.arange(OBJECTS + 1)[:, None, None]
    if kind == "Local":
        clock.repeat_workload(
            partial(
                compute_local_distances if use_densebench else match_by_offsets,
                embedding,
                other,
                masks,
                WINDOW,
            )
        )
    elif use_densebench:
        clock.repeat_workload(
            partial(compute_global_distances, embedding, [other.permute(1, 2, 0)[mask] for mask in masks])
        )
    else:
        clock.repeat_workload(partial(match_all_pairs, embedding, other, masks, ROWS))


def list_matching_benchmarks(work_directory, options):
    for kind, baseline_name in (
        ("Local", "A running minimum over the offsets"),
        ("Global", "All pairs, masked"),
    ):
        for size, rounds in (((120, 214), 3), ((45, 80), 9)):
            candidates = (
                partial(run_matching, kind, use_densebench, size) for use_densebench in (True, False)
            )
            yield Benchmark(f"{kind} matching at {4 * size[0]}p", baseline_name, *candidates, None, rounds)
