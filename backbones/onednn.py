"""Runs linear layers on oneDNN. torch uses MKL for them, which is less than half as fast on AMD CPUs.

This is the adapter for two private torch APIs: `_linear_pointwise` and `is_in_torch_dispatch_mode`.
"""

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode


class OneDnnLinear(nn.Linear):
    """Falls back to `nn.Linear` where needed: oneDNN's operator has no gradient, trace or FLOP count."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not (input.is_cpu and input.dtype == torch.float32):
            return super().forward(input)
        needs_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in (input, *self.parameters()))
        is_traced = is_in_torch_dispatch_mode() or torch.jit.is_tracing()
        if needs_gradient or is_traced or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")


def use_onednn(model: nn.Module) -> None:
    """Replace each `nn.Linear` submodule of `model` by a `OneDnnLinear` with the same parameters."""
    if torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        for name, layer in list(model.named_modules()):
            if type(layer) is nn.Linear:
                # On the meta device, the discarded initialization consumes no random numbers.
                replacement = OneDnnLinear(layer.in_features, layer.out_features, device="meta")
                replacement.weight, replacement.bias = layer.weight, layer.bias
                model.set_submodule(name, replacement.train(layer.training))
