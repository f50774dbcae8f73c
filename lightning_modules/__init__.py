"""Models, tasks and metrics. This package takes samples, and never opens a dataset's files."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
