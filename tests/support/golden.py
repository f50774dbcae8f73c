"""Computes the golden values. `python -m tests.support.golden` records those of new models and new versions.

A recorded version is never rewritten: a change in results needs a higher `model_version` or an entry in
`BEHAVIOR_CHANGES`.
"""

import hashlib
import json
from pathlib import Path

import torch
import torch.nn.functional as F
from lightning.pytorch import Callback, Trainer

from backbones import skip_pretrained_weights
from benchmarks.config.models import discover_built_in_models
from datamodules import Augmentation, BenchmarkDataModule, Scenes, ScenesVideo
from lightning_modules import Optimisation, VideoModule
from tests.support.helpers import QUIET_TRAINER_OPTIONS

GOLDEN_PATH = Path(__file__).parents[1] / "fixtures" / "golden.json"
AUGMENTATION = Augmentation(crop=(64, 96), scale=(0.6, 1.4), colour_jitter=0.2, pad_colour=(124, 116, 104))
DATASETS = {"scenes": Scenes, "scenes-video": ScenesVideo}


def create_datamodule(dataset):
    return BenchmarkDataModule(dataset, batch_size=4, augmentation=AUGMENTATION, batches=4, seed=3)


def summarize_tensor(tensor):
    """Return the standard deviation and a 2x3 grid of means, which changes under a flip or a shift."""
    maps = tensor.detach().double().reshape(-1, *tensor.shape[-2:])
    weights = torch.linspace(0.5, 1.5, len(maps), dtype=torch.float64)[:, None, None]
    grid = F.adaptive_avg_pool2d((maps * weights).mean(0, keepdim=True), (2, 3))
    return [maps.std().item(), *grid.flatten().tolist()]


def compute_sample_values(dataset_name):
    batch = next(iter(create_datamodule(DATASETS[dataset_name]()).train_dataloader()))
    fields = {name: summarize_tensor(batch[name]) for name in DATASETS[dataset_name].info.fields}
    return {"ids": list(batch["id"]), "fields": fields}


class LossRecorder(Callback):
    def __init__(self):
        self.losses = []

    def on_train_batch_end(self, trainer, model, outputs, batch, batch_index):
        self.losses.append(outputs["loss"].item())


def flatten_parameters(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()]).double()


def compute_model_values(model_name):
    model_class = discover_built_in_models()[model_name].cls
    datamodule = create_datamodule(ScenesVideo() if issubclass(model_class, VideoModule) else Scenes())
    batch = next(iter(datamodule.train_dataloader()))
    torch.manual_seed(0)
    with skip_pretrained_weights():
        model = model_class(datamodule.info)
    shapes = [(key, list(tensor.shape)) for key, tensor in model.state_dict().items()]
    with torch.no_grad():
        outputs = {name: summarize_tensor(output) for name, output in model.run(batch).items()}
        loss_terms = {name: term.item() for name, term in model.loss_terms(batch).items()}
    # Untrained PIDNet amplifies rounding: at lr=1e-5, the thread count moves this loss by 5%.
    model.optimisation, recorder = Optimisation(optimizer="sgd", lr=1e-7), LossRecorder()
    initial_weights = flatten_parameters(model)
    options = {"max_steps": 4, "limit_val_batches": 0, "enable_checkpointing": False}
    Trainer(callbacks=[recorder], **options, **QUIET_TRAINER_OPTIONS).fit(model, datamodule)
    return {
        "state_dict": [len(shapes), hashlib.sha256(json.dumps(shapes).encode()).hexdigest()[:16]],
        "outputs": outputs,
        "loss_terms": loss_terms,
        "loss_after_three_steps": recorder.losses[3],
        "update_norm": (flatten_parameters(model) - initial_weights).norm().item(),
    }


def get_model_key(model_name):
    return f"{model_name} version {getattr(discover_built_in_models()[model_name].cls, 'model_version', 1)}"


def record_missing_values():
    recorded = json.loads(GOLDEN_PATH.read_text()) if GOLDEN_PATH.exists() else {}
    values = {name: recorded.get(name) or compute_sample_values(name) for name in DATASETS}
    for name in discover_built_in_models():
        values[get_model_key(name)] = recorded.get(get_model_key(name)) or compute_model_values(name)
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in values.items())
    GOLDEN_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record_missing_values()
