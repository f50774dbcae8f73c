"""Loading a model's weights from a third-party file, or from one that was trained on other classes."""

from dataclasses import replace
from pathlib import Path

import torch

from backbones import skip_pretrained_weights
from datamodules.contract import InputError, format_list

from .checkpoint import load_state, read_weights
from .module import BenchmarkModule


def load_weights(model: BenchmarkModule, path: Path | str, *, for_training: bool = False) -> list[str]:
    """Load all tensors of `model` from `path`, or raise `InputError`. Permuted classes are reordered.

    With `for_training`, two kinds of tensors keep their initial values: class-dependent ones if the classes
    differ, and those that a pretraining file is known to lack. Their keys are returned.
    """
    path = Path(path)
    model_state = model.state_dict()
    weights = model.convert_weights(read_weights(path, model_state))
    state = dict(weights.state)
    file_classes, model_classes = weights.classes, model.data.classes
    skipped_keys = [key for key in model_state if key in weights.optional_keys and key not in state]
    if skipped_keys and not for_training:
        missing = format_list(skipped_keys, 3)
        raise InputError(f"{path}: has pretraining weights, not a complete model. It lacks {missing}.")

    mismatched_keys = {key for key, x in model_state.items() if key in state and state[key].shape != x.shape}
    if mismatched_keys or file_classes not in (None, model_classes):
        class_axes = _find_class_axes(model)
        if file_classes and sorted(file_classes) == sorted(model_classes):
            order = torch.tensor([file_classes.index(name) for name in model_classes])
            for key in class_axes.keys() & state.keys() - mismatched_keys:
                state[key] = state[key].index_select(class_axes[key], order)
        elif for_training:
            skipped_keys += [key for key in class_axes if key not in skipped_keys]
        elif file_classes and class_axes:
            raise InputError(
                f"{path}: predicts {len(file_classes)} classes ({format_list(file_classes, 3)}), "
                f"but {model.data.name} has {len(model_classes)} ({format_list(model_classes, 3)})."
            )
    load_state(model, state | {key: model_state[key] for key in skipped_keys}, path)
    return skipped_keys


def _find_class_axes(model: BenchmarkModule) -> dict[str, int]:
    """Return the class axis of each tensor that has one, by rebuilding `model` with one more class."""
    data = replace(model.data, classes=(*model.data.classes, ""), colours=(*model.data.colours, (0, 0, 0)))
    with skip_pretrained_weights(), torch.random.fork_rng(devices=[]):
        wider_state = type(model)(data, **model.arguments).state_dict()
    return {
        key: axis
        for key, tensor in model.state_dict().items()
        for axis in range(tensor.ndim)
        if tensor.shape[axis] != wider_state[key].shape[axis]
    }
