"""FEELVOS: Voigtlaender, Chai, Schroff, Adam, Leibe and Chen, "Fast End-to-End Embedding Learning for Video
Object Segmentation", CVPR 2019.

Each cell (a position of the stride-4 feature map) is embedded, and matched globally to the first frame and
locally to the previous one. A dynamic head maps the features and an object's cues (two distance maps and its
previous mask) to logits. Settings follow the official TensorFlow code; `primed`, for short runs, is ours.
"""

from .module import FEELVOS

__all__ = ["FEELVOS"]
