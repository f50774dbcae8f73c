"""Adapts any timm model to return NCHW feature maps at the requested strides."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
