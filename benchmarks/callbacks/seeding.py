"""Random number generators as a function of the micro-batch, since checkpoints do not store their state."""

import random
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer


def seed_generators(seed: int, accelerator: str) -> None:
    """Seed torch, numpy and `random`. `seed_everything` spends 0.5 ms per call on absent devices."""
    for set_seed in (torch.default_generator.manual_seed, np.random.seed, random.seed):
        set_seed(seed)
    if accelerator != "cpu":
        torch.get_device_module(accelerator).manual_seed(seed)


class SeedingCallback(Callback):
    """Seeds the generators before each micro-batch from the run's `seed` and the index across all ranks."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, model: LightningModule, batch: Any, index: int) -> None:
        global_index = index * trainer.world_size + trainer.global_rank
        batch_seed = np.random.SeedSequence([self.seed, global_index]).generate_state(1)[0]
        seed_generators(int(batch_seed), model.device.type)
