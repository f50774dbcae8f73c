from collections import Counter
from pathlib import Path

import pytest
import torch

from datamodules import (
    Augmentation,
    BenchmarkDataModule,
    Davis2017,
    InputError,
    Scenes,
    ScenesDataModule,
    YouTubeVos,
)
from tests.support.datasets.video import write_davis2017, write_youtube_vos

DATA = Path("data")
AUGMENTATION = Augmentation(crop=(32, 32), scale=(0.5, 2.1), colour_jitter=0.3)


def test_mix_alternates_datasets_for_any_worker_count():
    write_davis2017(DATA / "davis2017")
    write_youtube_vos(DATA / "youtube-vos")
    options = {
        "mix": YouTubeVos(),
        "batch_size": 4,
        "batches": 3,
        "augmentation": Augmentation(crop=(40, 40)),
    }
    single_process, multi_process = (
        list(BenchmarkDataModule(Davis2017(), workers=n, **options).train_dataloader()) for n in (0, 2)
    )
    assert all(
        torch.equal(a["image"], b["image"]) for a, b in zip(single_process, multi_process, strict=True)
    )
    assert single_process[0]["image"].shape == (4, 3, 3, 40, 40)
    assert [name.isalpha() for name in single_process[0]["id"]] == [True, False] * 2
    assert list(Counter(name for batch in single_process for name in batch["id"]).values()) == [2] * 6
    with pytest.raises(InputError, match="scenes lacks"):
        BenchmarkDataModule(Davis2017(), mix=Scenes()).train_dataloader()


def read_two_epochs(seed, workers):
    loader = ScenesDataModule(
        batch_size=2, batches=3, augmentation=AUGMENTATION, seed=seed, workers=workers
    ).train_dataloader()
    return [image.numpy().tobytes() for _ in range(2) for batch in loader for image in batch["image"]]


def test_samples_are_distinct_and_depend_only_on_the_seed():
    samples = read_two_epochs(seed=0, workers=2)
    assert len(set(samples)) == 12
    assert samples == read_two_epochs(seed=0, workers=0)
    assert not set(samples) & set(read_two_epochs(seed=1, workers=0))
