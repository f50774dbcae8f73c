"""PIDNet weights under the official checkpoint keys."""

from lightning_modules.pidnet.authors import NORMALIZATION_KEYS, to_official_key


def get_official_state(model):
    """Return the state dict of `model` as the official code would save it."""
    return {to_official_key(key): x for key, x in model.state_dict().items() if key not in NORMALIZATION_KEYS}
