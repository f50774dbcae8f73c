"""Parameter groups and the learning rate schedule."""

import numpy as np
import pytest
import torch
from torch import nn

from backbones import Backbone
from datamodules import Scenes
from lightning_modules import Optimisation
from lightning_modules.look_deeper import LookDeeper
from tests.support.helpers import make_dataset_info
from tests.support.small_model import SmallModel, fit_one_step


def test_schedule_is_linear_warmup_and_polynomial_decay():
    assert [Optimisation().compute_lr_factor(step, 100) for step in (0, 50)] == pytest.approx([1, 0.5**0.9])
    assert Optimisation(schedule_fraction=0.605).compute_lr_factor(3900, 4719) == pytest.approx(
        (1 - 3900 / 7800) ** 0.9
    )
    factors = [Optimisation(warmup=0.1).compute_lr_factor(step, 100) for step in range(100)]
    assert np.argmax(factors) == 10
    assert factors[0] > 0


def test_zero_backbone_lr_freezes_backbone_during_fit_only():
    model = LookDeeper(Scenes.info, "test_resnet@random", width=4)
    model.optimisation = Optimisation(backbone_lr_factor=0)
    encoder = list(model.network.encoder.parameters())
    (optimizer,) = fit_one_step(model).optimizers
    assert all(p.grad is None and p.requires_grad for p in encoder)
    assert model.network.depth.output.weight.grad.any()
    assert sum(len(group["params"]) for group in optimizer.param_groups) == len(list(model.parameters()))


def test_parameter_groups_apply_weight_decay_and_backbone_lr_factor():
    model = SmallModel(make_dataset_info(3))
    model.backbone = Backbone("pidnet_s@random", [4])
    (group,) = Optimisation(optimizer="sgd", weight_decay=0.5).make_optimizer(model).param_groups
    assert (group["weight_decay"], len(group["params"])) == (0.5, len(list(model.parameters())))
    groups = Optimisation(lr=1, backbone_lr_factor=0.1, weight_decay=0.5).make_optimizer(model).param_groups
    settings = {p: (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]}
    assert [settings[p] for p in (model.model[0].weight, model.model[2].weight)] == [(1, 0.5), (1, 0)]
    assert settings[next(model.backbone.parameters())] == (0.1, 0.5)


def test_gradients_are_clipped_per_parameter():
    layer = nn.Linear(2, 1)
    layer.weight.grad, layer.bias.grad = torch.tensor([[3.0, 4.0]]), torch.tensor([0.5])
    Optimisation(clip_norm=1).clip_gradients(layer)
    torch.testing.assert_close(layer.weight.grad, torch.tensor([[0.6, 0.8]]))
    assert layer.bias.grad.item() == 0.5
