"""Reads ids and samples from datasets, for assertions."""

import numpy as np

from datamodules import BenchmarkDataModule
from datamodules.contract import find_nonzero_ids


def list_item_ids(dataset, split):
    return [item.id for item in dataset.items(split)]


def read_first_label(dataset):
    return dataset.read(dataset.items("train")[0], ["label"])["label"]


def convert_to_millimeters(meters):
    assert meters.dtype == np.float32
    return np.rint(1000 * meters)


def load_frame_batches(dataset, split):
    return list(BenchmarkDataModule(dataset, test=split).test_dataloader())


def find_batch_ids(batch, field):
    """Return the nonzero ids in `field` of `batch`, or None if it lacks the field."""
    return find_nonzero_ids(batch[field].numpy()) if field in batch else None
