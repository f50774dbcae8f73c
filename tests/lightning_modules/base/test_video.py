"""Mask propagation in `VideoModule`."""

import tracemalloc
import weakref

import pytest
import torch
from lightning.pytorch import Trainer

from datamodules import InputError, ScenesVideo, ScenesVideoDataModule
from lightning_modules.base import video
from tests.support.helpers import QUIET_TRAINER_OPTIONS
from tests.support.video_models import (
    COPY_MASK_MODEL,
    load_class,
    make_mask,
    make_random_frames,
)


def build_copy_model():
    """Return a model that predicts the previous mask."""
    return load_class(COPY_MASK_MODEL, "Tiny")(ScenesVideo.info).eval()


def test_late_objects_are_inserted_with_their_ids():
    masks = list(build_copy_model().track(make_random_frames(6), {1: make_mask(9), 3: make_mask(0, 5)}))
    expected = [make_mask(), make_mask(9), make_mask(9), make_mask(9, 5), make_mask(9, 5), make_mask(9, 5)]
    assert all(map(torch.equal, masks, expected))


def test_start_receives_all_objects_without_ignored_or_padded_pixels(monkeypatch):
    model, calls = build_copy_model(), []

    def record_start(features, masks, memory):
        calls.append((masks.sum((1, 2)).tolist(), memory))
        return len(calls)

    monkeypatch.setattr(model, "start", record_start)
    first = make_mask(9)
    first[-1] = 255
    assert next(model.track(make_random_frames(1), {0: first})).unique().tolist() == [0, 9]
    list(model.track(make_random_frames(3), {0: make_mask(9), 2: make_mask(0, 5)}))
    assert calls == [
        ([47 * 64 - 320, 320], None),
        ([48 * 64 - 320, 320], None),
        ([48 * 64 - 640, 320, 320], 2),
    ]


def test_all_254_ids_are_tracked():
    first = torch.arange(48 * 64).view(48, 64) % 255
    assert torch.equal(list(build_copy_model().track(make_random_frames(2), {0: first}))[1], first.byte())


def test_downsampling_keeps_output_size_and_smallest_object(monkeypatch):
    model, calls, first = build_copy_model(), [], make_mask(1)
    model.scoring_size = 16
    first[40, 41] = 3
    monkeypatch.setattr(model, "start", lambda features, masks, memory: calls.append(masks))
    masks = list(model.track(make_random_frames(2), {0: first}))
    assert calls[0].shape == (3, 32, 32)
    assert calls[0][2].any()
    assert (masks[1] == first).float().mean() > 0.98


def test_invalid_tracking_input_is_reported(monkeypatch):
    with pytest.raises(InputError, match="Frame 1: the frame is 9x8, but the video's first frame is 64x48"):
        list(
            build_copy_model().track(
                [*make_random_frames(1), *make_random_frames(1, (8, 9))], {0: make_mask(1)}
            )
        )
    with pytest.raises(InputError, match="Frame 0: the initial mask is 64x9"):
        list(build_copy_model().track(make_random_frames(2), {0: make_mask(1)[:9]}))
    with pytest.raises(InputError, match="contains 300"):
        list(build_copy_model().track(make_random_frames(2), {0: make_mask(1).long() * 300}))
    with pytest.raises(InputError, match="has no frame 2"):
        list(build_copy_model().track(make_random_frames(2), {0: make_mask(1), 2: make_mask(0, 2)}))
    with pytest.raises(RuntimeError, match="eval"):
        list(build_copy_model().train().track(make_random_frames(2), {0: make_mask(1)}))
    model = build_copy_model()
    monkeypatch.setattr(model, "step", lambda features, *_: features)
    with pytest.raises(InputError, match=r"step returns \[1, 1, 64, 64\], not \(2 objects"):
        list(model.track(make_random_frames(2), {0: make_mask(1)}))


def test_frames_out_of_order_are_rejected():
    model, frames = build_copy_model(), ScenesVideoDataModule().test_dataloader().dataset
    model.predict(frames[0])
    with pytest.raises(InputError, match="test_00/00002: a video's frames must come in order"):
        model.predict(frames[2])


def test_tracking_10000_frames_uses_constant_memory():
    model, frame = build_copy_model(), make_random_frames(1, (8, 8))[0]
    alive, max_alive_count = weakref.WeakSet(), 0
    model.register_forward_hook(lambda module, inputs, features: alive.add(features))
    for count, _ in enumerate(model.track((frame for _ in range(10_000)), {0: torch.eye(8)}), 1):
        max_alive_count = max(max_alive_count, len(alive))
        if count == 9_500:
            tracemalloc.start()
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (count, max_alive_count) == (10_000, 1)
    assert allocated_bytes < 20_000


def test_scores_are_independent_of_pending_frame_count(monkeypatch):
    model, data, scores = build_copy_model(), ScenesVideoDataModule(test_images=2), []
    for frame_count in (1, 5, 10_000):
        monkeypatch.setattr(video, "MAX_PENDING_FRAMES", frame_count)
        scores += Trainer(**QUIET_TRAINER_OPTIONS).test(model, data, verbose=False)
    assert scores[0] == scores[1] == scores[2]


def test_pending_frames_of_interrupted_video_are_discarded():
    model, data = build_copy_model(), ScenesVideoDataModule(test_images=1)
    expected = Trainer(**QUIET_TRAINER_OPTIONS).test(model, data, verbose=False)
    Trainer(limit_test_batches=3, **QUIET_TRAINER_OPTIONS).test(model, data, verbose=False)
    assert Trainer(**QUIET_TRAINER_OPTIONS).test(model, data, verbose=False) == expected
