"""The contract of every video model, and of the example in the docs."""

import copy
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer

from backbones import skip_pretrained_weights
from benchmarks.config.models import discover_built_in_models
from datamodules import Augmentation, Davis2017DataModule, ScenesVideo, ScenesVideoDataModule
from lightning_modules import Optimisation, VideoModule
from tests.support.datasets.video import (
    create_moving_mask,
    write_davis2017,
    write_palette_mask,
)
from tests.support.helpers import (
    QUIET_TRAINER_OPTIONS,
    has_equal_weights,
)
from tests.support.video_models import (
    DOCUMENTED_MODEL,
    load_class,
    make_mask,
    make_random_frames,
)

DATA_DIRECTORY = Path("data")


SMALL_MODEL_ARGUMENTS = {
    "feelvos": {"backbone": "test_resnet", "width": 32, "head_width": 16, "frozen_norms": False}
}


@pytest.fixture(
    scope="module",
    params=[*(k for k, m in discover_built_in_models().items() if issubclass(m.cls, VideoModule)), "docs"],
)
def initial_model(request):
    torch.manual_seed(0)
    with skip_pretrained_weights():
        if request.param == "docs":
            return load_class(DOCUMENTED_MODEL, "Prototypes")(ScenesVideo.info, "test_resnet")
        return discover_built_in_models()[request.param].cls(
            ScenesVideo.info, **SMALL_MODEL_ARGUMENTS.get(request.param, {})
        )


@pytest.fixture
def model(initial_model):
    return copy.deepcopy(initial_model)


def load_clips(crop=(65, 99), count=2):
    data = ScenesVideoDataModule(batch_size=count, augmentation=Augmentation(crop=crop))
    return next(iter(data.train_dataloader()))


@pytest.mark.parametrize("size", [(33, 47), (1, 1)])
def test_tracked_masks_have_frame_size(model, size):
    first = torch.full(size, 7, dtype=torch.uint8)
    masks = list(model.eval().track(make_random_frames(3, size), {0: first}))
    assert [x.shape for x in masks] == [size] * 3
    assert torch.equal(masks[0], first)


def test_prediction_is_equivariant_to_object_ids(model):
    a, b = (
        torch.stack(list(model.eval().track(make_random_frames(3), {0: make_mask(*ids)})))
        for ids in ((1, 2), (200, 9))
    )
    assert (torch.tensor([0, 200, 9])[a.long()] == b).float().mean() > 0.999


def test_all_parameters_get_gradients_at_odd_size(model):
    sum(model.loss_terms(load_clips()).values()).backward()
    trainable = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    assert [name for name, grad in trainable.items() if grad is None or not grad.isfinite().all()] == []


@pytest.mark.parametrize("mask_value", [0, 255])
def test_clip_without_ground_truth_has_zero_loss(model, mask_value):
    batch = load_clips()
    batch["objects"][:], batch["given"][0] = 255, mask_value
    terms = model.loss_terms(batch)
    assert {term.item() for term in terms.values()} == {0}
    sum(terms.values()).backward()
    assert all(not p.grad.any() for p in model.parameters() if p.requires_grad)


def test_clip_loss_is_independent_of_other_object_counts(model):
    batch = load_clips((96, 128))
    for field in ("given", "objects"):
        batch[field][0].clamp_(max=1)
    unbatched = [model.eval().loss_terms({k: v[n : n + 1] for k, v in batch.items()}) for n in range(2)]
    for name, term in model.loss_terms(batch).items():
        torch.testing.assert_close(term, (unbatched[0][name] + unbatched[1][name]) / 2)


def test_autocast_changes_logits_slightly(model):
    batch = load_clips((33, 47))
    exact = model.eval().run(batch)["objects"].softmax(1)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model.run(batch)["objects"]
        terms = model.train().loss_terms(batch)
    assert rounded.dtype == torch.float32
    assert 0 < (rounded.softmax(1) - exact).norm() < 0.1 * exact.norm()
    sum(terms.values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


def test_model_overfits_two_clips(model):
    batch, optimizer, losses = load_clips((64, 64)), Optimisation(lr=5e-3).make_optimizer(model), []
    for _ in range(45):
        optimizer.zero_grad()
        losses.append(sum(model.loss_terms(batch).values()))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 3


def test_plain_trainer_fits_tests_saves_and_loads(model):
    data = ScenesVideoDataModule(batch_size=1, validation_images=1, test_images=1)
    trainer = Trainer(max_epochs=1, limit_train_batches=2, **QUIET_TRAINER_OPTIONS)
    trainer.fit(model, data)
    metrics = trainer.test(model, data, verbose=False)[0]
    assert {"test/jf", "test/f_decay"} < metrics.keys()
    loaded = type(model).load_from_checkpoint(next(Path("checkpoints").iterdir()))
    assert has_equal_weights(loaded.state_dict(), model.state_dict())
    assert Trainer(**QUIET_TRAINER_OPTIONS).test(loaded, data, verbose=False)[0] == metrics


def test_prediction_is_independent_of_later_ground_truth(model):
    root = write_davis2017(DATA_DIRECTORY / "davis2017")
    before = Trainer(**QUIET_TRAINER_OPTIONS).predict(model, Davis2017DataModule())
    for n in (1, 2, 3):
        write_palette_mask(root / f"Annotations/480p/camel/{n:05d}.png", create_moving_mask([2, 1], 9))
    after = Trainer(**QUIET_TRAINER_OPTIONS).predict(model, Davis2017DataModule())
    assert len(after) == 8
    assert all(torch.equal(a["objects"], b["objects"]) for a, b in zip(before, after, strict=True))
