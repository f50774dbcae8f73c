"""Caching the features of frozen backbones, for training that repeats the same images."""

from lightning.pytorch import Callback, LightningModule, Trainer

from backbones import find_backbones
from backbones.feature_cache import DEFAULT_CAPACITY_BYTES, FeatureCache


class FeatureCacheCallback(Callback):
    """Gives each cacheable backbone an equal share of the cache capacity until training ends."""

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        cacheable = [backbone for backbone in find_backbones(model) if backbone.is_cacheable]
        for backbone in cacheable:
            backbone.feature_cache = FeatureCache(DEFAULT_CAPACITY_BYTES // len(cacheable))

    def teardown(self, trainer: Trainer, model: LightningModule, stage: str) -> None:
        for backbone in find_backbones(model):
            backbone.feature_cache = None
