"""mmsegmentation's PIDNet checkpoints: their URLs, and the conversion of their keys.

Its network differs from the authors' in two ways. The two stem convolutions have no bias, which a bias of 0
reproduces exactly. The auxiliary heads read their features before the ReLU instead of after it, which changes
only their own outputs, and those are used only by the loss.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from lightning_modules.base.checkpoint import AlternativeWeights, Weights

from . import authors

BASE_URL = "https://download.openmmlab.com/mmsegmentation/v0.5"
IMAGENET_DEVIATION = "the initial weights are mmsegmentation's conversion of the authors' ImageNet weights"
CITYSCAPES_DEVIATION = "the initial weights are mmsegmentation's, trained on Cityscapes train, not train+val"
IMAGENET_SHA256_PREFIXES = {"s": "715e6273", "m": "39893c52", "l": "67889109"}
CITYSCAPES_RELEASES = {
    "s": ("20230302_191700", "bb8e3bcc"),
    "m": ("20230301_143452", "f9bcdbf3"),
    "l": ("20230303_114514", "0783ca6b"),
}
"""The timestamp and the SHA-256 prefix in each file name."""

STEM_WEIGHT = "stem.0.conv.weight"
STEM_BIASES = {"conv1.0.bias": "conv1.1.bias", "conv1.3.bias": "conv1.4.bias"}
"""Each bias that mmsegmentation lacks, and a key with the same shape."""
CONV_MODULES = {
    "stem.0": ("conv1.0", "conv1.1"),
    "stem.1": ("conv1.3", "conv1.4"),
    **{f"compression_{n}": (f"compression{n + 2}.0", f"compression{n + 2}.1") for n in (1, 2)},
    **{f"diff_{n}": (f"diff{n + 2}.0", f"diff{n + 2}.1") for n in (1, 2)},
    **{f"pag_{n}.f_p": (f"pag{n + 2}.f_x.0", f"pag{n + 2}.f_x.1") for n in (1, 2)},
    **{f"pag_{n}.f_i": (f"pag{n + 2}.f_y.0", f"pag{n + 2}.f_y.1") for n in (1, 2)},
    **{f"dfm.f_{branch}": (f"dfm.conv_{branch}.0", f"dfm.conv_{branch}.1") for branch in "pi"},
    **{name: (f"{name}.2", f"{name}.0") for name in ("dfm.conv", "spp.compression", "spp.shortcut")},
    "spp.scales.0": ("spp.scale0.2", "spp.scale0.0"),
    **{f"spp.scales.{n}.1": (f"spp.scale{n}.3", f"spp.scale{n}.1") for n in range(1, 5)},
    "spp.processes": ("spp.scale_process.2", "spp.scale_process.0"),
    **{f"spp.processes.{n - 1}": (f"spp.process{n}.2", f"spp.process{n}.0") for n in range(1, 5)},
}
"""The authors' names for the convolution and the batch norm of each `ConvModule` outside a residual block."""
HEADS = {
    "i_head": ("conv_seg", "final_layer"),
    "p_head": ("p_cls_seg", "seghead_p"),
    "d_head": ("d_cls_seg", "seghead_d"),
}
"""Each head's classifier, and the authors' name for the two together."""
STAGES = {
    "stem.2": "layer1",
    "stem.4": "layer2",
    **{
        f"{branch}_branch_layers.{index}": f"layer{index + 3}{suffix}"
        for branch, suffix in (("i", ""), ("p", "_"), ("d", "_d"))
        for index in range(3)
    },
}


def list_alternative_weights() -> dict[str, AlternativeWeights]:
    """Return mmsegmentation's replacement for each of the authors' files, by the name of that file."""
    alternatives = {}
    for size, prefix in IMAGENET_SHA256_PREFIXES.items():
        url = f"{BASE_URL}/pretrain/pidnet/pidnet-{size}_imagenet1k_20230306-{prefix}.pth"
        name = f"PIDNet_{size.upper()}_ImageNet.pth.tar"
        alternatives[name] = AlternativeWeights(url, prefix, IMAGENET_DEVIATION)
    for size, (timestamp, prefix) in CITYSCAPES_RELEASES.items():
        config = f"pidnet-{size}_2xb6-120k_1024x1024-cityscapes"
        url = f"{BASE_URL}/pidnet/{config}/{config}_{timestamp}-{prefix}.pth"
        name = f"PIDNet_{size.upper()}_Cityscapes_test.pt"
        alternatives[name] = AlternativeWeights(url, prefix, CITYSCAPES_DEVIATION)
    return alternatives


def _build_module_names() -> dict[str, str]:
    """Return the authors' name for each of mmsegmentation's modules outside a residual block."""
    names: dict[str, str] = {}
    for module, (convolution, norm) in CONV_MODULES.items():
        names |= {f"{module}.conv": convolution, f"{module}.bn": norm}
    for head, (classifier, target) in HEADS.items():
        layers = {f"{head}.conv.bn": "bn1", f"{head}.conv.conv": "conv1", f"{head}.norm": "bn2"}
        layers[classifier] = "conv2"
        names |= {f"decode_head.{module}": f"{target}.{layer}" for module, layer in layers.items()}
    return names


MODULE_NAMES = _build_module_names()
BLOCK_LAYERS = {"downsample.conv": "downsample.0", "downsample.bn": "downsample.1"} | {
    f"conv{n}.{layer}": f"{layer}{n}" for n in (1, 2, 3) for layer in ("conv", "bn")
}


def convert_key(key: str) -> str:
    """Return the authors' key for one of mmsegmentation's. An unknown key is returned unchanged."""
    module, _, parameter = key.removeprefix("backbone.").rpartition(".")
    if module in MODULE_NAMES:
        return f"{MODULE_NAMES[module]}.{parameter}"
    match = re.fullmatch(r"(\w+\.\d)((?:\.\d+)?)\.(\w+\.\w+)", module)
    if match and match[1] in STAGES and match[3] in BLOCK_LAYERS:
        return f"{STAGES[match[1]]}{match[2]}.{BLOCK_LAYERS[match[3]]}.{parameter}"
    return key


def is_checkpoint(weights: Weights) -> bool:
    """Return whether `weights` has mmsegmentation's PIDNet keys."""
    return STEM_WEIGHT in weights.state or f"backbone.{STEM_WEIGHT}" in weights.state


def convert_weights(weights: Weights, model_state: Mapping[str, Tensor]) -> Weights:
    """Convert a complete segmentor, or a backbone file, to the keys of `model_state`.

    A backbone file must fill the trunk. Of its other tensors, those that the model lacks are dropped, as
    mmsegmentation drops them.
    """
    state = {convert_key(key): tensor for key, tensor in weights.state.items()}
    for bias, same_shape in STEM_BIASES.items():
        if bias not in state and same_shape in state:
            state[bias] = torch.zeros_like(state[same_shape])
    converted = authors.convert_weights(Weights(state), model_state)
    if any(key.startswith("decode_head.") for key in weights.state):
        return replace(converted, classes=None)  # the authors' CamVid class order does not apply
    optional = {key for key in model_state if not key.startswith(authors.TRUNK_PREFIX)}
    return Weights(
        {key: x for key, x in converted.state.items() if key in model_state}, optional_keys=optional
    )
