"""Evaluation in batches, compared with one image at a time."""

import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from torch import nn

from benchmarks.callbacks import inference_cost
from benchmarks.callbacks.submission import open_submission
from benchmarks.engine import batch_size
from benchmarks.engine.batch_size import make_batch_size_function
from benchmarks.visualization.gallery import GalleryCallback
from benchmarks.visualization.images import SampleImageCallback
from datamodules import BenchmarkDataModule, InputError, Scenes
from lightning_modules import BenchmarkModule, Depth, Segmentation, Views
from lightning_modules.base import module
from tests.support.fault_injection import assert_evaluations_equal, build_bench_command, inject_fault
from tests.support.helpers import QUIET_TRAINER_OPTIONS, get_only_run

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
IMAGE_COUNT = 14


class MixedSizeScenes(Scenes):
    def read(self, item, fields):
        width = 128 if int(item.id[-4:]) % 3 else 80
        return {name: x[:, :width] for name, x in super().read(item, fields).items()}


class TwoTaskModel(BenchmarkModule):
    tasks = (Segmentation, Depth)
    max_batch_size = IMAGE_COUNT

    def __init__(self, data, norm=nn.Identity):
        super().__init__(data)
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Conv2d(3, 1 + data.num_classes, 4, 4), norm(1 + data.num_classes))
        self.batch_sizes = []

    def forward(self, image):
        self.batch_sizes.append(len(image))
        if len(image) > self.max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        output = self.layers(image)
        return {"depth": 3 + output[:, :1], "segmentation": output[:, 1:]}


def run_test_loop(model, size, *callbacks, **options):
    get_batch_size = (lambda _: size) if size > 1 else None
    data = BenchmarkDataModule(
        MixedSizeScenes(), test_images=IMAGE_COUNT, get_evaluation_batch_size=get_batch_size
    )
    return Trainer(callbacks=[*callbacks], **QUIET_TRAINER_OPTIONS | options).test(
        model, data, verbose=False
    )[0]


def collect_outputs(size, views, **options):
    dataset, model = MixedSizeScenes(), TwoTaskModel(Scenes.info)
    model.scoring_views = views
    ids = [item.id for item in BenchmarkDataModule(dataset).create_split_dataset("test", IMAGE_COUNT).items]
    gallery, samples, path = GalleryCallback(IMAGE_COUNT), SampleImageCallback(ids), Path(f"{size}.zip")
    with open_submission(dataset, path, True) as submission:
        metrics = run_test_loop(model, size, gallery, samples, submission, **options)
    assert max(model.batch_sizes) == size
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert sorted(files) == [f"{item_id}.png" for item_id in ids]
    images = {(sample.id, sample.task.name): sample for sample in samples.images}
    return metrics, gallery.gather_gallery()["metrics"], images, files


@pytest.mark.parametrize("views", [Views(), Views((0.5, 1), (64, 64))], ids=["one view", "augmented"])
@pytest.mark.parametrize("counting_device", ["cpu", "none"])
def test_all_outputs_equal_those_of_single_images(views, counting_device, monkeypatch):
    expected_metrics, expected_gallery, expected_images, expected_files = collect_outputs(1, views)
    monkeypatch.setattr(module, "COUNTING_DEVICE_TYPES", (counting_device,))
    metrics, gallery, images, files = collect_outputs(4, views)
    assert metrics == pytest.approx(expected_metrics, rel=1e-4)
    assert files == expected_files
    assert gallery.keys() == expected_gallery.keys()
    for key, groups in expected_gallery.items():
        for name, cases in groups.items():
            assert (
                gallery[key][name] == [case | {"score": pytest.approx(case["score"])} for case in cases] != []
            )
    assert images.keys() == expected_images.keys()
    for key, sample in expected_images.items():
        np.testing.assert_array_equal(images[key].image, sample.image)
        np.testing.assert_allclose(images[key].maps["prediction"], sample.maps["prediction"], atol=1e-5)


@NEEDS_CUDA
def test_cuda_outputs_match_those_of_the_cpu():
    expected_metrics, expected_gallery, expected_images, _ = collect_outputs(1, Views())
    metrics, gallery, images, _ = collect_outputs(4, Views(), accelerator="cuda", devices=1)
    assert metrics == pytest.approx(expected_metrics, abs=0.01)
    assert images.keys() == expected_images.keys()
    for key, groups in expected_gallery.items():
        assert [case["photo"] for case in gallery[key]["samples"]] == [x["photo"] for x in groups["samples"]]


@NEEDS_CUDA
def test_cuda_steps_after_the_first_do_not_synchronize():
    class SyncGuard(Callback):
        def on_test_batch_end(self, *_):
            torch.cuda.set_sync_debug_mode("error")

        def on_test_epoch_end(self, *_):
            torch.cuda.set_sync_debug_mode("default")

    try:
        callbacks = GalleryCallback(IMAGE_COUNT), SampleImageCallback([]), SyncGuard()
        run_test_loop(TwoTaskModel(Scenes.info), 2, *callbacks, accelerator="cuda", devices=1)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_batch_is_halved_after_running_out_of_memory(caplog):
    model = TwoTaskModel(Scenes.info)
    model.max_batch_size = 2
    assert run_test_loop(model, 8) == pytest.approx(run_test_loop(TwoTaskModel(Scenes.info), 1), rel=1e-4)
    assert sum(size > 2 for size in model.batch_sizes) <= 2
    assert "batches of 2: CUDA out of memory" in caplog.text
    model.max_batch_size = 0
    with pytest.raises(torch.OutOfMemoryError):
        run_test_loop(model, 8)


def test_model_that_mixes_the_images_of_a_batch_receives_single_images(caplog):
    model = TwoTaskModel(Scenes.info, lambda count: nn.BatchNorm2d(count, track_running_stats=False))
    assert run_test_loop(model, 4) == run_test_loop(model, 1)
    assert "depends on the rest of its batch" in caplog.text


@pytest.mark.parametrize("is_wrong", [False, True])
def test_device_counting_is_used_only_if_it_matches_the_host(is_wrong, monkeypatch, caplog):
    expected = collect_outputs(4, Views())[0]
    monkeypatch.setattr(module, "COUNTING_DEVICE_TYPES", ("cpu",))
    if is_wrong:
        compute_rows = Segmentation.compute_batch_statistics
        monkeypatch.setattr(Segmentation, "compute_batch_statistics", lambda *x: compute_rows(*x) + 1)
    assert collect_outputs(4, Views())[0] == pytest.approx(expected, rel=1e-4)
    assert caplog.text.count("on the host") == is_wrong


@pytest.mark.parametrize("counting_device", ["cpu", "none"])
def test_nan_depth_names_its_image(counting_device, monkeypatch):
    class NanModel(TwoTaskModel):
        def predict(self, batch):
            predictions = super().predict(batch)
            predictions["depth"][batch["index"] == 2, 0, 0] = torch.nan
            return predictions

    monkeypatch.setattr(module, "COUNTING_DEVICE_TYPES", (counting_device,))
    item = BenchmarkDataModule(Scenes()).create_split_dataset("test", IMAGE_COUNT).items[2]
    with pytest.raises(InputError, match=f"^{item.id}: the predicted depth contains NaN"):
        run_test_loop(NanModel(Scenes.info), 4)


@pytest.mark.parametrize(
    ("accelerator", "size", "scoring_size", "scales", "expected"),
    [
        ("cuda", (1024, 2048), None, (), 4),
        ("cuda", (1024, 2048), 512, (), 4),
        ("cuda", (1024, 2048), None, (1, 1.5), 1),
        ("cuda", (96, 128), None, (), 16),
        ("cpu", (480, 640), None, (), 1),
        ("cpu", (96, 128), (480, 640), (), 1),
    ],
)
def test_batch_size_follows_the_largest_tensor(accelerator, size, scoring_size, scales, expected):
    model = TwoTaskModel(Scenes.info)
    model.scoring_size, model.scoring_views = scoring_size, Views(scales)
    batch = {"image": torch.empty(1, 3, *size, device="meta"), "index": torch.tensor([0])}
    assert make_batch_size_function(model, accelerator)(batch) == expected


def test_model_with_its_own_step_is_not_batched():
    class CustomStep(TwoTaskModel):
        def test_step(self, batch, batch_index):
            return super().test_step(batch, batch_index)

    assert make_batch_size_function(CustomStep(Scenes.info), "cuda") is None


def test_command_times_single_images_and_batches_the_others(cli, monkeypatch):
    cli(*build_bench_command(steps=2, scoring_images=12)).assert_success()
    monkeypatch.setattr(inference_cost, "MAX_TIMED_IMAGES", 3)
    monkeypatch.setitem(batch_size.MAX_BATCH_PIXELS, "cpu", 5 * 96 * 128)
    action = "open('sizes', 'a').write(f'{len(image)} ')"
    inject_fault("self._trainer and self.trainer.testing", action)
    cli("evaluate", get_only_run()).assert_success()
    sizes = Counter(Path("sizes").read_text().split())
    assert (sizes["5"], sizes["4"]) == (2, 1)  # the first batch is predicted twice
    assert_evaluations_equal(get_only_run(), get_only_run() / "scores/test")
    costs = [json.loads(path.read_text())["cost"] for path in get_only_run().rglob("result.json")]
    assert costs[0]["gflops"] == costs[1]["gflops"]
