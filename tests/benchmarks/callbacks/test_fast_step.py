"""The fast step trains as the eager one does, or falls back to it.

Without a GPU, a trace of the operators replaces the CUDA graph. It freezes Python state in the same way.
"""

import random
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.data import DataLoader

from benchmarks.callbacks import fast_step
from benchmarks.callbacks.cuda_graph import GraphedLoss
from benchmarks.callbacks.fast_step import FastStepCallback
from benchmarks.callbacks.seeding import SeedingCallback
from datamodules import Scenes
from lightning_modules import Optimisation, SegmentationModule
from tests.support.helpers import QUIET_TRAINER_OPTIONS, make_random_batch

HAS_GPU = torch.cuda.is_available()
requires_gpu = pytest.mark.skipif(not HAS_GPU, reason="no CUDA GPU")


class Net(SegmentationModule):
    factor = 1.0

    def __init__(self, data, dropout: float = 0.2):
        super().__init__(data)
        stem = nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False)
        self.body = nn.Sequential(stem, nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(dropout))
        self.head = nn.Conv2d(8, data.num_classes, 1)
        self.unused = nn.Linear(2, 2)
        self.weights = {"cross_entropy": 1.0}
        self.schedule = SimpleNamespace(factor=1.0)
        self.register_buffer("average", torch.ones(()))

    def forward(self, image):
        return self.head(self.body(image))

    def loss(self, outputs, batch):
        return {
            name: self.get_factor() * self.weights[name] * x
            for name, x in super().loss(outputs, batch).items()
        }

    def get_factor(self):
        return self.factor * self.schedule.factor


def trace_loss(compute_terms, model, batch, sibling):
    def select_tensors(batch):
        return {name: value for name, value in batch.items() if isinstance(value, torch.Tensor)}

    trace = make_fx(compute_terms)(select_tensors(batch))
    return lambda batch: trace(select_tensors(batch))


def create_graph_callback(capture=GraphedLoss if HAS_GPU else trace_loss, use_compile=False):
    """Return the callback. Its `replays` gets an entry for each call of a graph."""

    def capture_and_count(compute_terms, model, batch, sibling):
        graph = capture(compute_terms, model, batch, sibling and sibling.args[0])
        return partial(lambda graph, batch: callback.replays.append(1) or graph(batch), graph)

    callback = FastStepCallback(use_compile, use_graphs=True, capture=capture_and_count)
    callback.replays = []
    return callback


def fit_model(*callbacks, cls=Net, dropout=0.2 if HAS_GPU else 0.0, widths=(96,), **options):
    torch.manual_seed(0)
    model = cls(Scenes.info, dropout)
    model.optimisation = Optimisation(optimizer="sgd", lr=0.1)
    defaults = {"max_steps": 8, "accelerator": "cuda" if HAS_GPU else "cpu", "enable_checkpointing": False}
    options = QUIET_TRAINER_OPTIONS | defaults | {"devices": 1, "num_sanity_val_steps": 0} | options
    batches = (make_random_batch((64, widths[seed % len(widths)]), seed) for seed in count())
    validation = [make_random_batch() | {"id": ["a", "b"], "index": torch.arange(2)}]
    Trainer(callbacks=[*callbacks, SeedingCallback(0)], **options).fit(
        model, batches, DataLoader(validation, None)
    )
    return model


def assert_equal_to_eager(callback, *callbacks, **options):
    actual, expected = (fit_model(*first, *callbacks, **options) for first in ([callback], []))
    tolerance = 5e-3 if HAS_GPU else 1e-6
    torch.testing.assert_close(
        actual.state_dict(), expected.state_dict(), rtol=tolerance, atol=tolerance / 10
    )
    assert actual.loss_executor is None


@pytest.fixture(autouse=True)
def reset_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("options", "replay_count"),
    [
        ({}, 7 + 1),
        ({"accumulate_grad_batches": 3}, 23 + 1),
        ({"widths": (96, 64, 96, 128)}, 7 + 3),
        ({"val_check_interval": 3}, 7 + 3),
        pytest.param({"precision": "16-mixed", "max_steps": 20}, 19 + 1, marks=requires_gpu),
        pytest.param({"precision": "bf16-mixed"}, 8 + 1, marks=requires_gpu),
    ],
)
def test_replayed_training_equals_eager_training(options, replay_count, capsys):
    """The first batch is eager, and each capture is verified by one replay."""
    callback = create_graph_callback()
    assert_equal_to_eager(callback, **options)
    assert "without" not in capsys.readouterr().err
    assert len(callback.replays) == replay_count


@requires_gpu
def test_compiled_and_replayed_training_equals_eager_training(capsys):
    callback = create_graph_callback(use_compile=True)
    assert_equal_to_eager(callback, dropout=0.0, accumulate_grad_batches=2)
    assert "without" not in capsys.readouterr().err
    assert len(callback.replays) == 15 + 1


def count_calls(model):
    model.call_count = getattr(model, "call_count", 0) + 1
    return 1 + model.call_count / 10


def rebind_average(model):
    model.average = 0.9 * model.average + 0.2
    return model.average


@pytest.mark.parametrize(
    ("get_factor", "cause"),
    [
        (lambda model: 1 + (model.global_step > 3), "trainer.global_step"),
        (lambda model: 1 + random.random(), "random numbers on the CPU"),
        (lambda model: 1 + np.random.rand(), "random numbers on the CPU"),
        (lambda model: 1 + torch.rand(()), "random numbers on the CPU"),
        (count_calls, "sets self.call_count"),
        (rebind_average, "sets self._buffers"),
        (lambda model: 1 + model.head.bias[0].item(), "without CUDA graphs"),
    ],
)
def test_step_that_depends_on_the_host_is_not_replayed(get_factor, cause, capsys):
    callback = create_graph_callback()
    assert_equal_to_eager(callback, cls=type("HostNet", (Net,), {"get_factor": get_factor}))
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "without" in line]
    assert cause in line
    assert callback.replays == []


class ModelEditor(Callback):
    def __init__(self, edit, steps):
        self.edit, self.steps = edit, steps

    def on_train_batch_start(self, trainer, model, *_):
        if trainer.global_step in self.steps:
            self.edit(model, trainer.global_step)


@pytest.mark.parametrize(
    "edit",
    [
        lambda model, step: model.weights.update(cross_entropy=step),
        lambda model, step: setattr(model, "factor", 2.0),
        lambda model, step: setattr(model.schedule, "factor", 2.0),
        lambda model, step: model.body[1].eval(),
        lambda model, step: model.body.requires_grad_(False),
        lambda model, step: model.head.register_forward_hook(lambda module, inputs, output: 2 * output),
    ],
)
def test_edited_model_is_captured_again(edit):
    callback = create_graph_callback()
    assert_equal_to_eager(callback, ModelEditor(edit, [3]))
    assert len(callback.replays) == 6 + 2


def test_continually_edited_model_falls_back(capsys):
    editor = ModelEditor(lambda model, step: model.weights.update(cross_entropy=2 + step), range(8))
    assert_equal_to_eager(create_graph_callback(), editor)
    assert capsys.readouterr().err.count("self.weights['cross_entropy'] keeps changing") == 1


class LazyNet(Net):
    is_initialized = False

    def forward(self, image):
        if not self.is_initialized:
            self.is_initialized = True
            self.average.copy_(2 + image.mean())
        return self.average * super().forward(image)


def test_initialization_from_the_first_batch_is_kept():
    callback = create_graph_callback()
    assert_equal_to_eager(callback, cls=LazyNet)
    assert len(callback.replays) == 7 + 1


def test_too_many_shapes_fall_back(capsys):
    assert_equal_to_eager(create_graph_callback(), widths=range(32, 42), max_steps=12)
    assert capsys.readouterr().err.count("more than 8 shapes") == 1


class TwoPassNet(Net):
    def training_step(self, batch, batch_index):
        flipped = {name: value.flip(-1) for name, value in batch.items()}
        return super().training_step(batch, batch_index) + super().training_step(flipped, batch_index)


def test_only_the_first_pass_of_a_step_is_replayed():
    callback = create_graph_callback()
    assert_equal_to_eager(callback, cls=TwoPassNet)
    assert len(callback.replays) == 7 + 1


def test_wrong_graph_falls_back(capsys):
    def capture_wrongly(compute_terms, *_):
        return lambda batch: {name: 1.1 * x for name, x in compute_terms(batch).items()}

    assert_equal_to_eager(create_graph_callback(capture_wrongly))
    assert "without CUDA graphs: the loss is" in capsys.readouterr().err


@requires_gpu
def test_training_continues_after_a_failure_inside_the_capture(capsys):
    def synchronize_in_capture(model):
        return 1 + 0 * model.head.bias[0].item() if torch.cuda.is_current_stream_capturing() else 1.0

    cls = type("FailingNet", (Net,), {"get_factor": synchronize_in_capture})
    assert_equal_to_eager(create_graph_callback(), cls=cls)
    assert "without CUDA graphs" in capsys.readouterr().err


def test_compiled_code_trains_after_one_verification():
    calls = []

    def compile_and_count(graph, inputs):
        return lambda *arguments: calls.append(1) or graph(*arguments)

    assert_equal_to_eager(FastStepCallback(True, False, compile_and_count), dropout=0.0)
    assert len(calls) == 7 + 1


@pytest.mark.parametrize(
    ("backend", "cause"),
    [
        (lambda graph, _: 1 / 0, "division by zero"),
        (lambda graph, _: lambda *inputs: [2 * x for x in graph(*inputs)], "the loss is"),
        (lambda graph, _: lambda *inputs: [3 * x - 2 * x.detach() for x in graph(*inputs)], "norm is"),
    ],
)
def test_failing_or_wrong_compiler_falls_back(backend, cause, capsys):
    assert_equal_to_eager(FastStepCallback(True, False, backend), dropout=0.0)
    output = capsys.readouterr().err
    assert "without compiling" in output
    assert cause in output


@pytest.mark.parametrize(
    ("seconds", "expected"), [(5, (False, False)), (60, (False, True)), (3600, (True, True))]
)
def test_stages_follow_the_remaining_time(seconds, expected):
    assert fast_step.choose_stages(seconds) == expected


def test_short_run_stays_eager():
    callback = FastStepCallback()
    assert_equal_to_eager(callback)
    assert (callback.use_compile, callback.use_graphs) == (False, False)
