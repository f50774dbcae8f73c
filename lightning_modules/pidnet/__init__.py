"""PIDNet: Xu, Xiong and Bhattacharyya, CVPR 2023, arXiv 2206.02066.

Three branches: P keeps detail, I encodes context, and D detects boundaries and gates the fusion of P and I.
Differences from the official code: any timm backbone can replace the I branch's trunk, and the boundary
target comes from adjacent labels after augmentation instead of from Canny before it.
"""

from .module import PIDNet, PIDNetL, PIDNetM, PIDNetS

__all__ = ["PIDNet", "PIDNetL", "PIDNetM", "PIDNetS"]
