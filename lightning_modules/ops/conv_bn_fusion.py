"""Fuses batch norms into the preceding convolutions, for inference.

One forward pass records which pairs exist, so a model declares nothing, and a second verifies the outputs.
torch.fx's fuser cannot trace shape-dependent control flow, such as a backbone's padding.
This is the adapter for two private torch APIs: `tree_leaves` and `Module._forward_hooks`.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

MAX_RELATIVE_ERROR = 1e-4
Outputs = Mapping[str, Tensor]


class ConvBnFusion(ExitStack):
    """The result of `fuse_conv_bn`. Closing it restores the model's original layers and weights."""

    fused_count = 0


class _DataFlowRecorder(TorchFunctionMode):
    """Records which weight produced each convolution output, and which operations consume both."""

    def __init__(self) -> None:
        super().__init__()
        self.weight_by_output: dict[Tensor, Tensor] = {}
        self.use_counts = Counter[Tensor | None]()
        """For a convolution's weight, this counts uses of its outputs, and its uses outside convolutions."""
        self.pair_counts = Counter[tuple[Tensor | None, Tensor]]()
        """Batch norm calls by (weight of the convolution that produced the input, running mean)."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        if func in (torch.conv2d, torch.conv_transpose2d) and len(args) > 1:
            self.record_uses(args[0])
            self.weight_by_output[output] = args[1]
        elif output is None or any(isinstance(x, Tensor) for x in tree_leaves(output)):
            self.record_uses((args, kwargs))
        if func is F.batch_norm and len(args) > 1:
            self.pair_counts[self.weight_by_output.get(args[0]), args[1]] += 1
        return output

    def record_uses(self, tree: Any) -> None:
        """Count one use of every tensor in the nested containers `tree`."""
        tensors = (x for x in tree_leaves(tree) if isinstance(x, Tensor))
        self.use_counts.update(self.weight_by_output.get(x, x) for x in tensors)

    def find_pairs(self, model: nn.Module) -> Iterator[tuple[str, str]]:
        """Yield the names of each convolution and norm that are each other's only consumer and producer."""
        modules: dict[str, Any] = dict(model.named_modules())
        conv_names = {x.weight: name for name, x in modules.items() if _is_fusable_conv(x)}
        norm_names = {x.running_mean: name for name, x in modules.items() if _is_fusable_norm(x)}
        for (weight, mean), count in self.pair_counts.items():
            is_exclusive = count == self.use_counts[weight] == self.use_counts[mean]
            if is_exclusive and weight in conv_names and mean in norm_names:
                yield conv_names[weight], norm_names[mean]


def _is_fusable_conv(module: nn.Module) -> bool:
    return isinstance(module, nn.Conv2d) or (isinstance(module, nn.ConvTranspose2d) and module.groups == 1)


def _is_fusable_norm(module: nn.Module) -> bool:
    has_hooks = module._forward_hooks or module._forward_pre_hooks  # its replacement would not call them
    return type(module) in (nn.BatchNorm2d, BatchNormAct2d) and not module.training and not has_hooks


def _fuse_pairs(model: nn.Module, pairs: list[tuple[str, str]]) -> ConvBnFusion:
    modules: dict[str, Any] = dict(model.named_modules(remove_duplicate=False))
    fusion, replacements = ConvBnFusion(), {}
    for conv_name, norm_name in pairs:
        conv, norm = modules[conv_name], modules[norm_name]
        fusion.callback(setattr, conv, "weight", conv.weight)
        fusion.callback(setattr, conv, "bias", conv.bias)
        statistics = norm.running_mean, norm.running_var, norm.eps
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, *statistics, norm.weight, norm.bias, conv.transposed
        )
        replacements[id(norm)] = getattr(norm, "act", nn.Identity().eval())  # timm's include an activation
    for name, module in modules.items():  # a norm can be registered under several names
        if id(module) in replacements:
            model.set_submodule(name, replacements[id(module)])
            fusion.callback(model.set_submodule, name, module)
    fusion.fused_count = len(pairs)
    return fusion


@torch.no_grad()
def fuse_conv_bn[Model: nn.Module](model: Model, run_model: Callable[[Model], Outputs]) -> ConvBnFusion:
    """Fuse `model` in place, unless that changes what `run_model` returns, in float32, for a copy of it."""
    if not any(isinstance(module, nn.BatchNorm2d) for module in model.modules()):
        return ConvBnFusion()
    clone = copy.deepcopy(model)
    with _DataFlowRecorder() as recorder:
        expected = run_model(clone)
    recorder.record_uses(expected)
    pairs = list(recorder.find_pairs(clone))
    _fuse_pairs(clone, pairs)
    if pairs and compute_relative_error(run_model(clone), expected) <= MAX_RELATIVE_ERROR:
        return _fuse_pairs(model, pairs)
    return ConvBnFusion()


def compute_relative_error(outputs: Outputs, expected: Outputs) -> float:
    """Return the largest relative L2 error of `outputs` over the keys of `expected`. NaN propagates."""
    errors = [(outputs[name] - x).norm() / x.norm().clamp(min=1e-30) for name, x in expected.items()]
    return torch.stack(errors).max().item()
