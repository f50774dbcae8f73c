"""The optimizer and the learning rate schedule. A suite sets them, not the model."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn, optim

from backbones import find_backbones
from datamodules.contract import InputError


@dataclass(frozen=True, kw_only=True)
class Optimisation:
    """The settings of the optimizer, and of a linear warmup followed by polynomial decay."""

    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: float = 1e-3
    backbone_lr_factor: float = 1.0
    weight_decay: float = 0.01
    """SGD decays every parameter; AdamW excludes biases and normalization layers."""
    spare_depthwise: bool = False
    """Exclude depthwise kernels, biases and normalization layers from weight decay."""
    clip_norm: float | None = None
    """The maximum L2 norm of each parameter's gradient. Lightning only clips the global norm."""
    momentum: float = 0.9
    """SGD's momentum, or AdamW's first beta."""
    warmup: float = 0.0
    """The fraction of the steps over which the learning rate rises from 0."""
    schedule_fraction: float = 1.0
    """The fraction of the decay (1 - t) ** 0.9 that training covers. Below 1, the final rate is above 0."""

    def __post_init__(self) -> None:
        constraints = {
            "lr": ("above 0", 0 < self.lr < math.inf),
            "backbone_lr_factor": ("0 or more", 0 <= self.backbone_lr_factor < math.inf),
            "weight_decay": ("0 or more", 0 <= self.weight_decay < math.inf),
            "clip_norm": ("above 0", self.clip_norm is None or 0 < self.clip_norm < math.inf),
            "momentum": ("from 0 to below 1", 0 <= self.momentum < 1),
            "warmup": ("from 0 to 1", 0 <= self.warmup <= 1),
            "schedule_fraction": ("from 0 to 1", 0 <= self.schedule_fraction <= 1),
        }
        for name, (valid_range, is_valid) in constraints.items():
            if not is_valid:
                raise InputError(f"{name} must be {valid_range}, not {getattr(self, name)}.")

    def find_frozen_parameters(self, model: nn.Module) -> set[nn.Parameter]:
        """Return the trainable parameters of `model` whose learning rate is 0, so they need no gradient."""
        return {p for p in _get_backbone_parameters(model) if p.requires_grad and not self.backbone_lr_factor}

    def make_optimizer(self, model: nn.Module, frozen: Collection[nn.Parameter] = ()) -> optim.Optimizer:
        """Build the optimizer of `model`. `frozen` parameters stay in its groups without gradients."""
        backbone_parameters = _get_backbone_parameters(model)
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for parameter in model.parameters():
            if parameter.requires_grad or parameter in frozen:
                lr = self.lr * self.backbone_lr_factor if parameter in backbone_parameters else self.lr
                decay = self.weight_decay if self._has_weight_decay(parameter) else 0.0
                groups.setdefault((lr, decay), []).append(parameter)
        parameter_groups = [
            {"params": groups[lr, decay], "lr": lr, "weight_decay": decay}
            for lr, decay in sorted(groups, reverse=True)  # the first group's rate is the one that is logged
        ]
        if self.optimizer == "sgd":
            sgd = optim.SGD(parameter_groups, momentum=self.momentum, fused=not self.clip_norm)
            sgd.register_load_state_dict_post_hook(_prepare_fused_sgd)
            _prepare_fused_sgd(sgd)
            return sgd
        return optim.AdamW(parameter_groups, betas=(self.momentum, 0.999), fused=not self.clip_norm)

    def _has_weight_decay(self, parameter: nn.Parameter) -> bool:
        if self.spare_depthwise:
            return parameter.ndim > 1 and parameter.shape[1] > 1
        return self.optimizer == "sgd" or parameter.ndim > 1

    def clip_gradients(self, model: nn.Module) -> None:
        """Apply `clip_norm` to `model`. Under fp16, only an unfused optimizer has unscaled gradients here."""
        if self.clip_norm:
            gradients = [p.grad for p in model.parameters() if p.grad is not None]
            # The public clip_grad_norm_ would launch several kernels per parameter.
            factors = (self.clip_norm / torch.stack(torch._foreach_norm(gradients))).clamp(max=1)
            torch._foreach_mul_(gradients, factors.unbind())

    def compute_lr_factor(self, step: int, total_steps: int) -> float:
        """Return the multiplier of `lr` at the 0-based `step`."""
        warmup_factor = min(1.0, (step + 1) / (self.warmup * total_steps + 1))
        return warmup_factor * max(0.0, 1 - self.schedule_fraction * step / total_steps) ** 0.9


def _prepare_fused_sgd(sgd: optim.Optimizer) -> None:
    """Zero the momentum buffers: the fused kernel leaves them uninitialized if fp16 skips the first step."""
    for group in sgd.param_groups:
        group["fused"] = sgd.defaults["fused"]  # overrides a loaded checkpoint
        for parameter in group["params"]:
            if group["momentum"] and sgd.state[parameter].get("momentum_buffer") is None:
                sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def _get_backbone_parameters(model: nn.Module) -> set[nn.Parameter]:
    return {p for backbone in find_backbones(model) for p in backbone.parameters()}
