"""Properties of the GPU code path that a CPU can verify."""

import copy
from itertools import repeat

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.loggers.logger import DummyLogger
from torch._dynamo.backends.common import aot_autograd
from torch.utils._python_dispatch import TorchDispatchMode

from backbones import skip_pretrained_weights
from benchmarks.callbacks.history_logger import HistoryCallback, HistoryLogger
from benchmarks.config.models import discover_built_in_models
from datamodules import Augmentation, Scenes, ScenesDataModule, ScenesVideoDataModule
from lightning_modules import Optimisation
from tests.support.helpers import (
    QUIET_TRAINER_OPTIONS,
    TINY,
    build_overrides,
    get_only_run,
    make_random_batch,
    read_state_dict,
    write_tiny,
)

SMALL = {
    "pidnet-s": {"backbone": "test_resnet"},
    "tcd": {"backbone": "test_resnet", "high_width": 8, "low_width": 4},
    "look-deeper": {"backbone": "test_resnet", "width": 4},
}


def build_small_model(name):
    torch.manual_seed(0)
    with skip_pretrained_weights():
        return discover_built_in_models()[name].cls(Scenes.info, **SMALL.get(name, {}))


def build_tiny_model():
    exec(TINY.replace("Dropout(0.1)", "Identity()"), names := {})
    torch.manual_seed(0)
    return names["Tiny"](Scenes.info)


def is_synchronizing(operation):
    """Return whether `operation` makes the host wait for the device, according to torch's tags."""
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return not tags.isdisjoint(getattr(operation, "tags", ()))


@pytest.fixture(autouse=True)
def reset_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", SMALL)
def test_forward_and_loss_compile_as_one_graph_without_synchronization(name):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    model = build_small_model(name)
    model.setup("fit")
    compiled = torch.compile(model.loss_terms, fullgraph=True, backend=aot_autograd(fw_compiler=record_graph))
    for seed in range(2):
        batch, results = make_random_batch((65, 99), seed) | {"id": [str(seed)]}, []
        for loss_terms in (model.loss_terms, compiled):
            terms = loss_terms(batch)
            results.append((terms, torch.autograd.grad(sum(terms.values()), list(model.parameters())[-4:])))
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
        model.eval().update_statistics(batch | {"index": torch.arange(2)}, model.predict(batch))
        model.train()
    assert len(graphs) == 2  # forward and backward, whatever the batch and the validations so far
    assert [node for graph in graphs for node in graph.graph.nodes if is_synchronizing(node.target)] == []


class SyncRecorder(TorchDispatchMode, Callback):
    """Records every synchronization from the start of the third step to the start of the fifth."""

    def __init__(self):
        super().__init__()
        self.synchronizations, self.operations = [], 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.operations += 1
        self.synchronizations += [operation] * is_synchronizing(operation)
        return operation(*arguments, **options or {})

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 2:
            self.__enter__()
        if trainer.global_step == 4:
            self.__exit__(None, None, None)
            trainer.should_stop = True


@pytest.mark.parametrize(
    ("name", "recipe"),
    [("pidnet-s", {"optimizer": "sgd"}), ("tcd", {}), ("look-deeper", {"optimizer": "sgd", "clip_norm": 1})],
)
def test_training_step_never_synchronizes(name, recipe, tmp_path):
    model, recorder = build_small_model(name), SyncRecorder()
    model.optimisation = Optimisation(**recipe)
    history = HistoryLogger(tmp_path / "history.csv")
    options = {"max_steps": 10_000, "enable_checkpointing": False, "limit_val_batches": 0}
    options = QUIET_TRAINER_OPTIONS | options | {"logger": history, "log_every_n_steps": 0}
    callbacks = [recorder, HistoryCallback(history, DummyLogger(), None)]
    Trainer(callbacks=callbacks, **options).fit(model, repeat(make_random_batch()))
    assert recorder.operations > 1000
    assert recorder.synchronizations == []
    with recorder:
        torch.ones(2).nonzero().sum().item()
    assert len(recorder.synchronizations) == 2


def fit_tiny_model(*callbacks, **options):
    model = build_tiny_model()
    trainer = Trainer(
        max_steps=3, callbacks=[*callbacks], enable_checkpointing=False, **QUIET_TRAINER_OPTIONS | options
    )
    trainer.fit(model, repeat(make_random_batch()))
    return model, trainer


def test_compile_setting_is_not_part_of_run_identity(cli, installed):
    installed("g++")
    command = ("bench", "smoke", "--models", write_tiny(TINY.replace("Dropout(0.1)", "Identity()")))
    output = cli(*command, "--out", "compiled", *build_overrides(compile="true"))
    assert output.status == 0
    assert "Compiling" in output.err
    assert "without compiling" not in output.err
    cli(*command).assert_success()
    assert get_only_run().name == get_only_run("compiled").name
    torch.testing.assert_close(
        read_state_dict(get_only_run("compiled")), read_state_dict(get_only_run()), rtol=0, atol=5e-3
    )


def test_callback_metrics_are_equal_with_and_without_logger():
    plain, logged = (fit_tiny_model(logger=logger)[1].callback_metrics for logger in (False, CSVLogger(".")))
    assert plain.keys() == {"train/cross_entropy", "train/loss", "train/lr"}
    torch.testing.assert_close(plain, logged, rtol=0, atol=0)


def run_steps(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        sum(model.loss_terms(make_random_batch()).values()).backward()
        optimizer.step()


def test_fused_sgd_matches_unfused_after_resume_and_skipped_step():
    recipe, plain = (
        Optimisation(optimizer="sgd", lr=0.1),
        build_tiny_model().to(memory_format=torch.channels_last),
    )
    fresh, unfused = copy.deepcopy(plain), torch.optim.SGD(plain.parameters(), 0.1, 0.9, weight_decay=0.01)
    fused = recipe.make_optimizer(fresh)
    fused.found_inf, fused.grad_scale = torch.ones(()), torch.ones(())  # as a loss scaler sets them
    run_steps(fresh, fused, 1)
    del fused.found_inf, fused.grad_scale
    run_steps(fresh, fused, 4)

    run_steps(plain, unfused, 2)
    resumed = copy.deepcopy(plain)
    (later := recipe.make_optimizer(resumed)).load_state_dict(copy.deepcopy(unfused.state_dict()))
    run_steps(resumed, later, 2)
    run_steps(plain, unfused, 2)
    for model, optimizer in ((fresh, fused), (resumed, later)):
        assert optimizer.param_groups[0]["fused"]
        torch.testing.assert_close(list(model.parameters()), list(plain.parameters()))


@pytest.mark.parametrize("module", [ScenesDataModule, ScenesVideoDataModule])
def test_worker_sends_channels_last_uint8(module):
    data = module(batch_size=2, augmentation=Augmentation(crop=(32, 48)), workers=1, batches=1)
    (batch,) = loader = data.train_dataloader()
    assert batch["image"].dtype == torch.uint8
    assert batch["image"].movedim(-3, -1).is_contiguous()
    assert torch.equal(batch["image"][1], loader.dataset[1]["image"])
