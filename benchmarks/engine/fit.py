"""Training of one run, resumed from its checkpoint if it has one."""

from typing import cast

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import Strategy

from benchmarks.callbacks.checkpoint import CheckpointCallback
from benchmarks.callbacks.fast_step import FastStepCallback
from benchmarks.callbacks.feature_cache import FeatureCacheCallback
from benchmarks.callbacks.history_logger import HistoryCallback, HistoryLogger
from benchmarks.callbacks.progress import ProgressCallback, ProgressReporter
from benchmarks.callbacks.seeding import SeedingCallback
from benchmarks.runs.checkpoints import Checkpoint, get_training_cost
from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.schema import Cost
from benchmarks.runs.spec import RunSpec
from benchmarks.utils.distributed import get_world_size
from benchmarks.utils.hardware import Hardware
from datamodules.datasets.base import DenseDataset
from datamodules.loading.datamodule import BenchmarkDataModule
from lightning_modules.base.module import BenchmarkModule

from .batch_size import make_batch_size_function
from .checkpoint_io import AtomicCheckpointIO
from .trainer import make_trainer


def fit_model(
    model: BenchmarkModule,
    datasets: dict[str, DenseDataset],
    spec: RunSpec,
    checkpoint: Checkpoint | None,
    strategy: Strategy,
    tracker: Logger,
    report_progress: ProgressReporter,
) -> Cost:
    """Train `model` on `datasets` ("data", optionally "mix") up to the last step, and return the cost.

    `tracker` receives every history row, including those before `checkpoint`.
    """
    recipe, options = spec.recipe, spec.options
    directory = RunDirectory(spec.directory)
    hardware = Hardware.detect().apply_precision(recipe.precision)
    step = checkpoint["global_step"] if checkpoint else 0
    data = BenchmarkDataModule(
        datasets["data"],
        batch_size=recipe.micro_batch_size,
        augmentation=recipe,
        train=recipe.train,
        mix=datasets.get("mix"),
        fields=(*model.requirements.inputs, *model.requirements.target_fields),
        batches=recipe.steps * recipe.accumulation_steps,
        validation_images=options.validation_images,
        seed=spec.config["seed"],
        get_evaluation_batch_size=make_batch_size_function(model, hardware.accelerator),
        workers=hardware.get_worker_count(options.workers),
        cache_gb=options.cache_gb,
    )
    validation_interval = None
    if options.validations and datasets["data"].find_validation_split(recipe.train):
        validation_interval = max(1, recipe.steps // options.validations)
    history = HistoryLogger(directory.history_path if strategy.is_global_zero else None, step)
    history_callback = HistoryCallback(history, tracker, validation_interval)
    checkpoint_callback = CheckpointCallback(directory, options.checkpoint_every, hardware.device_model)
    callbacks = [history_callback, checkpoint_callback]

    # Lightning skips the validation of the step that it resumes from.
    needs_validation = history_callback.is_validation_step(step) and not history.is_step_validated
    needs_validation = strategy.broadcast(needs_validation)
    for row_step, row in history.rows.items():
        if row_step < step or not needs_validation:
            tracker.log_metrics(row, row_step)
    if needs_validation and not (step == recipe.steps and directory.has_result):
        # Tensors that a model caches in inference mode could not be used in training.
        validator = make_trainer(hardware, logger=history, callbacks=callbacks, inference_mode=False)
        validator.validate(model, data, verbose=False)
    if checkpoint and step >= recipe.steps:
        return get_training_cost(checkpoint)

    accumulation_steps = recipe.get_accumulation_steps(get_world_size())
    trainer = make_trainer(
        hardware,
        AtomicCheckpointIO(directory, checkpoint, accumulation_steps),
        logger=history,
        callbacks=[
            LambdaCallback(on_train_batch_start=checkpoint_callback.pause_timers),
            *_select_speedup_callbacks(spec, hardware),
            SeedingCallback(spec.config["seed"]),
            *callbacks,
            ProgressCallback(report_progress, history.latest_metrics),
        ],
        max_steps=recipe.steps,
        accumulate_grad_batches=accumulation_steps,
        limit_val_batches=None if validation_interval else 0,
        val_check_interval=(validation_interval or recipe.steps) * accumulation_steps,
        check_val_every_n_epoch=None,
        benchmark=model.fixed_shapes,
    )
    trainer.fit(model, data, ckpt_path=directory.checkpoint_path if checkpoint else None)
    return cast(Cost, checkpoint_callback.cost)


def _select_speedup_callbacks(spec: RunSpec, hardware: Hardware) -> list[Callback]:
    if hardware.accelerator == "cuda":
        return [FastStepCallback(spec.options.compile, spec.options.cuda_graph)]
    if spec.options.compile:
        return [FastStepCallback(use_compile=True, use_graphs=False)]
    has_constant_features = spec.recipe.is_deterministic_up_to_flip and not spec.recipe.backbone_lr_factor
    return [FeatureCacheCallback()] if hardware.accelerator == "cpu" and has_constant_features else []
