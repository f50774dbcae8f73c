"""Identifies an experiment: the runs that differ only in seed."""

from collections.abc import Mapping
from typing import Any

from benchmarks.utils.hashing import hash_json

Config = Mapping[str, Any]


def compute_experiment_hash(config: Config, configs_by_tag: Mapping[str, Config]) -> str:
    """Hash a run's `config` without its seed. `configs_by_tag` holds the runs that its `init` may name."""
    fingerprints = dict(config["fingerprints"])
    init_tag = fingerprints.get("init") or ""
    if "-" in init_tag:  # the tag of another run, which depends on the seed
        fingerprints["init"] = config.get("init")
        if init_tag in configs_by_tag:
            others = {tag: other for tag, other in configs_by_tag.items() if tag != init_tag}
            fingerprints["init"] = compute_experiment_hash(configs_by_tag[init_tag], others)
    # A file's fingerprint replaces its path.
    return hash_json(select_active_settings(config) | fingerprints)


def select_active_settings(config: Config) -> dict[str, Any]:
    """Drop the seed, the fingerprints and disabled recipe settings, which runs of older versions lack."""
    return {
        key: value
        for key, value in config.items()
        if key not in ("seed", "fingerprints")
        and ("." in key or (any(value) if isinstance(value, list) else value))
    }
