"""A run's own training step, with its logging, beside a bare loop on the same network and batches.

The runs are `quick`'s on the scenes, whose batches are the smallest that we have and are logged most often.
Each paper runs with its default network, and with the tiny one that `quick` configures.
"""

import json
import os
from functools import partial
from itertools import cycle, islice
from unittest import mock

import torch

from benchmarks.config.models import find_model
from benchmarks.config.overrides import ConstructorSettings
from benchmarks.engine import worker
from benchmarks.engine.trainer import make_trainer
from benchmarks.planning.planner import Plan
from benchmarks.planning.selection import BenchRequest
from benchmarks.utils.hardware import Hardware, disable_malloc_trim
from datamodules import BenchmarkDataModule
from tests.performance.benchmark import Benchmark

STEPS = 2
"""Per round. Every second step is logged."""
PAPERS = {"pidnet-s": "PIDNet-S", "tcd": "TCD", "look-deeper": "Look Deeper", "feelvos": "FEELVOS"}


def prepare_run(work_directory, name, overrides):
    """Return the run's spec, model and recipe, and a cycle of eight of its batches."""
    disable_malloc_trim()
    os.environ["WANDB_MODE"] = "offline"
    mock.patch.object(Hardware, "detect", lambda: Hardware("cpu", "32-true", "CPU")).start()
    request = BenchRequest(
        "quick",
        work_directory / "none",
        work_directory / str(os.getpid()),
        [name],
        overrides=["validations=0", *overrides],
    )
    (run,) = Plan(request).runs
    run.prepare_directory()
    spec, recipe = run.spec, run.spec.recipe
    dataset = worker.open_run_dataset(spec)
    model = worker._build_model(find_model(name), spec, dataset.info, None, verbose=False)
    options = {
        "batch_size": recipe.micro_batch_size,
        "augmentation": recipe,
        "fields": model.requirements.fields,
    }
    return spec, model, recipe, cycle(islice(BenchmarkDataModule(dataset, **options).train_dataloader(), 8))


def track_weight_distance(model):
    """Return a function for the weights' distance from now, which dropout's randomness barely affects."""
    start = [p.detach().clone() for p in model.parameters()]
    return lambda: sum((p.detach() - x).norm() for p, x in zip(model.parameters(), start, strict=True))


def run_worker(work_directory, name, overrides, clock):
    spec, model, _, batches = prepare_run(work_directory, name, overrides)
    clock.get_check_value = track_weight_distance(model)
    mock.patch.object(worker, "_build_model", lambda *_, **__: model).start()
    mock.patch.object(BenchmarkDataModule, "train_dataloader", lambda _: batches).start()
    mock.patch("benchmarks.tracking.wandb_logger.log_message").start()
    strategy = make_trainer(Hardware.detect()).strategy
    worker.execute_run(spec, strategy, lambda update: update.completed % STEPS or clock.next_round())


def run_bare_loop(work_directory, name, overrides, clock):
    _, model, recipe, batches = prepare_run(work_directory, name, overrides)
    clock.get_check_value = track_weight_distance(model)
    model.to(memory_format=torch.channels_last)
    optimizer, model.total_steps = recipe.make_optimizer(model), recipe.steps
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: recipe.compute_lr_factor(step, recipe.steps)
    )
    for step, batch in enumerate(batches):
        if step % STEPS == 0:
            clock.next_round()
        type(model).global_step = step  # FEELVOS's loss follows it
        loss = sum(model.loss_terms(batch).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def list_default_overrides(name):
    """Return the overrides that restore the constructor's defaults, with random backbone weights."""
    defaults = ConstructorSettings(find_model(name).cls, "model.").defaults
    defaults["model.backbone"] = defaults["model.backbone"] and f"{defaults['model.backbone']}@random"
    return [f"{key}={json.dumps(value)}" for key, value in defaults.items()]


def list_benchmarks(work_directory, options):
    cases = [(name, title, list_default_overrides(name), 15) for name, title in PAPERS.items()]
    cases += [(name, f"a tiny {title}", [], 45) for name, title in PAPERS.items() if name != "pidnet-s"]
    for name, title, overrides, rounds in cases:
        candidates = (
            partial(candidate, work_directory, name, overrides) for candidate in (run_worker, run_bare_loop)
        )
        workload = f"A training step of {title}, with logging"
        yield Benchmark(workload, "A bare torch loop", *candidates, 1 / 1.05, rounds, STEPS, tolerance=0.02)
