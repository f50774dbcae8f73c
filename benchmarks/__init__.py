"""The benchmark runner: plans, trains and evaluates runs, and reports their results."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .inference.predictor import Predictor as Predictor

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"inference.predictor": ["Predictor"]}
)

__version__ = "0.10.0"

PACKAGES = ("backbones", "benchmarks", "datamodules", "lightning_modules")
