"""DataLoader workers: every dataset under both start methods, their lifetime, and their CPU time."""

import multiprocessing
import os
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from torch.utils.data import ConcatDataset, DataLoader, Subset

from datamodules import Augmentation, BenchmarkDataModule, Scenes, ScenesDataModule
from datamodules.datasets.registry import DATASETS
from datamodules.loading import datamodule
from lightning_modules import SegmentationModule
from tests.support.datasets.layouts import (
    BUILT_IN_LAYOUTS,
    RECIPE,
    assert_same_sample,
    open_all_layouts,
    write_dataset_class,
)
from tests.support.helpers import (
    QUIET_TRAINER_OPTIONS,
    build_overrides,
    get_only_run,
    read_result_json,
    write_tiny,
)


def test_the_layouts_cover_every_built_in_dataset():
    assert {layout.partition("/")[0] for layout in BUILT_IN_LAYOUTS} == set(DATASETS)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_every_layout_yields_the_same_samples_in_a_worker(start_method):
    """One loader serves all layouts, because a spawned worker spends seconds on imports."""
    subsets = {}
    for layout, dataset in open_all_layouts().items():
        stream = BenchmarkDataModule(dataset, augmentation=RECIPE).train_dataloader().dataset
        subsets[f"{layout}, training"] = Subset(stream, range(2))
        for split in filter(dataset.has_split, dataset.official_counts):
            samples = BenchmarkDataModule(dataset, test=split, test_images=1).test_dataloader().dataset
            subsets[f"{layout}, {split}"] = Subset(samples, [0, len(samples) - 1])
    samples = ConcatDataset(subsets.values())
    # The worker reads first, so that it inherits no cached sample.
    actual = list(DataLoader(samples, batch_size=None, num_workers=1, multiprocessing_context=start_method))
    expected = DataLoader(samples, batch_size=None)
    descriptions = [description for description in subsets for _ in range(2)]
    for arguments in zip(actual, expected, descriptions, strict=True):
        assert_same_sample(*arguments)


def test_spawned_workers_continue_the_stream_across_passes(monkeypatch):
    monkeypatch.setattr(datamodule, "WORKER_START_METHOD", "spawn")
    data = partial(ScenesDataModule, batch_size=2, batches=2, augmentation=RECIPE)
    actual, expected = data(workers=1).train_dataloader(), data(workers=0).train_dataloader()
    assert actual.multiprocessing_context.get_start_method() == "spawn"
    for index in range(2):
        for batches in zip(actual, expected, strict=True):
            assert_same_sample(*batches, f"pass {index}")


class PixelClassifier(SegmentationModule):
    def __init__(self, data):
        super().__init__(data)
        self.head = torch.nn.Conv2d(3, data.num_classes, 1)

    def forward(self, image):
        return self.head(image)


class PidLoggingScenes(Scenes):
    def read(self, item, fields):
        Path(f"{item.id.partition('_')[0]}.{os.getpid()}.{os.getppid()}.pid").touch()
        return super().read(item, fields)


class BatchRecorder(Callback):
    def __init__(self):
        self.training_images, self.validation_ids = [], []

    def on_train_batch_start(self, trainer, model, batch, index):
        self.training_images.append(batch["image"].numpy().tobytes())

    def on_validation_batch_start(self, trainer, model, batch, index):
        self.validation_ids += batch["id"]


def fit_with_plain_trainer(dataset, workers, **options):
    augmentation, recorder = Augmentation(crop=(24, 24)), BatchRecorder()
    data = BenchmarkDataModule(
        dataset,
        batch_size=2,
        batches=3,
        augmentation=augmentation,
        validation_images=5,
        workers=workers,
        **options,
    )
    trainer = Trainer(max_epochs=3, enable_checkpointing=False, callbacks=[recorder], **QUIET_TRAINER_OPTIONS)
    trainer.fit(PixelClassifier(data.info), data)
    return recorder.training_images, recorder.validation_ids


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux only")
@pytest.mark.parametrize("get_batch_size", [None, lambda _: 2], ids=["single images", "batches"])
def test_a_plain_trainer_forks_each_worker_once_and_leaves_none_running(get_batch_size):
    children_before = set(multiprocessing.active_children())
    actual = fit_with_plain_trainer(PidLoggingScenes(), workers=2, get_evaluation_batch_size=get_batch_size)
    workers = [path.stem.split(".") for path in Path().glob("*.pid")]
    assert sorted(split for split, _, _ in workers) == ["train", "train", "val", "val"]
    assert {int(parent_pid) for _, _, parent_pid in workers} == {os.getpid()}
    assert not any(psutil.pid_exists(int(pid)) for _, pid, _ in workers)
    assert set(multiprocessing.active_children()) <= children_before
    assert actual == fit_with_plain_trainer(Scenes(), workers=0, get_evaluation_batch_size=get_batch_size)


CPU_BOUND_DATASET = """
import time
from pathlib import Path
from torch.utils.data import get_worker_info

class CpuBound(Discs):
    def read(self, item, fields):
        if get_worker_info() and item.id.startswith("train") and not Path("consumed").exists():
            Path("consumed").touch()
            while time.process_time() < 1.5:
                pass
        return super().read(item, fields)
"""


def test_processor_seconds_include_the_workers(cli):
    dataset = write_dataset_class("CpuBound", CPU_BOUND_DATASET)
    settings = build_overrides(steps=2, scoring_images=1, validation_images=1, workers=1)
    cli("bench", "smoke", "--models", write_tiny(), "--datasets", dataset, *settings).assert_success()
    assert read_result_json(get_only_run())["cost"]["processor_seconds"] >= 1.45
