"""Converts the keys of the authors' official checkpoints."""

from collections.abc import Mapping

from torch import Tensor

from lightning_modules.base.checkpoint import Weights

WEIGHTS_SOURCE = "the download link at the top of https://github.com/XuJiacong/PIDNet"
TRUNK_PREFIX = "network.backbone.extractor.model."
NORMALIZATION_KEYS = ("network.backbone.mean", "network.backbone.std")
CLASSIFIER_PREFIXES = ("down5.", "last_layer.", "linear.")
"""Only the ImageNet checkpoints have these keys."""
AUXILIARY_HEAD_PREFIXES = ("seghead_p.", "seghead_d.")
CAMVID_CLASSES = (
    "bicyclist", "building", "car", "pole", "fence", "pedestrian", "road", "sidewalk", "sign", "sky", "tree",
)  # fmt: skip


def to_official_key(key: str) -> str:
    """Return the official checkpoint key for `key` of a `PIDNet` state dict."""
    return key.removeprefix(TRUNK_PREFIX).removeprefix("network.")


def convert_weights(weights: Weights, model_state: Mapping[str, Tensor]) -> Weights:
    """Convert official `weights` to the keys of `model_state`. Other weights are returned unchanged."""
    if "conv1.0.weight" not in weights.state:
        return weights
    model_keys = {to_official_key(key): key for key in model_state}
    disabled_heads = [head for head in AUXILIARY_HEAD_PREFIXES if f"{head}conv1.weight" not in model_keys]
    unused = ("sem_loss.", *CLASSIFIER_PREFIXES, *disabled_heads)
    state = {model_keys.get(key, key): x for key, x in weights.state.items() if not key.startswith(unused)}
    state |= {key: model_state[key] for key in NORMALIZATION_KEYS}
    if any(key.startswith(CLASSIFIER_PREFIXES) for key in weights.state):
        return Weights(state, optional_keys={key for key in model_state if not key.startswith(TRUNK_PREFIX)})
    num_classes = len(weights.state.get("final_layer.conv2.bias", ()))
    return Weights(state, classes=CAMVID_CLASSES if num_classes == len(CAMVID_CLASSES) else None)
