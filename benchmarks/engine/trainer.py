"""The only place that configures Lightning's Trainer."""

import logging
import os
import warnings
from datetime import timedelta
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, Strategy

from benchmarks.utils.distributed import get_world_size
from benchmarks.utils.hardware import Hardware

COLLECTIVE_TIMEOUT = timedelta(hours=6)
"""A rank may wait this long for one with longer videos. The launcher detects a rank that has exited."""


def init_strategy(hardware: Hardware) -> Strategy:
    """Join the process group that the launcher's variables describe. Later Trainers reuse it."""
    strategy = make_trainer(hardware, world_size=int(os.environ["WORLD_SIZE"])).strategy
    strategy.setup_environment()
    return strategy


def make_trainer(hardware: Hardware, *plugins: Any, world_size: int | None = None, **options: Any) -> Trainer:
    """Return a Trainer with `options` for `world_size` ranks, by default those of the process group."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    warnings.filterwarnings("ignore", "Grad strides do not match")  # 1x1 kernels, whose layouts coincide
    warnings.filterwarnings("ignore", "The AccumulateGrad node's stream")  # caused by Lightning's DDP setup
    world_size = world_size or get_world_size()
    strategy: Strategy | str = "auto"
    devices = 1
    if world_size > 1:
        # A model with unused parameters trains on one device, so it must also train on several.
        strategy = DDPStrategy(find_unused_parameters=True, timeout=COLLECTIVE_TIMEOUT)
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
    options.setdefault("logger", False)
    return Trainer(
        accelerator=hardware.accelerator,
        precision=hardware.precision,
        devices=devices,
        num_nodes=world_size // devices,
        strategy=strategy,
        plugins=[LightningEnvironment(), *plugins],  # SLURMEnvironment would assume one task per device
        log_every_n_steps=0,  # HistoryCallback logs training steps
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        num_sanity_val_steps=0,
        **options,
    )
