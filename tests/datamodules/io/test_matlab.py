import shutil
import tracemalloc
from pathlib import Path

import h5py
import pytest
import torch

from datamodules import Augmentation, NYUDv2, NYUDv2DataModule, SunRgbd, SunRgbdDataModule
from datamodules.contract import RGBD_FIELDS
from tests.support.datasets import rgbd

DATA = Path("data")


@pytest.mark.parametrize("write_dataset", [rgbd.write_nyu_official, rgbd.write_sun_official])
def test_hdf5_is_read_frame_by_frame(write_dataset):
    """Reading one frame allocates memory for a few frames, not for the file."""
    if write_dataset is rgbd.write_nyu_official:
        dataset = NYUDv2(write_dataset(DATA, frames=1449, written=[1], size=(480, 640)))
    else:
        frames = {f"kv1/a/{n}": ("train" if n else "test", (480, 640)) for n in range(60)}
        write_dataset(DATA, frames=dict(list(frames.items())[:1]))
        shutil.rmtree(DATA / "sunrgbd/SUNRGBDtoolbox")
        rgbd.write_sun_toolbox(DATA / "sunrgbd", frames)
        dataset = SunRgbd(DATA)
    tracemalloc.start()
    dataset.read(dataset.items("test")[0], RGBD_FIELDS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # the labels alone are 890 and 147 MB
    assert not h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE)


@pytest.mark.parametrize(
    ("write_dataset", "module"),
    [(rgbd.write_nyu_official, NYUDv2DataModule), (rgbd.write_sun_official, SunRgbdDataModule)],
)
def test_hdf5_batches_are_independent_of_worker_count(write_dataset, module):
    write_dataset(DATA)
    options = {"batch_size": 2, "batches": 4, "augmentation": Augmentation(crop=(32, 32))}
    single_process, multi_process = (
        list(module(DATA, workers=n, **options).train_dataloader()) for n in (0, 2)
    )
    assert all(
        torch.equal(a[f], b[f])
        for a, b in zip(single_process, multi_process, strict=True)
        for f in RGBD_FIELDS
    )
