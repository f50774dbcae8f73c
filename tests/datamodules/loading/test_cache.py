"""The cache of decoded files: its storage, its sharing between processes, and the samples that it yields."""

import fcntl
import multiprocessing
import os
import pickle
import resource
import signal
import stat
import sys
import uuid
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader

from datamodules import Augmentation, BenchmarkDataModule, CamVid, Cityscapes, InputError, read_image
from datamodules.custom import coco
from datamodules.io import memoization
from datamodules.io.memoization import activate_cache
from datamodules.loading import cache as cache_module
from datamodules.loading.cache import SharedArrayCache
from datamodules.loading.memory import GIB, MemoryLimit
from datamodules.loading.stream import collate_samples
from tests.support.datasets import segmentation
from tests.support.datasets.layouts import RECIPE, assert_same_sample, open_all_layouts, write_dataset_class
from tests.support.datasets.segmentation import save_image, write_random_image
from tests.support.helpers import build_overrides, write_tiny

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cache needs Linux")
DATA = Path("data")


@pytest.fixture(autouse=True)
def isolated_cache(monkeypatch):
    """Cache new files, whatever the machine's load, and share nothing with other tests."""
    monkeypatch.setattr(memoization, "MIN_FILE_AGE_SECONDS", 0)
    monkeypatch.setattr(MemoryLimit, "reserved_bytes", 0)
    monkeypatch.setattr(cache_module, "FILE_NAME_PREFIX", f"densebench-test-{uuid.uuid4()}")


def start_process(function):
    process = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    process.start()
    return process


def wait_for_success(*processes):
    for process in processes:
        process.join(60)
        assert process.exitcode == 0


def forbid_decoding(patch):
    def raise_error(*arguments, **options):
        raise AssertionError("a file was decoded")

    for module, name in ((Image, "open"), (np, "load"), (h5py, "File"), (scipy.io, "loadmat")):
        patch.setattr(module, name, raise_error)
    patch.setattr(coco, "_encode_segmentation", raise_error)


def create_array(seed):
    return np.random.default_rng(seed).integers(256, size=(100 + seed, 50, 3), dtype=np.uint8)


@given(
    st.sampled_from(["u1", "<u2", ">u2", "i4", "f4", "f8"]),
    st.sampled_from([(1, 1), (7, 13), (31, 5, 3), (601, 599, 3)]),
    st.booleans(),
)
def test_arrays_round_trip_and_writing_to_them_does_not_change_the_cache(dtype, shape, is_transposed):
    cache = SharedArrayCache.open(str(uuid.uuid4()))
    expected = np.random.default_rng(0).uniform(1, 255, shape).astype(dtype)
    expected = expected.T if is_transposed else expected
    for key, array in ((b"before", create_array(1)), (b"key", expected), (b"after", create_array(2))):
        assert cache.load_array(key) is None
        cache.store_array(key, array)
    cache.load_array(b"key")[:] = 0
    actual = cache.load_array(b"key")
    del cache
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_full_bucket_stores_nothing_more(monkeypatch):
    monkeypatch.setattr(cache_module, "BUCKET_COUNT", 1)
    cache = SharedArrayCache.open("name")
    for index in range(10):
        cache.store_array(bytes([index]), np.array([index]))
    assert [cache.load_array(bytes([index])) for index in range(10)] == [*range(8), None, None]


def test_processes_that_start_together_store_each_array_once():
    barrier = multiprocessing.get_context("fork").Barrier(4)

    def fill_cache():
        barrier.wait(60)
        cache = SharedArrayCache.open("name")
        barrier.wait(60)
        for seed in range(200):
            cache.store_array(bytes([seed]), create_array(seed))
        barrier.wait(60)

    processes = [start_process(fill_cache) for _ in range(3)]
    barrier.wait(60)
    barrier.wait(60)
    cache = SharedArrayCache.open("name")
    barrier.wait(60)
    wait_for_success(*processes)
    assert all(np.array_equal(cache.load_array(bytes([seed])), create_array(seed)) for seed in range(200))
    assert 1 < cache.used_bytes / sum(create_array(seed).nbytes for seed in range(200)) < 1.01
    assert pickle.loads(pickle.dumps(cache)).used_bytes == cache.used_bytes
    assert SharedArrayCache.open("another name").used_bytes == 0


def test_a_killed_writer_leaves_no_lock_and_no_record(monkeypatch):
    cache = SharedArrayCache.open("name")

    def write_partial_record(descriptor, buffers):
        os.write(descriptor, buffers[0] + b"partial")
        os.kill(os.getpid(), signal.SIGKILL)

    with monkeypatch.context() as patch:
        patch.setattr(os, "writev", write_partial_record)
        start_process(lambda: cache.store_array(b"key", create_array(0))).join(60)
    assert cache.used_bytes > 0
    assert cache.load_array(b"key") is None
    cache.store_array(b"key", create_array(1))
    assert np.array_equal(cache.load_array(b"key"), create_array(1))


def test_the_cache_ends_with_its_last_process():
    def fill_cache_and_kill_process():
        cache = SharedArrayCache.open("name")
        cache.store_array(b"key", create_array(0))
        os.kill(os.getpid(), signal.SIGKILL)

    process = start_process(fill_cache_and_kill_process)
    process.join(60)
    assert process.exitcode == -signal.SIGKILL
    assert SharedArrayCache.open("name").used_bytes == 0


def test_the_file_is_private_unlinked_and_cannot_be_truncated():
    cache = SharedArrayCache.open("name")
    status = os.fstat(cache.file.fileno())
    assert (stat.S_IMODE(status.st_mode), status.st_nlink) == (0o600, 0)
    assert not os.get_inheritable(cache.file.fileno())
    with pytest.raises(PermissionError):
        cache.file.truncate(0)


def test_a_suspended_lock_owner_and_a_failed_write_only_skip_the_array():
    cache = SharedArrayCache.open("name")

    def store_without_effect():
        cache.store_array(b"key", create_array(0))
        assert cache.load_array(b"key") is None

    def store_beyond_file_size_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (cache_module.DATA_OFFSET + 1000,) * 2)
        store_without_effect()
        store_without_effect()

    wait_for_success(start_process(store_beyond_file_size_limit))
    fcntl.lockf(cache.file, fcntl.LOCK_EX)
    wait_for_success(start_process(store_without_effect))


def test_zero_disables_the_cache_and_a_negative_budget_is_rejected():
    assert SharedArrayCache.open("name", 0) is None
    with pytest.raises(InputError, match="cache_gb must be 0 or more, not -1"):
        SharedArrayCache.open("name", -1)


def test_a_partial_cache_stays_within_its_budget(monkeypatch):
    paths = [write_random_image(f"{seed}.png", seed) for seed in range(9)]
    expected = np.stack([read_image(path) for path in paths])
    cache = SharedArrayCache.open("name", 0.35 * expected.nbytes / GIB)
    with activate_cache(cache):
        for _ in range(2):
            assert np.array_equal([read_image(path) for path in paths], expected)
        forbid_decoding(monkeypatch)
        assert np.array_equal([read_image(path) for path in paths[:3]], expected[:3])
    assert cache.used_bytes <= 0.35 * expected.nbytes


@pytest.mark.parametrize("path_type", [Path, str])
def test_an_edit_that_keeps_size_and_modification_time_is_detected(path_type):
    path = save_image("image.bmp", np.zeros((4, 4, 3)))
    original = path.stat()
    with activate_cache(SharedArrayCache.open("name")):
        assert read_image(path_type(path)).max() == 0
        while path.stat().st_ctime_ns == original.st_ctime_ns:
            save_image(path, np.ones((4, 4, 3)))
            os.utime(path, ns=(original.st_atime_ns, original.st_mtime_ns))
        assert read_image(path_type(path)).min() == 1


def test_a_deleted_file_is_reported_and_a_recent_file_is_not_cached(monkeypatch):
    path, cache = write_random_image("image.png"), SharedArrayCache.open("name")
    with activate_cache(cache):
        with monkeypatch.context() as patch:
            patch.setattr(memoization, "MIN_FILE_AGE_SECONDS", 3600)
            read_image(path)
        assert cache.used_bytes == 0
        read_image(path)
        path.unlink()
        with pytest.raises(InputError, match=r"image\.png: cannot be read"):
            read_image(path)


def test_label_protocols_of_one_file_are_cached_separately():
    segmentation.write_camvid_color(DATA)
    datasets = [CamVid(DATA, labels) for labels in ("grouped", "main")]
    path = datasets[0].items("train")[0].label
    expected = [dataset.read_label(path) for dataset in datasets]
    assert not np.array_equal(*expected)
    with activate_cache(SharedArrayCache.open("name")):
        assert np.array_equal([dataset.read_label(path) for dataset in datasets * 2], expected * 2)


def list_batches(data):
    return [*data.train_dataloader(), *data.val_dataloader()]


def test_every_layout_yields_identical_batches_without_decoding_again(monkeypatch):
    """The cache is filled by another datamodule's worker, as by a concurrent run."""
    for layout, dataset in open_all_layouts().items():
        options = {"augmentation": RECIPE, "batch_size": 2, "batches": 2, "validation_images": 2}
        expected = list_batches(BenchmarkDataModule(dataset, cache_gb=0, **options))
        first_run = BenchmarkDataModule(dataset, workers=1, **options)
        uncached = list_batches(first_run)
        with monkeypatch.context() as patch:
            forbid_decoding(patch)
            cached = list_batches(BenchmarkDataModule(dataset, **options))
        for batches in (uncached, cached):
            for batch, expected_batch in zip(batches, expected, strict=True):
                assert_same_sample(batch, expected_batch, layout)


class StatefulCityscapes(Cityscapes):
    read_count = 0

    def read(self, item, fields):
        self.read_count += 1
        sample = super().read(item, fields)
        return sample | {"image": sample["image"] // 2 + self.read_count}


def test_a_users_read_method_runs_for_every_sample():
    segmentation.write_cityscapes(DATA)
    options = {"augmentation": Augmentation(crop=(24, 24)), "batch_size": 3, "batches": 3}
    data = BenchmarkDataModule(StatefulCityscapes(DATA), **options)
    expected = list_batches(BenchmarkDataModule(StatefulCityscapes(DATA), cache_gb=0, **options))
    for batches in zip(list_batches(data), expected, strict=True):
        assert_same_sample(*batches, "stateful read")
    assert data.cache.used_bytes > 0


def test_a_workers_batch_is_shared_outside_dev_shm():
    samples = [{"image": torch.full((3, 8, 8), n), "depth": torch.rand(8, 8)} for n in range(4)]
    (batch,) = DataLoader(
        samples, batch_size=4, collate_fn=collate_samples, num_workers=1, multiprocessing_context="fork"
    )
    assert_same_sample(batch, collate_samples(samples), "batch")
    assert batch["image"].is_contiguous(memory_format=torch.channels_last)
    mappings = Path("/proc/self/maps").read_text().splitlines()
    for tensor in batch.values():
        (mapping,) = (line for line in mappings if int(line.partition("-")[0], 16) == tensor.data_ptr())
        assert "/memfd:densebench-batch" in mapping


BUDGET_LOGGING_DATASET = """
from pathlib import Path
from datamodules.io import memoization

class BudgetLogging(Discs):
    def read(self, item, fields):
        if cache := memoization._active_cache.get():
            Path(f"{cache.budget_gb}.budget").touch()
        return super().read(item, fields)
"""


def test_a_runs_workers_use_the_cache_gb_setting(cli):
    dataset = write_dataset_class("BudgetLogging", BUDGET_LOGGING_DATASET)
    settings = build_overrides(steps=2, scoring_images=1, validation_images=1, workers=1, cache_gb=0.5)
    cli("bench", "smoke", "--models", write_tiny(), "--datasets", dataset, *settings).assert_success()
    assert [path.stem for path in Path().glob("*.budget")] == ["0.5"]
