"""The candidates that are not commands of densebench. Usage: loops FUNCTION AUTHORS_DIRECTORY ARGUMENTS.

A training loop takes the ARGUMENTS of a `bench` run, and starts from that run's weights and first batch.
"""

import os
import sys
from dataclasses import fields
from itertools import cycle, islice
from pathlib import Path
from unittest import mock

import cv2
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, RandomSampler

from benchmarks.cli.parser import build_parser
from benchmarks.config.datasets import resolve_dataset_reference
from benchmarks.config.models import find_model
from benchmarks.engine.worker import open_run_dataset
from benchmarks.planning.planner import Plan
from benchmarks.planning.selection import BenchRequest
from benchmarks.utils.hardware import Hardware
from datamodules import IGNORE_INDEX, BenchmarkDataModule
from lightning_modules.pidnet.losses import compute_boundary_target
from tests.performance import authors, pidnet
from tests.performance.gpu.probe import Probe

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LEARNING_RATE = 1e-7
"""Low, because the authors' loss raises once no boundary is predicted. It changes no timing."""
FRAMES_PER_STEP = 10


def prepare_run(arguments, batch_count):
    """Return the spec of the run with `arguments`, and its initial model and first batches on DEVICE."""
    parsed = vars(build_parser().parse_args(arguments))
    data_directory = parsed["data_directory"]
    parsed["datasets"] = [
        resolve_dataset_reference(x, Path(), data_directory) for x in parsed["datasets"] or []
    ]
    (run,) = Plan(BenchRequest(**{field.name: parsed[field.name] for field in fields(BenchRequest)})).runs
    spec, dataset = run.spec, open_run_dataset(run.spec)
    entry = find_model(parsed["models"][0] if parsed["models"] else spec.config["model"])
    torch.manual_seed(spec.config["seed"])
    model = entry.cls(dataset.info, **entry.parse_arguments(spec.config))
    names = model.requirements.fields
    options = {"batch_size": spec.recipe.micro_batch_size, "augmentation": spec.recipe, "fields": names}
    # A worker keeps OpenCV's thread pool out of this process, which forks the authors' workers.
    data = BenchmarkDataModule(dataset, batches=batch_count, workers=1, **options)
    batches = islice(data.train_dataloader(), batch_count)
    return spec, model.to(DEVICE), [{name: batch[name].to(DEVICE) for name in names} for batch in batches]


def compute_plain_cross_entropy(logits, label, multiple):
    """`compute_padded_cross_entropy`, through upsampled logits."""
    height, width = label.shape[-2:]
    size = height + -height % multiple, width + -width % multiple
    first, *others = (F.interpolate(x, size, mode="bilinear") for x in logits)
    upsampled = sum(others, first)[..., :height, :width]
    return F.cross_entropy(upsampled, label.long(), ignore_index=IGNORE_INDEX, reduction="none")


def compute_plain_loss(model, batch):
    """Return the loss of a paper's or the user's `model`, without fused upsampling and cross-entropy."""
    module_name = type(model).__module__
    if module_name.startswith("lightning_modules"):
        with mock.patch(f"{module_name}.compute_padded_cross_entropy", compute_plain_cross_entropy):
            return sum(model.loss_terms(batch).values())
    logits = model(model.normalize_input("image", batch["image"]))
    upsampled = F.interpolate(logits, batch["label"].shape[-2:], mode="bilinear")
    return F.cross_entropy(upsampled, batch["label"].long(), ignore_index=IGNORE_INDEX)


def run_plain_loop(probe, _, arguments):
    """Mixed precision and channels-last, on batches that are on the device already."""
    spec, model, batches = prepare_run(arguments, batch_count=4)
    model.to(memory_format=torch.channels_last)
    hardware, optimizer = Hardware.detect(), torch.optim.AdamW(model.parameters(), LEARNING_RATE)
    torch.backends.cudnn.benchmark = True
    probe.acquire_gpu_lock()
    for index, batch in enumerate(cycle(batches)):
        with hardware.autocast():
            loss = compute_plain_loss(model, batch)
        optimizer.zero_grad()
        loss.backward()
        if index == 0:
            probe.record_check_values(loss, model)
        optimizer.step()
        probe.count_step(spec.recipe.micro_batch_size)


class MixedPrecisionNetwork(torch.nn.Module):
    """Runs `network` channels-last under autocast, and returns its outputs as float32."""

    def __init__(self, network):
        super().__init__()
        self.network, self.hardware = network.to(memory_format=torch.channels_last), Hardware.detect()

    def forward(self, image):
        with self.hardware.autocast():
            outputs = self.network(image.contiguous(memory_format=torch.channels_last))
        return [output.float() for output in outputs]


def run_authors_loop(probe, authors_directory, arguments, is_tuned=False):
    spec, model, (first_batch,) = prepare_run(arguments, batch_count=1)
    recipe, config = spec.recipe, authors.load_config(authors_directory)
    config.defrost()  # for the dry run: the `paper` recipe has the authors' values
    config.TRAIN.IMAGE_SIZE, config.TRAIN.BASE_SIZE = list(recipe.crop[::-1]), recipe.base_size
    torch.backends.cudnn.benchmark = config.CUDNN.BENCHMARK
    network, worker_count = pidnet.copy_weights(model, authors.build_pidnet_s()), config.WORKERS
    if is_tuned:
        cv2.setNumThreads(0)
        network, worker_count = MixedPrecisionNetwork(network), max(1, len(os.sched_getaffinity(0)) - 1)

    def iterate_batches(loader):
        for batch in loader:
            yield batch
            probe.count_step(recipe.micro_batch_size)

    with authors.redirect_cuda(DEVICE):
        samples = authors.open_dataset(config, spec.data_directory / "cityscapes.lst")
        full_model = authors.attach_loss(config, network, samples.class_weights).to(DEVICE)
        image, label = model.normalize_input("image", first_batch["image"]).contiguous(), first_batch["label"]
        probe.acquire_gpu_lock()
        loss = full_model(image, label.long(), compute_boundary_target(label).float())[0].mean()
        loss.backward()
        probe.record_check_values(loss, full_model)
        probe.release_gpu_lock()
        loader = DataLoader(
            samples,
            recipe.micro_batch_size,
            sampler=RandomSampler(samples, True, 10**6),
            num_workers=worker_count,
            pin_memory=is_tuned,
            multiprocessing_context="fork",  # Linux's default before Python 3.14
        )
        authors.train_epoch(config, full_model, iterate_batches(loader), LEARNING_RATE)


def run_tuned_authors_loop(probe, authors_directory, arguments):
    run_authors_loop(probe, authors_directory, arguments, is_tuned=True)


@torch.no_grad()
def repeat_inference(probe, network, image):
    probe.report["check_values"] = {"logits": network(image)[..., ::8, ::8].float().tolist()}
    frame_count = FRAMES_PER_STEP if DEVICE == "cuda" else 1
    while True:
        for _ in range(frame_count):
            network(image)
        probe.count_step(frame_count)


def run_inference(probe, *_):
    """As `densebench speed --compile` times a network."""
    network, image = pidnet.prepare_inference(DEVICE)
    options = {"mode": "reduce-overhead"} if DEVICE == "cuda" else {"backend": "eager"}
    torch.backends.cudnn.benchmark = True
    probe.report["mode"] = "compiled"
    with Hardware.detect().autocast(), torch.no_grad():
        probe.acquire_gpu_lock()
        network(image)
        probe.release_gpu_lock()
        repeat_inference(probe, torch.compile(network, dynamic=False, **options), image)


def run_authors_inference(probe, authors_directory, _):
    repeat_inference(probe, *pidnet.prepare_authors_inference(authors_directory, DEVICE))


if __name__ == "__main__":
    globals()[sys.argv[1]](Probe(), Path(sys.argv[2]), sys.argv[3:])
