"""TCD: Yue, Zhou, Lei and Yu, "Two-Stage Cascaded Decoder for Semantic Segmentation of RGB-D Images", 2021.

An interpretation. From the paper: DFFMs fuse RGB and depth at five levels, MPDMs enlarge the receptive field
of the deepest three, a first decoder predicts the initial map Hp, DPMs refine the other two levels with it,
and a second decoder predicts the final map Fp. All formulas, widths and options are ours.
"""

from .module import TCD

__all__ = ["TCD"]
