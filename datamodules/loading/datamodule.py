"""The LightningDataModule for any DenseDataset."""

import gc
import math
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import cv2
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.utils.data import DataLoader, Dataset, Sampler

from datamodules.contract import FIELD_SPECS, FieldSpec, InputError, Sample
from datamodules.datasets.base import DenseDataset
from datamodules.datasets.video import VideoDataset
from datamodules.io.summaries import subsample_items

from .batching import BatchGroup, BatchSizeFunction, GroupingDataLoader, concatenate_batches
from .cache import SharedArrayCache
from .processes import WORKER_START_METHOD
from .samplers import ResumableSampler, ShardSampler
from .stream import SplitDataset, TrainingStream, VideoFrameDataset, collate_samples
from .transfer import get_stream_transfer
from .transforms import Augmentation


class BenchmarkDataModule(LightningDataModule):
    """Augmented batches of the `train` split, and full images or video frames, one by one, for evaluation.

    `test` defaults to the last labeled split. An epoch has `batches` batches, by default enough for `train`.
    `fields` are read from `dataset`, by default all: pass a built-in field's name, or a FieldSpec.
    `validation_images` and `test_images` subsample those splits. `mix` supplies every second training sample.
    Under DDP, ranks divide an epoch, `batch_size` is per rank, and each video is evaluated on one rank.
    Each loader has `workers` persistent worker processes.
    Training and validation cache `cache_gb` GiB of decoded files: by default, up to half of the job's memory.
    With `get_evaluation_batch_size`, a Trainer's validation and test receive images of equal size in batches.
    """

    def __init__(
        self,
        dataset: DenseDataset,
        *,
        batch_size: int = 8,
        augmentation: Augmentation | None = None,
        train: str = "train",
        mix: DenseDataset | None = None,
        test: str | None = None,
        fields: Collection[str | FieldSpec] | None = None,
        batches: int | None = None,
        validation_images: int | None = None,
        test_images: int | None = None,
        seed: int = 0,
        get_evaluation_batch_size: BatchSizeFunction | None = None,
        workers: int = 0,
        cache_gb: float | None = None,
    ) -> None:
        super().__init__()
        self.dataset = dataset
        self.info = dataset.info
        self.batch_size = batch_size
        self.augmentation = augmentation or Augmentation()
        self.train_split = train
        self.mix = mix
        self.test_split = test or dataset.get_default_evaluation_split()
        fields = fields or dataset.info.fields
        self.fields = tuple(field if isinstance(field, str) else field.name for field in fields)
        self.field_specs = FIELD_SPECS | {spec.name: spec for spec in fields if isinstance(spec, FieldSpec)}
        self.batches = batches
        self.validation_images = validation_images
        self.test_images = test_images
        self.seed = seed
        self.get_evaluation_batch_size = get_evaluation_batch_size
        self.workers = workers
        self.cache_gb = cache_gb
        self.has_trained = False

    @cached_property
    def cache(self) -> SharedArrayCache | None:
        """The cache of decoded files, or None if it is disabled or unavailable."""
        return SharedArrayCache.open(self.info.name, self.cache_gb)

    def create_split_dataset(
        self, split: str, max_count: int | None = None, cache: SharedArrayCache | None = None
    ) -> SplitDataset:
        """Return the items of `split` as a torch dataset, or `max_count` evenly spaced ones."""
        items = self.dataset.items(split)
        items = subsample_items(items, max_count or len(items))
        return SplitDataset(self.dataset, items, self.fields, self.field_specs, cache)

    def train_dataloader(self) -> DataLoader[Sample]:
        """Return the loader of the training stream, which continues from the trainer's `global_step`."""
        if self.dataset.has_private_labels(self.train_split):
            raise InputError(
                f"train={self.train_split!r}: this {self.info.name} split has no public ground truth. "
                "Set train to a labeled split."
            )
        split = self.create_split_dataset(self.train_split, cache=self.cache)
        self.has_trained = True
        mix = None
        if self.mix:
            self.dataset.check_mix_compatible(self.mix, self.fields)
            mix = SplitDataset(self.mix, self.mix.items("train"), self.fields, self.field_specs, self.cache)
        self.augmentation.import_dependencies()
        stream = TrainingStream(split, self.augmentation, self.seed, mix)
        batch_count = self.batches or math.ceil(len(split) / self.batch_size)
        sampler = ResumableSampler(
            batch_count, self.batch_size, self._count_consumed_samples, *self._get_rank_and_world_size()
        )
        return self._create_loader(stream, self.batch_size, sampler)

    def val_dataloader(self) -> DataLoader[Sample] | list[DataLoader[Sample]]:
        """Return the validation loader, or an empty list if training uses every labeled split."""
        split = self.dataset.find_validation_split(self.train_split)
        if split is None:
            return []
        self.dataset.check_splits_disjoint(self.train_split, split)
        return self._create_evaluation_loader(split, self.validation_images, self.cache)

    def test_dataloader(self) -> DataLoader[Sample]:
        """Return the loader of the `test` split, which must not overlap what this module has trained on."""
        if self.has_trained:
            mix_splits = {self.mix.name: ["train"]} if self.mix else {}
            trained_on = mix_splits | {self.dataset.name: [self.train_split]}
            self.dataset.check_no_leakage(trained_on, self.test_split)
        return self._create_evaluation_loader(self.test_split, self.test_images)

    def predict_dataloader(self) -> DataLoader[Sample]:
        """Return the same loader as `test_dataloader`."""
        return self.test_dataloader()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Copy `batch` to `device`, on a GPU concurrently with the previous steps."""
        model = self.trainer.lightning_module if self.trainer else None
        if model is not None and is_overridden("transfer_batch_to_device", model):  # Lightning would skip it
            return model.transfer_batch_to_device(batch, device, dataloader_idx)
        batches = list(batch) if isinstance(batch, BatchGroup) else [batch]
        if device.type == "cuda" and isinstance(batches[0], dict):
            batches = get_stream_transfer(device).copy_batches(batches)
        return concatenate_batches(super().transfer_batch_to_device(batches, device, dataloader_idx))

    def _create_evaluation_loader(
        self, split: str, max_count: int | None, cache: SharedArrayCache | None = None
    ) -> DataLoader[Sample]:
        samples = self.create_split_dataset(split, max_count, cache)
        if isinstance(self.dataset, VideoDataset):
            frames = VideoFrameDataset(self.dataset, samples.items, cache)
            return self._create_loader(frames, None, self._create_shard_sampler(frames.start_indices))
        sampler = self._create_shard_sampler(range(len(samples) + 1))
        return self._create_loader(samples, 1, sampler, self.get_evaluation_batch_size)

    def _create_shard_sampler(self, start_indices: Sequence[int]) -> ShardSampler:
        item_ranges = [range(start, stop) for start, stop in pairwise(start_indices)]
        return ShardSampler(item_ranges, *self._get_rank_and_world_size())

    def _get_rank_and_world_size(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _count_consumed_samples(self) -> int:
        if self.trainer is None:
            return 0
        samples_per_step = self.batch_size * self.trainer.accumulate_grad_batches * self.trainer.world_size
        return self.trainer.global_step * samples_per_step

    def _create_loader(
        self,
        dataset: Dataset[Sample],
        batch_size: int | None,
        sampler: Sampler[int],
        get_batch_size: BatchSizeFunction | None = None,
    ) -> DataLoader[Sample]:
        create = partial(GroupingDataLoader, get_batch_size=get_batch_size) if get_batch_size else DataLoader
        return create(
            dataset,
            batch_size=batch_size,
            sampler=sampler,
            collate_fn=partial(collate_samples, specs=self.field_specs) if batch_size else None,
            num_workers=self.workers,
            multiprocessing_context=WORKER_START_METHOD if self.workers else None,
            persistent_workers=self.workers > 0,
            worker_init_fn=_initialize_worker,
            pin_memory=torch.cuda.is_available(),
            generator=torch.Generator(),  # or iterating would advance the global generator, which models use
        )


def _initialize_worker(worker_id: int) -> None:
    cv2.setNumThreads(0)
    # A garbage collection would copy the parent's pages, and could finalize its CUDA tensors.
    gc.freeze()
