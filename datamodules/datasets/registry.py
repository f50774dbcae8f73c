"""The built-in datasets, by their command-line names."""

from .base import DenseDataset
from .camvid import CamVid
from .cityscapes import Cityscapes
from .davis import Davis2016, Davis2017
from .nyuv2 import NYUDv2
from .pascal_context import PascalContext
from .scenes import Scenes
from .scenes_video import ScenesVideo
from .sunrgbd import SunRgbd
from .youtube_vos import YouTubeVos

_DOWNLOADED = (Cityscapes, CamVid, PascalContext, NYUDv2, SunRgbd, Davis2016, Davis2017, YouTubeVos)
DATASETS: dict[str, type[DenseDataset]] = {cls.name: cls for cls in (*_DOWNLOADED, Scenes, ScenesVideo)}
