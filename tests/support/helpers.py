"""Helpers that several test modules share."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from backbones import Backbone
from datamodules import IGNORE_INDEX, DatasetInfo

ROOT = Path(__file__).parents[2]
EXECUTABLE = Path(sys.executable).with_name("densebench")
QUIET_TRAINER_OPTIONS = {
    "accelerator": "cpu",
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}

TINY = """
from torch import nn
from lightning_modules import SegmentationModule

class Tiny(SegmentationModule):
    def __init__(self, data, width: int = 8):
        super().__init__(data)
        stem = nn.Conv2d(3, width, 3, stride=2, padding=1)
        self.body = nn.Sequential(stem, nn.BatchNorm2d(width), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Conv2d(width, data.num_classes, 1)

    def forward(self, image):
        return self.head(self.body(image))
"""
TINY_DEPTH = TINY.replace("Segmentation", "Depth").replace("data.num_classes", "1")


def read_examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def write_tiny(source=TINY, file="tiny.py"):
    Path(file).write_text(source)
    return f"{file}:Tiny"


def make_dataset_info(classes):
    names = tuple(f"class {n}" for n in range(classes))
    return DatasetInfo("test", names, ((0, 0, 0),) * classes, depth_cap=10.0, depth_mean=3.0, depth_std=2.0)


def make_random_batch(size=(64, 96), seed=0):
    """Return two noise images, with labels of five classes and the ignore index in 16x16 blocks."""
    generator = torch.Generator().manual_seed(seed)
    blocks = torch.randint(
        6, (2, size[0] // 16 + 1, size[1] // 16 + 1), generator=generator, dtype=torch.uint8
    )
    label = blocks.repeat_interleave(16, 1).repeat_interleave(16, 2)[:, : size[0], : size[1]]
    depth, ground_truth = 1 + label + torch.rand(2, 2, *size, generator=generator) / 4
    image = torch.randint(256, (2, 3, *size), generator=generator, dtype=torch.uint8)
    return {
        "image": image,
        "label": label.masked_fill(label == 5, IGNORE_INDEX),
        "depth": depth,
        "depth_truth": ground_truth,
    }


def has_gradients(module):
    return any(p.grad is not None and p.grad.any() for p in module.parameters())


def count_decoder_parameters(model):
    inside = {p for part in model.modules() if isinstance(part, Backbone) for p in part.parameters()}
    return sum(p.numel() for p in model.parameters() if p not in inside)


def can_halve_loss(model):
    """Return whether 60 steps of AdamW at 3e-3 halve the loss on two images."""
    batch, optimizer, losses = make_random_batch(), torch.optim.AdamW(model.train().parameters(), 3e-3), []
    for _ in range(60):
        optimizer.zero_grad()
        losses.append(sum(model.loss_terms(batch).values()))
        losses[-1].backward()
        optimizer.step()
    return losses[-1] < losses[0] / 2


def compute_reference_depth_metrics(pairs, cap=np.inf):
    """The formulas as papers write them, in float64, for (prediction, ground truth) pairs in meters."""
    rows, squares = [], []
    for prediction, ground_truth in pairs:
        valid = (ground_truth > 0.001) & (ground_truth < cap)
        if valid.any():
            d, g = np.float64(prediction[valid]).clip(0.001, cap), np.float64(ground_truth[valid])
            squares.append((d - g) ** 2)
            row = {
                "rmse": np.sqrt(np.mean((d - g) ** 2)),
                "abs_rel": np.mean(abs(d - g) / g),
                "log10": np.mean(abs(np.log10(d) - np.log10(g))),
                "rmse_log": np.sqrt(np.mean((np.log(d) - np.log(g)) ** 2)),
            }
            rows.append(row | {f"delta{k}": np.mean(np.maximum(d / g, g / d) < 1.25**k) for k in (1, 2, 3)})
    means = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
    return means | {"rmse_pooled": np.sqrt(np.concatenate(squares).mean())}


def build_overrides(**overrides):
    """`model__width=4` gives `--set model.width=4`."""
    return [
        part for key, value in overrides.items() for part in ("--set", f"{key.replace('__', '.')}={value}")
    ]


def list_runs(out="runs"):
    return sorted(Path(out).glob("*/"))


def get_only_run(out="runs"):
    (directory,) = list_runs(out)
    return directory


def read_result_json(directory):
    return json.loads((directory / "result.json").read_text())


def read_state_dict(directory):
    return torch.load(directory / "last.ckpt", weights_only=True)["state_dict"]


def has_equal_weights(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def run_densebench(*arguments, program=EXECUTABLE, **options):
    """Run the installed command in a subprocess without a terminal."""
    command = [program, *map(str, arguments)]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=280, **options
    )
