"""The batched training step, against the clip-by-clip step, and tracking without synchronization."""

from itertools import cycle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Trainer
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.utils._python_dispatch import TorchDispatchMode

from backbones import skip_pretrained_weights
from benchmarks.callbacks.fast_step import FastStepCallback
from datamodules import ScenesVideo
from lightning_modules import Optimisation
from lightning_modules.base.video import ABSENT_OBJECT_LOGIT
from lightning_modules.feelvos import FEELVOS, matching, module
from lightning_modules.feelvos.slots import ObjectSlots, assign_slots
from tests.benchmarks.callbacks.test_fast_step import create_graph_callback
from tests.benchmarks.engine.test_gpu_path import is_synchronizing
from tests.support.helpers import QUIET_TRAINER_OPTIONS
from tests.support.video_models import make_mask, make_random_frames

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=requires_cuda)]
SIZE = (37, 50)


class CustomStart(FEELVOS):
    def start(self, features, masks, memory):
        return super().start(features, masks.flip(0), memory)


class CustomStep(FEELVOS):
    def step(self, features, previous, masks, memory):
        return super().step(features, previous, masks, memory) + masks[:, ::4, ::4]


class CustomLoss(FEELVOS):
    def loss(self, outputs, batch):
        return {"scaled": (1 + self.progress) * super().loss(outputs, batch)["bootstrapped"]}


def make_model(cls=FEELVOS, **arguments):
    """Return a model without randomness at SIZE, whose logits depend strongly on the distances."""
    torch.manual_seed(0)
    defaults = {"width": 16, "dimensions": 8, "head_width": 8, "window": 3, "primed": True}
    with skip_pretrained_weights():
        model = cls(ScenesVideo.info, "test_resnet", **defaults | arguments)
    model.deeplab.aspp.merge[1] = nn.Identity()
    return model


def make_clips(object_counts, seed=0):
    """Return clips with ignored pixels, whose last object vanishes at stride 4 in the reference frame."""
    generator = torch.Generator().manual_seed(seed)
    blocks = torch.stack([torch.randint(count, (3, 5, 7), generator=generator) for count in object_counts])
    masks = blocks.repeat_interleave(8, 2).repeat_interleave(8, 3)[..., : SIZE[0], : SIZE[1]].byte()
    for clip, count in enumerate(object_counts):
        masks[clip, 0][masks[clip, 0] == count - 1] = 0
        masks[clip, 0, 8, 4 * clip] = count - 1
    masks[..., -5:, :9] = 255
    image = torch.randint(256, (len(masks), 3, 3, *SIZE), generator=generator, dtype=torch.uint8)
    return {"image": image, "given": masks[:, :2], "objects": masks[:, 2]}


def move_batch(batch, device):
    return {key: x.to(device) for key, x in batch.items()}


def compute_loss_and_gradients(model, compute_terms, batch):
    loss = compute_terms(batch)["bootstrapped"]
    return loss, torch.autograd.grad(loss, [x for x in model.parameters() if x.requires_grad])


def assert_results_close(actual, expected):
    torch.testing.assert_close(actual[0], expected[0], rtol=1e-4, atol=0)
    actual_gradient, expected_gradient = (torch.cat([x.flatten() for x in r[1]]) for r in (actual, expected))
    assert (actual_gradient - expected_gradient).norm() < 2e-3 * expected_gradient.norm() + 1e-6


@pytest.fixture(autouse=True)
def use_gpu_code_path(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(matching, "_get_device_kind", lambda _: "gpu")
    monkeypatch.setitem(matching.LOCAL_TILE_SIZE, "gpu", 8)
    monkeypatch.setattr(module, "BATCHED_DEVICE_TYPES", ("cpu", "cuda"))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@given(st.lists(st.integers(1, 255), min_size=1, max_size=6))
def test_slots_return_each_logit_to_its_clip(object_counts):
    slots = ObjectSlots(*assign_slots(object_counts))
    assert len(slots.object_ids) <= 3 * sum(object_counts)
    logits = (1000.0 * slots.clip_indices + slots.object_ids)[:, None, None]
    grouped = slots.group_logits(logits, len(object_counts)).flatten(1).tolist()
    for clip, (row, count) in enumerate(zip(grouped, object_counts, strict=True)):
        assert row == [*range(1000 * clip, 1000 * clip + count), *[ABSENT_OBJECT_LOGIT] * (len(row) - count)]


def test_three_clips_of_up_to_eleven_objects_have_five_shapes():
    assert {assign_slots([count] * 3).shape[1] for count in range(1, 13)} == {6, 9, 12, 18, 36}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("object_counts", "options"),
    [
        ([2, 5, 3], {}),
        ([1, 1, 4], {"primed": False}),
        ([1], {}),
        ([3, 2], {"previous_matching": "global"}),
        ([3, 2], {"first_matching": False, "previous_mask": False}),
        ([3, 2], {"first_matching": False, "previous_matching": "none"}),
    ],
)
def test_batched_step_equals_clip_by_clip_step(object_counts, options, device, monkeypatch):
    # Without distance shortcuts, the initial losses are tied, and `sort` and `topk` select different pixels.
    monkeypatch.setattr(FEELVOS, "progress", 0 if options else 0.3)
    model, batch = make_model(**options).to(device), make_clips(object_counts)
    batches = [move_batch(x, device) for x in (model.add_static_inputs(batch), batch)]
    actual, expected = (model.run(x)["objects"] for x in batches)
    torch.testing.assert_close(actual[:, : max(object_counts)], expected, rtol=1e-4, atol=1e-4)
    if max(object_counts) > 1:  # the loss of a single object is 0
        assert_results_close(*(compute_loss_and_gradients(model, model.loss_terms, x) for x in batches))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_batched_step_works_under_autocast(dtype, device):
    model = make_model().to(device)
    batch = move_batch(model.add_static_inputs(make_clips([2, 3])), device)
    expected = model.loss_terms(batch)["bootstrapped"]
    with torch.autocast(device, dtype):
        actual = model.loss_terms(batch)["bootstrapped"]
    actual.backward()
    torch.testing.assert_close(actual, expected, rtol=0.05, atol=0)
    assert all(x.grad.isfinite().all() for x in model.parameters() if x.requires_grad)


def test_step_compiles_as_one_graph_without_synchronization(monkeypatch):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    model = make_model()
    model.setup("fit")
    compiled = torch.compile(model.loss_terms, fullgraph=True, backend=aot_autograd(fw_compiler=record_graph))
    for progress, object_counts in ((0, [2, 3]), (0.4, [5, 1])):
        monkeypatch.setattr(FEELVOS, "progress", progress)
        batch = make_clips(object_counts)
        assert_results_close(
            compute_loss_and_gradients(model, compiled, model.add_static_inputs(batch)),
            compute_loss_and_gradients(model, model.loss_terms, batch),
        )
    assert len(graphs) == 2  # forward and backward
    assert [node for graph in graphs for node in graph.graph.nodes if is_synchronizing(node.target)] == []


def fit_model(cls, device, *callbacks):
    """Train for four steps on batches of two slot counts, and return the change of all parameters."""
    model = make_model(cls)
    model.optimisation = Optimisation(optimizer="sgd", lr=1e-3)
    initial = nn.utils.parameters_to_vector(model.parameters())
    options = {"max_steps": 4, "accelerator": device, "devices": 1, "enable_checkpointing": False}
    trainer = Trainer(callbacks=[*callbacks], limit_val_batches=0, **QUIET_TRAINER_OPTIONS | options)
    trainer.fit(model, cycle(make_clips(x, n) for n, x in enumerate(([2, 3], [2, 2], [4, 2]))))
    return torch.cat([x.flatten() for x in model.parameters()]) - initial


def assert_equal_to_clip_by_clip(cls, device, monkeypatch, *callbacks):
    actual = fit_model(cls, device, *callbacks)
    monkeypatch.setattr(module, "BATCHED_DEVICE_TYPES", ())
    expected = fit_model(cls, device)
    assert (actual - expected).norm() < 0.01 * expected.norm()


def test_replayed_training_equals_clip_by_clip_training(monkeypatch, capsys):
    """This uses CUDA graphs if there is a GPU. The bootstrapping fraction changes between the replays."""
    if not torch.cuda.is_available():  # a graph must not use the CPU's generator
        monkeypatch.setattr(torch, "rand", torch.ones)
    callback = create_graph_callback()
    assert_equal_to_clip_by_clip(FEELVOS, "auto", monkeypatch, callback)
    assert "without" not in capsys.readouterr().err
    assert len(callback.replays) == 3 + 2  # the first step is eager, and one replay verifies each capture


def test_wrong_batched_step_falls_back_to_clip_by_clip_training(monkeypatch, capsys):
    group_logits = ObjectSlots.group_logits
    monkeypatch.setattr(ObjectSlots, "group_logits", lambda *arguments: 3 * group_logits(*arguments))
    callback = create_graph_callback()
    assert_equal_to_clip_by_clip(FEELVOS, "auto", monkeypatch, callback)
    assert capsys.readouterr().err.count("without the batched step") == 1
    assert callback.replays == []


@requires_cuda
def test_compiled_training_equals_clip_by_clip_training_on_cuda(monkeypatch, capsys):
    assert_equal_to_clip_by_clip(FEELVOS, "cuda", monkeypatch, FastStepCallback(True, True))
    assert "without" not in capsys.readouterr().err


@pytest.mark.parametrize("cls", [CustomStart, CustomStep, CustomLoss])
def test_overridden_methods_are_called_in_training(cls, monkeypatch):
    assert (make_model().fixed_shapes, make_model(cls).fixed_shapes) == (True, False)
    assert_equal_to_clip_by_clip(cls, "cpu", monkeypatch)


class HostDataRecorder(TorchDispatchMode):
    """Records the operators that turn Python values into a tensor, which a GPU would copy synchronously."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.operations += [operation] * ("lift_fresh" in str(operation) or is_synchronizing(operation))
        return operation(*arguments, **options or {})


def test_tracking_exchanges_no_values_with_the_host(monkeypatch):
    masks = make_model().eval().track(make_random_frames(3), {0: make_mask(3, 7)})
    next(masks)
    monkeypatch.setattr(torch.Tensor, "tolist", lambda _: pytest.fail("tolist synchronizes"))
    with HostDataRecorder() as recorder:
        assert len(list(masks)) == 2
    assert recorder.operations == []


@requires_cuda
def test_tracking_on_cuda_equals_cpu_and_never_synchronizes():
    model, inputs = make_model().eval(), (make_random_frames(4), {0: make_mask(3, 7)})
    expected = torch.stack(list(model.track(*inputs)))
    list(model.cuda().track(*inputs))  # libraries may synchronize while they initialize
    masks = model.track(*inputs)
    actual = [next(masks)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual += masks
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (torch.stack(actual).cpu() == expected).float().mean() > 0.99
