"""Each paper's loss, forward and backward, from the network's own coarse outputs."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.utils.hardware import disable_malloc_trim
from datamodules import IGNORE_INDEX
from lightning_modules.look_deeper.losses import compute_focal_loss
from lightning_modules.ops.cross_entropy import compute_padded_cross_entropy
from lightning_modules.pidnet.losses import PIDNetLoss, compute_boundary_target
from lightning_modules.tcd import TCD
from tests.performance import authors, inputs
from tests.performance.benchmark import Benchmark
from tests.support.helpers import make_dataset_info


def summarize_backward(total, maps):
    gradients = torch.autograd.grad(total, maps, materialize_grads=True)
    return np.log([total.item(), *(x.double().norm().item() or 1 for x in gradients)])


def generate_labels(shape, classes):
    return torch.from_numpy(np.stack([inputs.generate_label(n, shape[1:], classes) for n in range(shape[0])]))


def build_pidnet_inputs(shape):
    main = inputs.generate_logits(label := generate_labels(shape, 19))
    maps = main + torch.randn_like(main), main, 2 * torch.randn_like(main[:, :1])
    return [x.requires_grad_() for x in maps], label, 0.8 + 0.4 * torch.rand(19)


def run_pidnet_loss(shape, clock):
    disable_malloc_trim()
    maps, label, weights = build_pidnet_inputs(shape)
    criterion, outputs = (
        PIDNetLoss(weights.tolist()),
        dict(zip(("aux_p", "main", "aux_d"), maps, strict=True)),
    )
    clock.repeat_workload(lambda: summarize_backward(sum(criterion(outputs, label).values()), maps))


def run_authors_loss(directory, shape, clock):
    """Their loader makes the boundary target, so it is not timed."""
    maps, label, weights = build_pidnet_inputs(shape)
    full_model = authors.attach_loss(authors.load_config(directory), lambda _: list(maps), weights)
    long_label, boundary = label.long(), compute_boundary_target(label).float()
    clock.repeat_workload(lambda: summarize_backward(full_model(None, long_label, boundary)[0].mean(), maps))


def list_pidnet_benchmarks(work_directory, options):
    for shape in ((6, 1024, 1024), (4, 256, 256)):
        workload = "PIDNet's loss and its backward pass, {}x{}x{}".format(*shape)
        candidates = partial(run_pidnet_loss, shape), partial(run_authors_loss, options.authors, shape)
        rounds = 3 if shape[0] == 6 else 15
        yield Benchmark(
            workload,
            "The authors'",
            *candidates,
            2.5,
            rounds,
            tolerance=1e-5,
            missing=options.find_missing("authors"),
        )


def run_rgbd_loss(loss, shape, clock):
    """Logits of 40 classes, at strides 8 and 2."""
    if loss in (compute_tcd_loss, compute_fused_focal_loss):
        disable_malloc_trim()
    (batch, height, width), label = shape, generate_labels(shape, 40)
    maps = [torch.randn(batch, height // s, width // s, 40).movedim(-1, 1).requires_grad_() for s in (8, 2)]
    model = TCD(make_dataset_info(40), "test_resnet@random", 4, 4)
    clock.repeat_workload(lambda: summarize_backward(loss(model, *maps, label), maps))


def upsample_to_label(x, label):
    return F.interpolate(x, label.shape[1:], mode="bilinear")


def compute_tcd_loss(model, h, fine, label):
    return sum(model.loss({"h": h, "correction": fine}, {"label": label}).values())


def compute_plain_tcd_loss(model, h, fine, label):
    hp = upsample_to_label(h, label)
    return sum(
        F.cross_entropy(x, label.long(), ignore_index=IGNORE_INDEX)
        for x in (hp, hp + upsample_to_label(fine, label))
    )


def compute_fused_focal_loss(model, h, fine, label):
    return compute_focal_loss(compute_padded_cross_entropy([fine], label, 32), label)


def compute_plain_focal_loss(model, h, fine, label):
    ln_p = -F.cross_entropy(
        upsample_to_label(fine, label), label.long(), ignore_index=IGNORE_INDEX, reduction="none"
    )
    return (-0.25 * (1 - ln_p.exp()) ** 2 * ln_p).sum() / (label != IGNORE_INDEX).sum()


def list_rgbd_benchmarks(work_directory, options):
    for name, *losses in (
        ("TCD's", compute_tcd_loss, compute_plain_tcd_loss),
        ("Look Deeper's focal", compute_fused_focal_loss, compute_plain_focal_loss),
    ):
        for shape, rounds in (((8, 480, 640), 3), ((4, 192, 256), 9), ((2, 96, 128), 15)):
            workload = "{} loss and its backward pass, {}x{}x{}".format(name, *shape)
            yield Benchmark(
                workload,
                "Plain torch",
                *(partial(run_rgbd_loss, loss, shape) for loss in losses),
                None,
                rounds,
            )
