"""The contract of every image model. Models are discovered; video models are in `test_video_contract.py`."""

import copy
from pathlib import Path
from unittest import mock

import pytest
import torch
from lightning.pytorch import Trainer
from torch._subclasses import FakeTensorMode
from torch.utils.data import default_collate

from backbones import skip_pretrained_weights
from benchmarks.config.models import discover_built_in_models
from datamodules import Augmentation, Scenes, ScenesDataModule
from datamodules.contract import RGBD_FIELDS
from lightning_modules import Optimisation, VideoModule
from tests.support.helpers import QUIET_TRAINER_OPTIONS, has_equal_weights

IMAGE_MODEL_NAMES = [
    name for name, model in discover_built_in_models().items() if not issubclass(model.cls, VideoModule)
]


@pytest.fixture(scope="module", params=IMAGE_MODEL_NAMES)
def initial_model(request):
    torch.manual_seed(0)
    with skip_pretrained_weights():
        return discover_built_in_models()[request.param].cls(Scenes.info)


@pytest.fixture
def model(initial_model):
    return copy.deepcopy(initial_model)


def load_batch(height=64, width=96):
    split = ScenesDataModule().create_split_dataset("train")
    batch = default_collate([split[0], split[1]])
    return batch | {field: batch[field][..., -height:, :width] for field in RGBD_FIELDS}


def list_batch_norms(model):
    return [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]


class LossWrapper(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch):
        return self.model.loss_terms(batch)


def test_all_built_in_models_are_discovered():
    expected = {"pidnet-s", "pidnet-m", "pidnet-l", "tcd", "look-deeper", "feelvos"}
    assert expected <= discover_built_in_models().keys()


@pytest.mark.parametrize("size", [(33, 47), (512, 683), (1, 1)])
def test_prediction_has_image_size(model, size):
    batch = {"image": torch.zeros(1, 3, *size, dtype=torch.uint8), "depth": torch.ones(1, *size)}
    assert {x.shape for x in model.eval().predict(batch).values()} == {(1, *size)}


def test_all_parameters_get_gradients_at_odd_size(model):
    sum(model.loss_terms(load_batch(65, 99)).values()).backward()
    trainable = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    assert [name for name, grad in trainable.items() if grad is None or not grad.isfinite().all()] == []


def test_batch_without_ground_truth_has_zero_loss(model):
    batch = load_batch()
    for task in model.active_tasks:
        batch[task.target] = torch.full_like(batch[task.target], task.target_field.fill_value)
    terms = model.loss_terms(batch)
    assert {term.item() for term in terms.values()} == {0}
    sum(terms.values()).backward()
    assert all(not p.grad.any() for p in model.parameters() if p.requires_grad)


def test_autocast_affects_network_but_not_loss(model):
    for norm in list_batch_norms(model):
        norm.momentum = 0.5
    model.run(default_collate([ScenesDataModule().create_split_dataset("train")[n] for n in range(8)]))
    for norm in list_batch_norms(model):  # with batch statistics of two 1x1 maps, rounding can flip a sign
        norm.eval()
    batch = load_batch(33, 47)
    exact, exact_terms = model.run(batch), model.loss_terms(batch)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model.run(batch)
        with mock.patch.object(model, "run", return_value=exact):
            terms = model.loss_terms(batch)
    assert {x.dtype for x in rounded.values()} == {torch.float32}
    assert all(0 < (rounded[name] - x).norm() < 0.1 * x.norm() for name, x in exact.items())
    torch.testing.assert_close(terms, exact_terms, rtol=0, atol=0)
    sum(model.loss(rounded, batch).values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


def test_forward_and_loss_do_not_synchronize_with_host(model):
    """Fake CUDA tensors have no values, so `.item()`, masks as indices and CPU tensors all raise."""
    batch, loss = load_batch(33, 47), LossWrapper(model)
    with FakeTensorMode(), torch.no_grad():

        def to_fake_cuda(tensors):
            return {name: torch.empty(x.shape, dtype=x.dtype, device="cuda") for name, x in tensors}

        state = to_fake_cuda([*loss.named_parameters(), *loss.named_buffers()])
        terms = torch.func.functional_call(loss, state, (to_fake_cuda((f, batch[f]) for f in RGBD_FIELDS),))
    assert {(term.device.type, term.shape) for term in terms.values()} == {("cuda", ())}


def test_plain_trainer_fits_tests_saves_and_loads(model):
    before = copy.deepcopy(model.state_dict())
    data = ScenesDataModule(
        batch_size=2, augmentation=Augmentation(crop=(64, 64)), validation_images=2, test_images=3
    )
    trainer = Trainer(max_epochs=2, limit_train_batches=1, **QUIET_TRAINER_OPTIONS)
    trainer.fit(model.eval(), data)
    assert not any(torch.equal(before[k], v) for k, v in model.state_dict().items() if "running_mean" in k)
    metrics = trainer.test(model, data, verbose=False)[0]
    assert metrics
    assert all(key.startswith("test/") for key in metrics)

    (saved,) = Path("checkpoints").iterdir()
    assert "state_dict" in torch.load(saved, weights_only=True)
    loaded = type(model).load_from_checkpoint(saved)
    assert loaded.data == model.data
    assert has_equal_weights(loaded.state_dict(), model.state_dict())
    assert Trainer(**QUIET_TRAINER_OPTIONS).test(loaded, data, verbose=False)[0] == metrics


def test_model_overfits_two_samples(model):
    batch = load_batch()
    optimizer = Optimisation(lr=2e-3).make_optimizer(model)
    model.setup("fit")
    losses = []
    for _ in range(40):
        optimizer.zero_grad()
        loss = sum(model.loss_terms(batch).values())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 4
    for norm in list_batch_norms(
        model
    ):  # a running variance is scaled by n / (n - 1), which at n = 2 doubles it
        norm.running_mean = norm.running_var = None
    if "segmentation" in (predictions := model.eval().predict(batch)):
        assert (predictions["segmentation"] == batch["label"]).float().mean() > 0.9
