"""PIDNet-S as a whole, beside its authors' training loop and speed script, on a CPU."""

from functools import partial
from itertools import repeat

import torch
from lightning.pytorch import Callback
from torch.utils.data import DataLoader, RandomSampler

from benchmarks.engine.trainer import make_trainer
from benchmarks.inference.optimize import optimize_for_inference
from benchmarks.utils.hardware import Hardware, disable_malloc_trim
from datamodules import BenchmarkDataModule, Cityscapes
from lightning_modules import Optimisation
from lightning_modules.pidnet import PIDNetS
from lightning_modules.pidnet.authors import to_official_key
from lightning_modules.pidnet.losses import compute_boundary_target
from tests.performance import authors, inputs
from tests.performance.benchmark import Benchmark
from tests.performance.loading import AUGMENTATIONS
from tests.support.helpers import make_random_batch

BATCH, LR = 6, 1e-7
"""LR is low because the authors' loss crashes once no boundary is predicted. It changes no timing."""
FRAMES_PER_ROUND = 2
HARDWARE = Hardware("cpu", "32-true", "CPU")


def build_model():
    """Return PIDNet-S with identity batch norm statistics, and weights that keep activations small."""
    torch.manual_seed(0)
    model = PIDNetS(Cityscapes.info, class_weights=[1 + n / 100 for n in range(19)])
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_var -= layer.eps
        elif isinstance(layer, torch.nn.Conv2d) and layer.out_channels > 19:
            layer.weight.data *= 0.7
    return model


def copy_weights(model, network):
    """Load the weights of our `model` into the authors' `network`, and return it."""
    state = {to_official_key(key): x for key, x in model.state_dict().items()}
    state |= {f"conv1.2.{name}": state[f"conv1.3.{name}"] for name in ("weight", "bias")}  # with no norms
    network.load_state_dict({key: state[key] for key in network.state_dict()})
    return network


def fit_model(model, data, lr, steps, *callbacks):
    model.optimisation = Optimisation(optimizer="sgd", lr=lr, weight_decay=5e-4)
    make_trainer(HARDWARE, callbacks=[*callbacks], max_steps=steps, limit_val_batches=0, benchmark=True).fit(
        model, data
    )


class RoundCallback(Callback):
    def __init__(self, clock):
        self.clock = clock

    def on_train_batch_end(self, *_):
        self.clock.next_round()

    def on_train_start(self, *_):
        self.clock.next_round()


def measure_update(head, step):
    """Return the check value: the last layer's update in one float32 `step` on the CPU."""
    before = head.conv2.weight.detach().clone()
    step()
    return head.conv2.weight.detach() - before


def run_training(data_directory, clock):
    disable_malloc_trim()
    small = build_model()
    step = partial(fit_model, small, repeat(make_random_batch((256, 256))), 0.01, 1)
    clock.get_check_value = measure_update(small.network.final_layer, step).numpy
    data = BenchmarkDataModule(
        Cityscapes(data_directory), batch_size=BATCH, augmentation=AUGMENTATIONS["cityscapes"], batches=10**6
    )
    fit_model(build_model(), data, LR, 10**6, RoundCallback(clock))


def run_authors_training(directory, list_path, clock):
    config, model = authors.load_config(directory), build_model()

    def iterate_rounds(loader):
        clock.next_round()
        for batch in loader:
            yield batch
            clock.next_round()

    with authors.redirect_cuda("cpu"):
        network = copy_weights(model, authors.build_pidnet_s())
        image, label = map(make_random_batch((256, 256)).get, ("image", "label"))
        small = authors.attach_loss(config, network, torch.tensor(model.class_weights))
        batch = model.normalize_input("image", image).contiguous(), label, compute_boundary_target(label)
        step = partial(authors.train_epoch, config, small, [(*batch, None, None)], 0.01)
        clock.get_check_value = measure_update(network.final_layer, step).numpy

        samples, network = authors.open_dataset(config, list_path), authors.build_pidnet_s()
        loader = DataLoader(samples, BATCH, sampler=RandomSampler(samples, True, 10**6))
        full_model = authors.attach_loss(config, copy_weights(model, network), samples.class_weights)
        authors.train_epoch(config, full_model, iterate_rounds(loader), LR)


def list_training_benchmarks(work_directory, options):
    missing = options.find_missing("authors")
    list_path = missing or inputs.write_cityscapes(work_directory)
    candidates = (
        partial(run_training, work_directory),
        partial(run_authors_training, options.authors, list_path),
    )
    workload = "A training step of PIDNet-S from files, 6x1024x1024, on a CPU"
    yield Benchmark(workload, "The authors' loop", *candidates, 1.5, 3, tolerance=1e-3, missing=missing)


def create_image(device):
    return torch.randn(1, 3, 1024, 2048, generator=torch.Generator().manual_seed(1)).to(device)


def prepare_inference(device):
    """Return the network as `densebench speed` times it, and its input."""
    disable_malloc_trim()
    optimize_for_inference(model := build_model())
    return model.to(device), create_image(device).contiguous(memory_format=torch.channels_last)


def prepare_authors_inference(directory, device):
    """Their script's network lacks the batch norms that could be folded."""
    authors.load_config(directory)
    from pidnet_speed import get_pred_model

    return copy_weights(build_model(), get_pred_model("pidnet-s", 19)).eval().to(device), create_image(device)


@torch.no_grad()
def run_inference(prepare, clock):
    network, image = prepare("cpu")
    clock.repeat_workload(lambda: [network(image) for _ in range(FRAMES_PER_ROUND)][-1])


def list_inference_benchmarks(work_directory, options):
    yield Benchmark(
        "PIDNet-S inference at 1024x2048, on a CPU",
        "The authors' speed script",
        partial(run_inference, prepare_inference),
        partial(run_inference, partial(prepare_authors_inference, options.authors)),
        target=1.3,
        rounds=7,
        items_per_round=FRAMES_PER_ROUND,
        missing=options.find_missing("authors"),
    )
