"""Look Deeper into Depth: Jiao, Cao, Song and Lau, ECCV 2018.

An interpretation. From the paper: one encoder, depth and semantic decoders that exchange features through
LSUs, SUCs within each decoder, and a three-term loss that emphasizes distant pixels. All formulas, widths
and options are ours, or recalled without confirmation.
"""

from .module import LookDeeper

__all__ = ["LookDeeper"]
