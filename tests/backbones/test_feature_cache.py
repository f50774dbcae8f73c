"""The cache of a frozen backbone's features."""

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from backbones import Backbone
from backbones.feature_cache import FeatureCache


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=4), max_size=5), st.integers(0, 600))
def test_cache_returns_each_images_features_within_any_capacity(batches, capacity_bytes):
    images = torch.randn(6, 1, 4, 6, generator=torch.Generator().manual_seed(0))
    images[5] = images[4].flip(-1)
    cache = FeatureCache(capacity_bytes)

    def extract_features(x):
        return [x.cumsum(3), F.max_pool2d(x, 2).repeat(1, 3, 1, 1)]

    for indices in batches:
        cached = cache.get_features(extract_features, images[indices])
        for actual, expected in zip(cached, extract_features(images[indices]), strict=True):
            assert torch.equal(actual, expected.bfloat16().float())
    assert sum(x.nbytes for features in cache.entries.values() for x in features) <= capacity_bytes


def test_stochastic_network_is_not_cached():
    cache, image = FeatureCache(), torch.ones(1, 3, 8, 8)
    first, second = (cache.get_features(lambda x: [F.dropout(x)], image)[0] for _ in range(2))
    assert not torch.equal(first, second)


def test_input_that_requires_grad_receives_gradient():
    backbone = Backbone("test_vit@random", [16]).requires_grad_(False)
    backbone.feature_cache = FeatureCache()
    image = torch.randn(1, 3, 32, 32, requires_grad=True)
    backbone(image)[0].square().sum().backward()
    assert image.grad.any()
