"""The models that `densebench speed` profiles: trained runs, or models with random weights."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from backbones import skip_pretrained_weights
from benchmarks.config.datasets import find_dataset_class, open_dataset, resolve_dataset_reference
from benchmarks.config.models import discover_built_in_models, find_model, find_stored_model
from benchmarks.config.overrides import ConstructorSettings, check_keys
from datamodules.contract import InputError
from datamodules.datasets.base import DenseDataset
from datamodules.datasets.registry import DATASETS
from lightning_modules.base.module import BenchmarkModule
from lightning_modules.base.tta import Size, Views, compute_evaluation_size
from lightning_modules.base.video import VideoModule

from .model_loading import load_model, read_finished_run
from .optimize import make_dummy_batch

DEFAULT_DATASETS = ("cityscapes", "nyuv2", "davis2016")
DEFAULT_SIZE = (480, 640)
"""(H, W) for a dataset without an official image size."""


class ProfileTarget(NamedTuple):
    """A model to profile. `build_model(size)` returns it with `size`, or with its default (H, W) for None."""

    name: str
    build_model: Callable[[Size | None], tuple[BenchmarkModule, Size]]
    is_video_model: bool


def find_profile_target(
    reference: str, dataset_name: str | None, overrides: Mapping[str, Any], trust_code: bool
) -> ProfileTarget:
    """Validate a model name or run directory without building it, so that errors precede all profiling."""
    path = Path(reference).expanduser()
    if reference not in discover_built_in_models() and path.suffix != ".py" and path.exists():
        if dataset_name or overrides:
            raise InputError(f"{path}: a run defines its dataset and settings. Remove --dataset and --set.")
        run, record, _ = read_finished_run(path)
        is_video_model = issubclass(find_stored_model(run.path, record, trust_code).cls, VideoModule)
        return ProfileTarget(run.path.resolve().name, partial(_load_trained_model, run.path), is_video_model)
    if ":" not in reference and len(path.parts) > 1 and path.suffix != ".py":
        raise InputError(f"{path}: no such run.")
    model = find_model(reference)
    model_settings = ConstructorSettings(model.cls, "model.")
    arguments = model_settings.parse_arguments(overrides)
    fields = model.cls.needs(**arguments).fields
    compatible = (name for name in DEFAULT_DATASETS if {*fields} <= {*DATASETS[name]().info.fields})
    dataset_name = dataset_name or next(compatible, DEFAULT_DATASETS[0])
    dataset_reference = resolve_dataset_reference(dataset_name, Path("data"))
    data_settings = ConstructorSettings(find_dataset_class(dataset_reference), "data.")
    check_keys(overrides, [*model_settings.parameters, *data_settings.parameters])
    dataset = open_dataset(dataset_reference, Path("data"), overrides)
    dataset.require_fields(fields, model.name)
    build_model = partial(_build_random_model, model.cls, dataset, arguments)
    return ProfileTarget(model.name, build_model, issubclass(model.cls, VideoModule))


def _load_trained_model(run_directory: Path, size: Size | None) -> tuple[BenchmarkModule, Size]:
    model = load_model(run_directory)
    image_size = _get_image_size(DATASETS.get(model.data.name, DenseDataset))
    size = size or compute_evaluation_size(image_size, model.scoring_size)
    model.scoring_size, model.scoring_views = None, Views()
    return model, size


@torch.no_grad()
def _build_random_model(
    cls: type[BenchmarkModule], dataset: DenseDataset, arguments: dict[str, Any], size: Size | None
) -> tuple[BenchmarkModule, Size]:
    """Calibrate the batch norms: the default statistics make fusion trivial and let activations overflow."""
    size = size or _get_image_size(dataset)
    torch.manual_seed(0)
    with skip_pretrained_weights():
        model = cls(dataset.info, **arguments).eval()
    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d) and module.track_running_stats:
                hooks.enter_context(module.register_forward_pre_hook(_calibrate_norm))
        model.run(make_dummy_batch(model, size))
    return model, size


def _get_image_size(dataset: DenseDataset | type[DenseDataset]) -> Size:
    height, width = dataset.official_size or DEFAULT_SIZE
    return height, width or height * 16 // 9 + 1


def _calibrate_norm(norm: Any, inputs: tuple[torch.Tensor, ...]) -> None:
    norm.running_mean += inputs[0].mean() / 2
    norm.running_var += inputs[0].square().mean()
