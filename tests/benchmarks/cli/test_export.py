"""`densebench export`. The files are tested on images and sizes that its verification does not use."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

from benchmarks.cli import export as export_command
from benchmarks.export.verify import onnxruntime  # with telemetry disabled
from benchmarks.inference.model_loading import load_model
from datamodules import Scenes
from datamodules.datasets.rendering import Room
from lightning_modules import SegmentationModule, VideoModule, Views
from tests.support.helpers import (
    ROOT,
    build_overrides,
    get_only_run,
    make_dataset_info,
    read_examples,
    write_tiny,
)

MULTITASK_MODEL_SOURCE = """
import torch
import torch.nn.functional as F
from torch import nn
from lightning_modules import SegmentationModule
from lightning_modules.tasks.depth import Depth
from lightning_modules.tasks.segmentation import Segmentation
from lightning_modules.tcd.module import FirstStage

class Tiny(SegmentationModule):
    inputs, tasks, heat_maps = ("image", "depth"), (Segmentation, Depth, FirstStage), ("heat",)

    def __init__(self, data):
        super().__init__(data)
        self.stem = nn.Sequential(nn.Conv2d(4, 8, 3, 2, 1), nn.BatchNorm2d(8))
        self.after_sum = nn.BatchNorm2d(8)
        self.head, self.auxiliary = nn.Conv2d(8, data.num_classes + 1, 1), nn.Conv2d(8, data.num_classes, 1)

    def forward(self, image, depth):
        x = self.stem(torch.cat([image, depth], 1))
        context = F.interpolate(F.adaptive_avg_pool2d(x, 3), x.shape[2:], mode="bilinear")
        y, first = self.head(self.after_sum(x + context)), self.auxiliary(x)
        return {"segmentation": y[:, 1:], "depth": y[:, :1] + 5, "first_stage": first, "heat": first[:, :1]}
"""


class PointwiseModel(SegmentationModule):
    size_multiple = 1

    def __init__(self, data, postprocess=lambda logits: logits):
        super().__init__(data)
        torch.manual_seed(0)
        self.head, self.postprocess = nn.Conv2d(3, data.num_classes, 1), postprocess

    def forward(self, image):
        return self.postprocess(self.head(image))


@pytest.fixture
def run_export(cli, monkeypatch):
    """Run the command on an untrained `model`."""

    def export_model(model, *arguments):
        monkeypatch.setattr(export_command, "load_model", lambda run, trust_code: model.eval())
        return cli("export", ".", *arguments)

    return export_model


def render_rooms(image_count, height, width):
    rooms = [
        Room.from_rng(np.random.default_rng(seed)).render_image(height, width) for seed in range(image_count)
    ]
    return np.stack([room.image for room in rooms]), np.stack([room.depth for room in rooms])


def predict_with_torch(model, image, **other_inputs):
    batch = {"image": image.transpose(0, 3, 1, 2)} | other_inputs
    predictions = model.predict({name: torch.from_numpy(x) for name, x in batch.items()})
    return {name: x.numpy() for name, x in predictions.items()}


def test_exported_run_matches_torch_at_any_size(cli):
    overrides = build_overrides(scoring_size=64, scoring_images=2, validations=0)
    cli("bench", "smoke", "--models", write_tiny(MULTITASK_MODEL_SOURCE), *overrides).assert_success()
    run = get_only_run()
    previous_files = set(run.iterdir())
    result = cli("export", run)
    assert "image uint8 (N, H, W, 3), depth float32 (N, H, W)" in result.assert_success()
    assert "to fuse into: 1." in result.out
    assert len(result.err.splitlines()) == 1
    assert set(run.iterdir()) - previous_files == {run / "model.onnx"}

    model, session = load_model(run), onnxruntime.InferenceSession(run / "model.onnx")
    assert [output.name for output in session.get_outputs()] == ["segmentation", "predicted_depth"]
    for shape in [(1, 96, 128), (2, 150, 71), (1, 64, 64), (4, 23, 50), (1, 69, 128), (1, 96, 96), (1, 1, 1)]:
        image, depth = render_rooms(*shape)
        depth = np.where(depth < 3, 0, 3 * depth)
        classes, meters = session.run(None, {"image": image, "depth": depth})
        expected = predict_with_torch(model, image, depth=depth.clip(max=10))
        assert classes.dtype == np.uint8
        assert (classes == expected["segmentation"]).mean() > 0.999
        np.testing.assert_allclose(meters, expected["depth"], atol=1e-4, strict=True)

    content = (run / "model.onnx").read_bytes()
    proto = onnx.load_from_string(content)
    operators = [node.op_type for node in proto.graph.node]
    assert (operators.count("Conv"), operators.count("BatchNormalization")) == (2, 1)
    assert [text for text in (ROOT, Path.cwd(), ".py", "auxiliary") if str(text).encode() in content] == []
    metadata = {entry.key: json.loads(entry.value) for entry in proto.metadata_props}
    assert metadata["classes"] == list(Scenes.info.classes)
    assert metadata["colours"] == list(map(list, Scenes.info.colours))


def test_size_dependent_branch_falls_back_to_fixed_size(run_export):
    model = PointwiseModel(
        replace(make_dataset_info(3), ids=(7, 200, 9)), lambda x: -x if x.shape[3] > 1000 else x
    )
    model.scoring_views = Views(scales=(1, 1.5))
    output = run_export(model).assert_success()
    for fragment in (
        "dynamic size failed",
        "only the size 480,640",
        "--size",
        "multi-scale",
        "no test-time augmentation",
    ):
        assert fragment in output

    image = render_rooms(1, 96, 128)[0].repeat(5, 1).repeat(5, 2)
    Image.fromarray(image[0]).save("photo.png")
    (example,), namespace = read_examples("docs/inference.md")[1:], {}
    exec(example, namespace)
    model.scoring_views = Views()
    expected = np.array([7, 200, 9], np.uint8)[predict_with_torch(model, image)["segmentation"]]
    assert namespace["ids"].dtype == np.uint8
    assert (namespace["ids"] == expected).mean() > 0.999
    assert namespace["names"] == {7: "class 0", 200: "class 1", 9: "class 2"}
    assert namespace["session"].get_inputs()[0].shape == ["N", 480, 640, 3]


def test_fixed_size_export_accepts_any_batch_size_and_keeps_class_ids(run_export):
    model = PointwiseModel(
        replace(make_dataset_info(3), ids=(100, 2, 30)),
        lambda x: x - F.interpolate(F.adaptive_max_pool2d(x, 3), (32, 48)),
    )
    model.scoring_size = (32, 48)
    run_export(model, "--size", "45,31", "--out", "new/m.onnx").assert_success()
    image, _ = render_rooms(5, 45, 31)
    (ids,) = onnxruntime.InferenceSession("new/m.onnx").run(None, {"image": image})
    assert (ids == np.array([100, 2, 30])[predict_with_torch(model, image)["segmentation"]]).mean() > 0.999


@pytest.mark.parametrize(
    ("postprocess", "cause"),
    [
        (lambda x: x if x.sum() > 0 else -x, "data-dependent"),
        (lambda x: x + 0.1 * torch.compiler.is_exporting(), "differs by 0.1"),  # with the same classes
    ],
)
def test_failed_export_keeps_the_previous_file(run_export, postprocess, cause):
    run_export(PointwiseModel(make_dataset_info(3), lambda x: x), "--size", "8,8").assert_success()
    previous_content = Path("model.onnx").read_bytes()
    result = run_export(PointwiseModel(make_dataset_info(3), postprocess), "--size", "8,8")
    result.assert_refused("nothing was written", cause)
    assert (result.out, len(result.err.splitlines())) == ("", 3)
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [("model.onnx", previous_content)]


def test_invalid_arguments_are_rejected(cli, run_export, monkeypatch):
    cli("export", "nowhere").assert_refused("nowhere", "not a trained run")
    model = PointwiseModel(make_dataset_info(3))
    Path("last.ckpt").write_text("weights")
    Path("directory.onnx").mkdir()
    for out in ("last.ckpt", "directory.onnx", "."):
        run_export(model, "--out", out).assert_refused("ends in .onnx")
    run_export(model, "--out", "last.ckpt/m.onnx").assert_refused("last.ckpt", "not a writable directory")
    assert Path("last.ckpt").read_text() == "weights"
    run_export(model, "--size", "0,64").assert_refused("--size", "0,64")
    run_export(VideoModule(make_dataset_info(3))).assert_refused("video model")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    run_export(model).assert_refused("onnxscript", 'pip install ".[export]"')
