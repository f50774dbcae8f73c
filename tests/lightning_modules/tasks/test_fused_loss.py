"""The default segmentation loss, which fuses upsampling and cross-entropy."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from datamodules import IGNORE_INDEX, InputError
from lightning_modules import Segmentation, SegmentationModule
from lightning_modules.tasks import segmentation
from tests.support.helpers import make_dataset_info, make_random_batch

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))


class PatchClassifier(SegmentationModule):
    def __init__(self, data, stride=4):
        super().__init__(data)
        torch.manual_seed(0)
        self.head = torch.nn.Conv2d(3, data.num_classes, stride, stride)

    def forward(self, image):
        return self.head(image)


class LargestTensorRecorder(TorchDispatchMode):
    element_count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        output = operation(*arguments, **options or {})
        if torch.is_tensor(output):
            self.element_count = max(self.element_count, output.numel())
        return output


@pytest.fixture(scope="module", autouse=True)
def fuse_tiny_inputs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segmentation, "MIN_FUSED_CPU_LOGIT_COUNT", 0)
        yield


@pytest.mark.parametrize("device", ["cpu", CUDA])
@given(
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    stride=st.sampled_from([1, 2, 4, 7, 32]),
    align_corners=st.booleans(),
    is_all_ignored=st.booleans(),
)
def test_loss_and_gradient_equal_those_of_upsampled_logits(
    device, size, stride, align_corners, is_all_ignored
):
    model = PatchClassifier(make_dataset_info(5), stride).to(device)
    model.align_corners = align_corners
    batch = {name: x.to(device) for name, x in make_random_batch(size).items()}
    if is_all_ignored:
        batch["label"] = torch.full_like(batch["label"], IGNORE_INDEX)
    calls = []
    model.register_forward_hook(lambda _, inputs, logits: calls.append((inputs[0], logits)))
    actual = model.loss_terms(batch)["cross_entropy"]
    ((padded, logits),) = calls
    upsampled = F.interpolate(logits, padded.shape[2:], mode="bilinear", align_corners=align_corners)
    losses = F.cross_entropy(
        upsampled[..., : size[0], : size[1]],
        batch["label"].long(),
        ignore_index=IGNORE_INDEX,
        reduction="sum",
    )
    expected = losses / max(1, int((batch["label"] != IGNORE_INDEX).sum()))
    results = [(loss, torch.autograd.grad(loss, logits)) for loss in (actual, expected)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_full_size_logits_are_never_allocated():
    model = PatchClassifier(make_dataset_info(50))
    with LargestTensorRecorder() as recorder:
        model.loss_terms(make_random_batch((128, 128)))["cross_entropy"].backward()
    assert recorder.element_count <= 2 * 50 * 128 * 128 / 4


def test_fused_loss_compiles_as_one_graph():
    model, batch = PatchClassifier(make_dataset_info(5)), make_random_batch((33, 47))
    compiled = torch.compile(model.loss_terms, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(batch), model.loss_terms(batch))


def test_every_override_receives_upsampled_logits():
    class ShapeTask(Segmentation):
        def compute_loss(self, output, target):
            return {"shape": output.shape}

    class CustomTask(PatchClassifier):
        tasks = (ShapeTask,)

    class CustomLoss(PatchClassifier):
        def loss(self, outputs, batch):
            return {"shape": outputs["segmentation"].shape}

    models = [cls(make_dataset_info(5)) for cls in (CustomTask, CustomLoss, PatchClassifier)]
    models[2].loss = models[1].loss
    for model in models:
        assert model.loss_terms(make_random_batch((33, 47))) == {"shape": (2, 5, 33, 47)}


def test_wrong_channel_count_is_rejected():
    model = PatchClassifier(make_dataset_info(5))
    model.head = torch.nn.Conv2d(3, 7, 4, 4)
    with pytest.raises(InputError, match=r"7 channels.*5 classes"):
        model.loss_terms(make_random_batch())
