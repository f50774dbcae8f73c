"""Evaluation of a model on one split, for both `bench` and `evaluate`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import numpy as np

from benchmarks.callbacks.inference_cost import InferenceCostCallback
from benchmarks.callbacks.progress import ProgressCallback, ProgressReporter
from benchmarks.callbacks.submission import SUBMISSION_FILENAME, open_submission
from benchmarks.inference.optimize import optimize_for_inference
from benchmarks.runs.record import RunHeader
from benchmarks.runs.result import GALLERY_FILE, STATISTICS_FILE, Result
from benchmarks.runs.schema import Cost, Environment, write_json
from benchmarks.runs.spec import EvaluationSpec
from benchmarks.utils.distributed import all_gather_objects
from benchmarks.utils.files import sanitize_file_name, write_atomically
from benchmarks.utils.hardware import Hardware
from benchmarks.visualization.gallery import GalleryCallback
from benchmarks.visualization.images import SampleImage, SampleImageCallback
from benchmarks.visualization.videos import SampleVideo, SampleVideoCallback
from datamodules.contract import InputError
from datamodules.datasets.base import DenseDataset
from datamodules.loading.datamodule import BenchmarkDataModule
from lightning_modules.base.module import BenchmarkModule
from lightning_modules.metrics.bootstrap import compute_intervals
from lightning_modules.tasks.video import VideoObjectSegmentation

from .batch_size import make_batch_size_function
from .trainer import make_trainer

RENDERER_COUNT = 3
"""Threads for sample images, each of which holds several full-size arrays."""


def evaluate_split(
    model: BenchmarkModule,
    dataset: DenseDataset,
    run: RunHeader,
    evaluation: EvaluationSpec,
    output_directory: Path,
    *,
    command: tuple[str, ...],
    workers: int | None,
    training_cost: Cost,
    report_progress: ProgressReporter,
) -> tuple[Result, list[SampleImage | SampleVideo]] | None:
    """Evaluate `model` on `dataset`, and write to `output_directory`. `result.json` is written last.

    Rank 0 returns the result and the sample visualizations. Other ranks write nothing and return None.
    """
    hardware = Hardware.detect().apply_precision(evaluation.config.get("precision"))
    has_private_labels = dataset.has_private_labels(evaluation.split)
    data = BenchmarkDataModule(
        dataset,
        test=evaluation.split,
        test_images=evaluation.config["images"],
        fields=(*model.requirements.inputs, *model.requirements.target_fields),
        workers=hardware.get_worker_count(workers),
    )
    if model.active_tasks[0].data != dataset.info:  # `model.data` keeps the training dataset's info
        model.active_tasks = [type(task)(dataset.info) for task in model.active_tasks]
    size = evaluation.config["size"]
    model.scoring_size = (size[0], size[1]) if isinstance(size, list) else size
    model.scoring_views = evaluation.views

    ids = [item.id for item in data.create_split_dataset(evaluation.split, data.test_images).items]
    image_callback = SampleImageCallback(ids)
    video_callback = SampleVideoCallback(len(ids), include_ground_truth=not has_private_labels)
    gallery_callback = GalleryCallback(len(ids))
    cost_callback = InferenceCostCallback(hardware.accelerator, ids)
    data.get_evaluation_batch_size = make_batch_size_function(
        model, hardware.accelerator, cost_callback.timed_indices
    )
    sample_callback = (
        video_callback if VideoObjectSegmentation in model.requirements.tasks else image_callback
    )
    callbacks = [sample_callback, ProgressCallback(report_progress, {}), gallery_callback, cost_callback]
    trainer = make_trainer(hardware, callbacks=callbacks, profiler=cost_callback.profiler, benchmark=False)
    with optimize_for_inference(model) as fusion, ExitStack() as stack:
        if len(set(all_gather_objects(fusion.fused_count))) > 1:
            fusion.close()  # DDP copies the weights of rank 0, so all ranks need the same layers
        if has_private_labels:
            submission = open_submission(
                dataset, output_directory / SUBMISSION_FILENAME, trainer.is_global_zero
            )
            trainer.callbacks.append(stack.enter_context(submission))  # type: ignore[attr-defined]
        trainer.test(model, data, verbose=False)
    images = _gather_samples(image_callback.images, ids)
    videos = _gather_samples(video_callback.samples, ids)
    gallery = gallery_callback.gather_gallery()
    if not trainer.is_global_zero:
        return None

    metrics: dict[str, float] = {}
    breakdown: dict[str, Any] = {}
    arrays: dict[str, Any] = {"ids": ids}
    exclusions: list[str] = []
    for task, statistics in model.collect_statistics().items():
        metrics |= task.compute_metrics(statistics)
        if np.isnan(list(metrics.values())).any():
            raise InputError(
                f"{dataset.name}: split {evaluation.split} has no valid ground truth pixel for {task.name}. "
                "Check the ignored labels, or evaluate another split."
            )
        breakdown |= task.compute_breakdown(statistics) | task.compute_item_breakdown(statistics, ids)
        exclusions += task.describe_exclusions(statistics, ids)
        arrays |= task.to_stored_arrays(statistics)
    with write_atomically(output_directory / STATISTICS_FILE) as file:
        np.savez_compressed(file, **arrays)
    _write_samples(output_directory / "pictures", images, videos)
    write_json(output_directory / GALLERY_FILE, gallery)
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    result = Result(
        **run.get_header_fields(),
        **evaluation.get_reference_fields(),
        directory=output_directory,
        command=command,
        evaluation=evaluation.config,
        inputs=model.requirements.inputs,
        views=str(evaluation.views) or None,
        metrics=metrics,
        metric_specs=tuple(spec for task in model.active_tasks for spec in task.get_metric_specs()),
        breakdown=breakdown,
        intervals=compute_intervals(arrays),
        exclusions=exclusions,
        submission=SUBMISSION_FILENAME if has_private_labels else None,
        environment=cast(Environment, hardware.describe_environment()),
        cost={**training_cost, "parameters": parameter_count, **cost_callback.cost},
    )
    result.write_file()
    return result, [*images, *videos]


def _gather_samples[T: (SampleImage, SampleVideo)](local_samples: list[T], ids: list[str]) -> list[T]:
    """Return all ranks' samples in the order of `ids`, without the duplicates of a padding rank."""
    rank_samples = {sample.id: samples for samples in all_gather_objects(local_samples) for sample in samples}
    return [sample for item_id in ids for sample in rank_samples.get(item_id, []) if sample.id == item_id]


def _write_samples(directory: Path, images: list[SampleImage], videos: list[SampleVideo]) -> None:
    with ThreadPoolExecutor(RENDERER_COUNT) as pool:
        renderings = list(pool.map(SampleImage.render_image, images))
    for image, rendering in zip(images, renderings, strict=True):
        with write_atomically(directory / f"{sanitize_file_name(image.id)}_{image.task.name}.png") as file:
            rendering.save(file, format="PNG", compress_level=1)
    for video in videos:
        with write_atomically(directory / f"{sanitize_file_name(video.id)}.gif") as file:
            file.write(video.gif)
