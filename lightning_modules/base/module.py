"""The base class of all models: preprocessing, Lightning's steps, the optimizer and checkpoints."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from backbones import find_backbones, skip_pretrained_weights
from datamodules.contract import DatasetInfo, FieldSpec, InputError, Sample, format_list
from lightning_modules.metrics.per_image import PerImageStatistics
from lightning_modules.ops.resize import resize_bilinear
from lightning_modules.tasks.base import Task, Upsampling, has_base_method

from .batching import BatchSplitter
from .checkpoint import (
    CHECKPOINT_FORMAT,
    AlternativeWeights,
    Weights,
    get_saved_dataset_info,
    load_state,
    read_checkpoint,
)
from .counting import compute_host_rows, verify_device_rows
from .optimizer import Optimisation
from .signatures import list_parameters
from .tta import Inputs, Size, Views, compute_evaluation_size, get_input_size, resize_inputs

COUNTING_DEVICE_TYPES = ("cuda",)
"""Where statistics are computed by torch. OpenCV is faster on a CPU, and MPS has no float64."""


@dataclass(frozen=True)
class Needs:
    """What a model requires of a dataset and a recipe. It is known without building the model."""

    inputs: tuple[str, ...]
    tasks: tuple[type[Task], ...]
    min_batch: int

    @property
    def fields(self) -> tuple[str, ...]:
        """The batch keys of the inputs and the targets."""
        return tuple(dict.fromkeys((*self.inputs, *(task.target for task in self.tasks))))

    @property
    def target_fields(self) -> tuple[FieldSpec, ...]:
        """The declarations of the tasks' targets."""
        return tuple(dict.fromkeys(task.target_field for task in self.tasks))

    def select_evaluated_tasks(self, views: Views) -> tuple[type[Task], ...]:
        """Return the tasks that support `views`. The depth protocol allows a single view, without flips."""
        tasks = tuple(task for task in self.tasks if task.supports_tta or not views)
        if views and not tasks:
            raise InputError(f"The view '{views}' is for segmentation, but the model predicts no classes.")
        return tasks


class BenchmarkModule(LightningModule):
    """A subclass's constructor takes `data` and plain values. It implements `forward`, and optionally `loss`.

    `forward` receives only the fields in `inputs`, as float (N, C, H, W). It returns one task's map, or a
    dict: maps under a task's name are resized to the image and evaluated, and the others only reach `loss`.
    """

    name: ClassVar[str]
    """A built-in model's name for `--models`."""
    model_version: ClassVar[int] = 1
    """A release increments it when a built-in model's results change, which changes the run hash."""
    weights_source: ClassVar[str] = ""
    """Where the authors publish their weights."""
    alternative_weights: ClassVar[Mapping[str, AlternativeWeights]] = {}
    """By the file name in a row's `init`: the file that `bench` downloads if that one is absent."""
    inputs: ClassVar[tuple[str, ...]] = ("image",)
    tasks: ClassVar[tuple[type[Task], ...]] = ()
    heat_maps: ClassVar[tuple[str, ...]] = ()
    """Keys of outputs (N, 1, h, w), such as attention, to visualize beside the first task's prediction."""
    min_batch: ClassVar[int] = 1
    fixed_shapes: ClassVar[bool] = True
    """Whether all training steps have the same tensor shapes, so that cuDNN benchmarking saves time."""
    static_input_keys: tuple[str, ...] = ()
    """Optional batch keys that the model adds for a step with fixed shapes. Cleared if that step is wrong."""
    size_multiple = 32
    align_corners = False

    arguments: dict[str, Any]
    """The constructor's arguments other than `data`, including defaults."""
    loss_executor: Callable[[Sample], dict[str, Tensor]] | None = None
    """Replaces `loss_terms` in `training_step`, for example with a compiled version."""
    imagenet: Tensor

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # save_hyperparameters cannot collect these: it mixes in the arguments of parent constructors, and
        # on Python 3.14 fails on an annotation that only a type checker imports.
        model = super().__new__(cls)
        data, *parameters = list_parameters(cls)
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        positional = dict(zip((p.name for p in parameters), args[1:], strict=False))
        model.arguments = {k: v for k, v in (defaults | positional | kwargs).items() if k != data.name}
        return model

    def __init__(self, data: DatasetInfo) -> None:
        super().__init__()
        self.data = data
        self.optimisation = Optimisation()
        self.scoring_size: int | Size | None = None
        """The maximum long side, or the (height, width), of inputs in `predict`. Outputs keep their size."""
        self.scoring_views = Views()
        self.total_steps = 1
        self._frozen_parameters: set[nn.Parameter] = set()
        self._batch_splitter = BatchSplitter()
        self._counts_on_device: dict[str, bool] = {}
        self._unchecked_rows: list[tuple[Task, list[str], Tensor]] = []
        self.requirements = self.needs(**self.arguments)
        self.active_tasks = [task(data) for task in self.requirements.tasks]
        self.per_image = nn.ModuleDict({task.name: PerImageStatistics() for task in self.active_tasks})
        imagenet = torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])
        self.register_buffer("imagenet", imagenet, persistent=False)

    @classmethod
    def needs(cls, **arguments: Any) -> Needs:
        """Return the model's requirements. Override this if they depend on the constructor's `arguments`."""
        return Needs(cls.inputs, cls.tasks, cls.min_batch)

    def loss(self, outputs: dict[str, Tensor], batch: Sample) -> dict[str, Tensor]:
        """Return named scalar terms, whose sum is minimized. `outputs` are float32, and autocast is off."""
        terms: dict[str, Tensor] = {}
        for task in self.active_tasks:
            terms |= task.compute_loss(outputs[task.name], batch[task.target])
        return terms

    def convert_weights(self, weights: Weights) -> Weights:
        """Return `weights` under this model's keys. Override this to load the authors' files."""
        return weights

    # Calling the network

    def run(self, batch: Sample, scoring_size: int | Size | None = None) -> dict[str, Tensor]:
        """Normalize and pad `batch`, call `forward`, and return float32 outputs, the tasks' at image size."""
        size = batch["image"].shape[-2:]
        outputs = self._forward_padded(self.prepare_inputs(batch, scoring_size))
        return {key: resize_bilinear(x, size) if key in self._dense_keys else x for key, x in outputs.items()}

    def loss_terms(self, batch: Sample) -> dict[str, Tensor]:
        """Run the network on `batch`, and return the terms of `loss`."""
        self._check_fields(batch, self.requirements.fields)
        if not all(has_base_method(self, BenchmarkModule, name) for name in ("loss", "run")):
            outputs = self.run(batch)
            with torch.autocast(batch["image"].device.type, enabled=False):
                return self.loss(outputs, batch)
        outputs, upsampling = self._call_network(self.prepare_inputs(batch, None))
        terms: dict[str, Tensor] = {}
        with torch.autocast(batch["image"].device.type, enabled=False):
            for task in self.active_tasks:
                terms |= task.compute_upsampled_loss(outputs[task.name], batch[task.target], upsampling)
        return terms

    @torch.no_grad()
    def predict(self, batch: Sample) -> dict[str, Tensor]:
        """Return each task's prediction (N, H, W), and each heat map in 0..1. Call `eval()` first.

        `batch` has "image" (N, 3, H, W) uint8 and, if the model takes it, "depth" (N, H, W) in meters.
        """
        self.check_eval_mode()
        task_types = self.requirements.select_evaluated_tasks(self.scoring_views)
        tasks = [task for task in self.active_tasks if type(task) in task_types]
        size = batch["image"].shape[-2:]
        inputs = self.prepare_inputs(batch, self.scoring_size)

        def compute_logits(view: Inputs) -> dict[str, Tensor]:
            outputs = self._forward_padded(view)
            return {task.name: outputs[task.name] for task in tasks}

        if self.scoring_views:
            outputs = self.scoring_views.aggregate_outputs(compute_logits, inputs, size)
        else:
            outputs = self._forward_padded(inputs)
        heat_maps = {key: _normalize_heat_map(outputs[key], size) for key in self.heat_maps if key in outputs}
        return {task.name: task.decode_at_size(outputs[task.name], size) for task in tasks} | heat_maps

    def prepare_inputs(self, batch: Sample, scoring_size: int | Size | None) -> Inputs:
        """Return the `inputs` of `batch` as (N, C, H, W), normalized and resized to `scoring_size`."""
        self._check_fields(batch, self.requirements.inputs)
        inputs = {name: self.normalize_input(name, batch[name]) for name in self.requirements.inputs}
        return resize_inputs(inputs, compute_evaluation_size(get_input_size(inputs), scoring_size))

    def normalize_input(self, name: str, x: Tensor) -> Tensor:
        """Normalize an image for the first RGB backbone, or by ImageNet. Other fields gain a channel axis."""
        if name != "image":
            return x[:, None]
        rgb_backbones = [backbone for backbone in find_backbones(self) if backbone.in_channels == 3]
        mean, std = (rgb_backbones[0].mean, rgb_backbones[0].std) if rgb_backbones else self.imagenet
        x = x.to(mean.dtype, memory_format=torch.channels_last)
        return (x - 255 * mean.view(3, 1, 1)).div_(255 * std.view(3, 1, 1))

    def pad_input(self, x: Tensor) -> Tensor:
        """Pad `x` (..., H, W) with zeros at the bottom and right, to multiples of `size_multiple`."""
        bottom, right = (-side % self.size_multiple for side in x.shape[-2:])
        return F.pad(x, (0, right, 0, bottom)) if bottom or right else x

    def check_eval_mode(self) -> None:
        """Raise `RuntimeError` if the model is in training mode."""
        if self.training:
            raise RuntimeError("Predicting needs a model in evaluation mode: call model.eval() first.")

    @property
    def _dense_keys(self) -> set[str]:
        """The outputs that are resized to the image."""
        return {*self.per_image.keys(), *self.heat_maps}

    def _call_network(self, inputs: Inputs) -> tuple[dict[str, Tensor], Upsampling]:
        """Return the float32 outputs of `forward` on the padded `inputs`, and their upsampling."""
        padded = {name: self.pad_input(x) for name, x in inputs.items()}
        returned = self(*padded.values())
        named = returned if isinstance(returned, Mapping) else {self.active_tasks[0].name: returned}
        upsampling = Upsampling(get_input_size(padded), get_input_size(inputs), self.align_corners)
        return {key: x.float() for key, x in named.items()}, upsampling

    def _forward_padded(self, inputs: Inputs) -> dict[str, Tensor]:
        outputs, upsampling = self._call_network(inputs)
        return {
            key: upsampling.upsample_output(x) if key in self._dense_keys else x for key, x in outputs.items()
        }

    def _check_fields(self, batch: Sample, fields: Iterable[str]) -> None:
        if missing := [name for name in fields if name not in batch]:
            raise InputError(f"{type(self).__name__} needs {', '.join(missing)}, which the batch lacks.")

    # Training

    def setup(self, stage: str) -> None:
        for name, _ in self.named_children():
            if hasattr(type(self), name):  # attribute lookup would find the method, never the layer
                raise InputError(f"{type(self).__name__}: self.{name} is the name of a method. Rename it.")
        if not self.hparams:  # plain values, since checkpoints must load with weights_only=True
            self.save_hyperparameters(json.loads(json.dumps(self.arguments, default=str, skipkeys=True)))
        self.to(memory_format=torch.channels_last)
        self.teardown(stage)  # Lightning skips it after a failed fit
        if stage == "fit":
            self._frozen_parameters = self.optimisation.find_frozen_parameters(self)
        for parameter in self._frozen_parameters:
            parameter.requires_grad_(False)

    def teardown(self, stage: str) -> None:
        while self._frozen_parameters:
            self._frozen_parameters.pop().requires_grad_(True)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        optimizer = self.optimisation.make_optimizer(self, self._frozen_parameters)
        max_steps = self.trainer.max_steps
        self.total_steps = max_steps if max_steps > 0 else int(self.trainer.estimated_stepping_batches)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self.optimisation.compute_lr_factor(step, self.total_steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimisation.clip_gradients(self)

    def on_train_start(self) -> None:
        if not self.training:  # Lightning's fit does not call train()
            self.train()

    def training_step(self, batch: Sample, batch_index: int) -> Tensor:
        try:
            terms = (self.loss_executor or self.loss_terms)(batch)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise InputError(
                f"{type(self).__name__} has a batch norm on a 1x1 map, which cannot train on one image at "
                "a time. Set batch_size and micro_batch to at least 2."
            ) from error
        loss = torch.stack(list(terms.values())).sum()
        lr = torch.tensor(self.trainer.optimizers[0].param_groups[0]["lr"])  # `log` moves a float to the GPU
        self.log_training_metrics(terms | {"loss": loss, "lr": lr})
        return loss

    def log_training_metrics(self, metrics: Mapping[str, Tensor]) -> None:
        """Log the scalar `metrics` of a training step as `train/KEY`."""
        metrics = {f"train/{key}": value for key, value in metrics.items()}
        if self.trainer.log_every_n_steps:  # type: ignore[attr-defined]
            self.log_dict(metrics)
        else:  # `log` takes 0.3 ms per value even when step logging is off and only callbacks read them
            self.trainer.callback_metrics.update({key: x.detach().clone() for key, x in metrics.items()})

    # Evaluation

    def predict_step(self, batch: Sample, batch_index: int) -> dict[str, Tensor]:
        return self.predict(batch)

    def validation_step(self, batch: Sample, batch_index: int) -> dict[str, Tensor]:
        with self.trainer.profiler.profile("predict"):  # type: ignore[attr-defined]
            predictions = self._batch_splitter.predict_batch(self.predict, batch)
        self.update_statistics(batch, predictions)
        return predictions

    def test_step(self, batch: Sample, batch_index: int) -> dict[str, Tensor]:
        return self.validation_step(batch, batch_index)

    def on_validation_epoch_start(self) -> None:
        self._batch_splitter.is_verified = False
        self._unchecked_rows = []
        for task in self.active_tasks:
            self.get_accumulator(task).reset()

    def on_test_epoch_start(self) -> None:
        self.on_validation_epoch_start()

    def on_validation_epoch_end(self) -> None:
        self._log_evaluation_metrics("val")

    def on_test_epoch_end(self) -> None:
        self._log_evaluation_metrics("test")

    def update_statistics(self, batch: Sample, predictions: dict[str, Tensor]) -> None:
        """Accumulate the statistics of `predictions`, for each task whose target is in `batch`."""
        for task in self.active_tasks:
            if task.target in batch and task.name in predictions:
                rows = self._compute_rows(task, predictions[task.name], batch)
                self.get_accumulator(task).update(batch["index"], rows)

    def _compute_rows(self, task: Task, prediction: Tensor, batch: Sample) -> Tensor | np.ndarray:
        target = batch[task.target]
        if prediction.device.type in COUNTING_DEVICE_TYPES:
            if task.name not in self._counts_on_device:
                expected = compute_host_rows(task, prediction, batch)
                self._counts_on_device[task.name] = verify_device_rows(task, prediction, target, expected)
            if self._counts_on_device[task.name]:
                rows = cast(Tensor, task.compute_batch_statistics(prediction, target))
                self._unchecked_rows.append((task, batch.get("id", []), rows))
                return rows
        return compute_host_rows(task, prediction, batch)

    def _check_device_rows(self) -> None:
        """Raise the error that `compute_batch_statistics` cannot raise without a synchronization."""
        unchecked, self._unchecked_rows = self._unchecked_rows, []
        for task, ids, rows in unchecked:
            if rows.is_floating_point() and not all(is_finite := rows.isfinite().flatten(1).all(1).tolist()):
                invalid_ids = format_list(
                    [x for x, is_valid in zip(ids, is_finite, strict=False) if not is_valid]
                )
                raise InputError(f"{invalid_ids}: the predicted {task.name} contains NaN or infinity.")

    def get_accumulator(self, task: Task) -> PerImageStatistics:
        """Return the torchmetrics object that holds the statistics of `task`."""
        return cast(PerImageStatistics, self.per_image[task.name])

    def collect_statistics(self) -> dict[Task, np.ndarray]:
        """Return the per-image statistics of the last evaluation, for each task that had ground truth."""
        accumulators = {task: self.get_accumulator(task) for task in self.active_tasks}
        return {task: accumulator.compute() for task, accumulator in accumulators.items() if accumulator.rows}

    def _log_evaluation_metrics(self, stage: str) -> None:
        self._check_device_rows()
        if self.trainer.world_size > 1:
            for task in self.active_tasks:
                self.get_accumulator(task).gather_from_ranks()
        for task, statistics in self.collect_statistics().items():
            self.log_dict({f"{stage}/{key}": x for key, x in task.compute_metrics(statistics).items()})

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add what rebuilds the model, as plain values, so that the file loads with `weights_only=True`."""
        saved = {"data": asdict(self.data), "arguments": self.arguments, "scoring_size": self.scoring_size}
        checkpoint["densebench"] = {"format": CHECKPOINT_FORMAT} | json.loads(json.dumps(saved, default=str))

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Path | str, map_location: torch.device | str = "cpu", **overrides: Any
    ) -> Self:
        """Return the saved model in evaluation mode, with `overrides` of its constructor's arguments.

        Unlike Lightning's method, this restores `data`, verifies checksums and downloads no backbone.
        """
        path = Path(checkpoint_path)
        checkpoint = read_checkpoint(path)
        data = get_saved_dataset_info(checkpoint)
        if data is None:
            raise InputError(f"{path}: not saved by densebench. Build the model, then call load_weights.")
        with skip_pretrained_weights():
            model = cls(data, **checkpoint["densebench"]["arguments"] | overrides)
        model.scoring_size = checkpoint["densebench"]["scoring_size"]
        load_state(model, checkpoint["state_dict"], path)
        return model.to(map_location).eval()


def _normalize_heat_map(output: Tensor, size: Size) -> Tensor:
    """Resize `output` (N, 1, h, w) to (N, *size), and scale each map to 0..1. A constant map becomes 0."""
    maps = resize_bilinear(output, size)[:, 0]
    minimum, maximum = maps.amin((1, 2), keepdim=True), maps.amax((1, 2), keepdim=True)
    span = maximum - minimum
    return torch.where(span > 1e-5 * maximum.abs(), (maps - minimum) / span, 0)
