"""Writes PIDNet weights with mmsegmentation's keys, in the structure of an mmengine checkpoint."""

import sys
from collections import OrderedDict
from types import ModuleType
from unittest import mock

import numpy as np
import torch


def list_residual_stage(source, target, blocks, convolutions=2):
    """`blocks` has each block's index, or "" for a stage that is a single block."""
    for block in blocks:
        for n in range(1, convolutions + 1):
            yield f"{source}{block}.conv{n}.conv", f"{target}{block}.conv{n}"
            yield f"{source}{block}.conv{n}.bn", f"{target}{block}.bn{n}"
        yield from list_conv_module(f"{source}{block}.downsample", f"{target}{block}.downsample", 0, 1)


def list_conv_module(source, target, convolution_index, norm_index):
    return [(f"{source}.conv", f"{target}.{convolution_index}"), (f"{source}.bn", f"{target}.{norm_index}")]


def list_backbone_modules():
    """Pairs of mmsegmentation's module name and the authors', for all three sizes together."""
    blocks = ["", ".0", ".1", ".2", ".3"]
    yield from list_conv_module("stem.0", "conv1", 0, 1) + list_conv_module("stem.1", "conv1", 3, 4)
    yield from list_residual_stage("stem.2", "layer1", blocks)
    yield from list_residual_stage("stem.4", "layer2", blocks)
    for index, stage in enumerate(("layer3", "layer4", "layer5")):
        yield from list_residual_stage(f"i_branch_layers.{index}", stage, blocks, 3)
        yield from list_residual_stage(f"p_branch_layers.{index}", f"{stage}_", blocks, 3)
        yield from list_residual_stage(f"d_branch_layers.{index}", f"{stage}_d", blocks, 3)
    for source, target in ((1, 3), (2, 4)):
        yield from list_conv_module(f"compression_{source}", f"compression{target}", 0, 1)
        yield from list_conv_module(f"diff_{source}", f"diff{target}", 0, 1)
        yield from list_conv_module(f"pag_{source}.f_p", f"pag{target}.f_x", 0, 1)
        yield from list_conv_module(f"pag_{source}.f_i", f"pag{target}.f_y", 0, 1)
    yield from list_conv_module("dfm.f_p", "dfm.conv_p", 0, 1) + list_conv_module(
        "dfm.f_i", "dfm.conv_i", 0, 1
    )
    for name in ("dfm.conv", "spp.compression", "spp.shortcut"):
        yield from list_conv_module(name, name, 2, 0)
    yield from list_conv_module("spp.scales.0", "spp.scale0", 2, 0)
    yield from list_conv_module("spp.processes", "spp.scale_process", 2, 0)
    for index in range(4):
        yield from list_conv_module(f"spp.scales.{index + 1}.1", f"spp.scale{index + 1}", 3, 1)
        yield from list_conv_module(f"spp.processes.{index}", f"spp.process{index + 1}", 2, 0)


def list_head_modules():
    for head, classifier, target in (
        ("i_head", "conv_seg", "final_layer"),
        ("p_head", "p_cls_seg", "seghead_p"),
        ("d_head", "d_cls_seg", "seghead_d"),
    ):
        yield from ((f"{head}.conv.bn", f"{target}.bn1"), (f"{head}.conv.conv", f"{target}.conv1"))
        yield from ((f"{head}.norm", f"{target}.bn2"), (classifier, f"{target}.conv2"))


def make_segmentor_state(model):
    """The tensors of one of our models under mmsegmentation's keys. Its stem has no biases."""
    names = {target: f"backbone.{source}" for source, target in list_backbone_modules()}
    names |= {target: f"decode_head.{source}" for source, target in list_head_modules()}
    state = OrderedDict()
    for key, tensor in model.network.state_dict().items():
        module, _, parameter = key.removeprefix("backbone.extractor.model.").rpartition(".")
        if module != "backbone" and (module, parameter) not in (("conv1.0", "bias"), ("conv1.3", "bias")):
            state[f"{names[module]}.{parameter}"] = tensor
    return state


def make_backbone_state(model):
    state = make_segmentor_state(model)
    return {key.removeprefix("backbone."): x for key, x in state.items() if key.startswith("backbone.")}


class HistoryBuffer:
    """Pickles as mmengine's does: with NumPy arrays, and methods that unpickle through `getattr`."""

    __module__ = "mmengine.logging.history_buffer"

    def __init__(self):
        self._log_history, self._count_history = np.array([0.5, 0.4]), np.array([1, 1])
        self.statistics_methods = {"mean": HistoryBuffer.mean}

    def mean(self):
        return self._log_history.mean()


def save_checkpoint(state, path, **extra_entries):
    message_hub = {"log_scalars": OrderedDict(loss=HistoryBuffer()), "runtime_info": {"mIoU": np.float64(78)}}
    checkpoint = {"meta": {"iter": 120000, "cfg": "..."}, "state_dict": state, "message_hub": message_hub}
    modules = {name: ModuleType(name) for name in ("mmengine", "mmengine.logging", HistoryBuffer.__module__)}
    modules[HistoryBuffer.__module__].HistoryBuffer = HistoryBuffer
    with mock.patch.dict(sys.modules, modules):
        torch.save(checkpoint | extra_entries, path)
