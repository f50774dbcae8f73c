"""Runs a copy of XuJiacong/PIDNet, without editing its files."""

import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch


def load_config(directory, dataset_name="cityscapes"):
    """Make the authors' packages importable, and return their configuration of PIDNet-S."""
    sys.dont_write_bytecode = True
    sys.path[:0] = [str(directory), str(directory / "models/speed")]
    np.int = int  # which NumPy has dropped
    from configs import config, update_config

    file = directory / f"configs/{dataset_name}/pidnet_small_{dataset_name}.yaml"
    update_config(config, SimpleNamespace(cfg=file, opts=[]))
    return config


def redirect_cuda(device):
    """Send the authors' `.cuda()` calls to `device`."""
    return mock.patch.object(torch.Tensor, "cuda", lambda tensor: tensor.to(device))


def open_dataset(config, list_path, augmented=True):
    import datasets

    return getattr(datasets, config.DATASET.DATASET)(
        root=f"{list_path.parent}/",
        list_path=list_path.name,
        num_classes=config.DATASET.NUM_CLASSES,
        multi_scale=augmented,
        flip=augmented,
        base_size=config.TRAIN.BASE_SIZE,
        crop_size=config.TRAIN.IMAGE_SIZE[::-1],
        scale_factor=config.TRAIN.SCALE_FACTOR,
    )


def build_pidnet_s():
    from models.pidnet import PIDNet

    return PIDNet(m=2, n=3, planes=32, ppm_planes=96, head_planes=128)


def attach_loss(config, network, class_weights):
    from utils.criterion import BondaryLoss, OhemCrossEntropy
    from utils.utils import FullModel

    loss = config.LOSS
    ohem = OhemCrossEntropy(config.TRAIN.IGNORE_LABEL, loss.OHEMTHRES, loss.OHEMKEEP, class_weights)
    return FullModel(network, ohem, BondaryLoss())


def train_epoch(config, model, loader, lr):
    """Run the authors' loop once over `loader`, with the optimizer of their script."""
    from utils.function import train

    optimizer = torch.optim.SGD(model.parameters(), lr, config.TRAIN.MOMENTUM, weight_decay=config.TRAIN.WD)
    writer_state = {"writer": SimpleNamespace(add_scalar=lambda *_: None), "train_global_steps": 0}
    train(config, 0, 1, 1, lr, 10**9, loader, optimizer, model, writer_state)
