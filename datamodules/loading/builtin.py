"""A LightningDataModule for each built-in dataset. `options` are those of `BenchmarkDataModule`."""

from pathlib import Path
from typing import Any, Literal

from datamodules.datasets.camvid import CamVid
from datamodules.datasets.cityscapes import Cityscapes
from datamodules.datasets.davis import Davis2016, Davis2017
from datamodules.datasets.nyuv2 import NYUDv2
from datamodules.datasets.pascal_context import PascalContext
from datamodules.datasets.scenes import Scenes
from datamodules.datasets.scenes_video import ScenesVideo
from datamodules.datasets.sunrgbd import SunRgbd
from datamodules.datasets.youtube_vos import YouTubeVos

from .datamodule import BenchmarkDataModule
from .transforms import Augmentation


class CityscapesDataModule(BenchmarkDataModule):
    """Cityscapes in the directory `data`."""

    def __init__(self, data: Path | str = "data", **options: Any) -> None:
        super().__init__(Cityscapes(data), **options)


class CamVidDataModule(BenchmarkDataModule):
    """CamVid in the directory `data`, with the label protocol `labels`."""

    def __init__(
        self, data: Path | str = "data", labels: Literal["grouped", "main"] = "grouped", **options: Any
    ) -> None:
        super().__init__(CamVid(data, labels), **options)


class PascalContextDataModule(BenchmarkDataModule):
    """PASCAL Context in the directory `data`, with 59 `classes`, or 60 including background."""

    def __init__(self, data: Path | str = "data", classes: Literal[59, 60] = 59, **options: Any) -> None:
        super().__init__(PascalContext(data, classes), **options)


class NYUDv2DataModule(BenchmarkDataModule):
    """NYUDv2 in the directory `data`, with 40 or 13 `classes`."""

    def __init__(self, data: Path | str = "data", classes: Literal[40, 13] = 40, **options: Any) -> None:
        super().__init__(NYUDv2(data, classes), **options)


class SunRgbdDataModule(BenchmarkDataModule):
    """SUN RGB-D in the directory `data`."""

    def __init__(self, data: Path | str = "data", **options: Any) -> None:
        super().__init__(SunRgbd(data), **options)


class Davis2016DataModule(BenchmarkDataModule):
    """DAVIS 2016 in the directory `data`."""

    def __init__(self, data: Path | str = "data", **options: Any) -> None:
        super().__init__(Davis2016(data), **options)


class Davis2017DataModule(BenchmarkDataModule):
    """DAVIS 2017 in the directory `data`."""

    def __init__(self, data: Path | str = "data", **options: Any) -> None:
        super().__init__(Davis2017(data), **options)


class YouTubeVosDataModule(BenchmarkDataModule):
    """YouTube-VOS in `data`. `train` defaults to `fit`, which leaves `tune` as a labeled test split."""

    def __init__(self, data: Path | str = "data", train: str = "fit", **options: Any) -> None:
        super().__init__(YouTubeVos(data), train=train, **options)


class ScenesVideoDataModule(BenchmarkDataModule):
    """The synthetic videos. The default crop is their size, 96 by 128."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("augmentation", Augmentation(crop=(96, 128)))
        super().__init__(ScenesVideo(), **options)


class ScenesDataModule(BenchmarkDataModule):
    """The synthetic images. The default crop is their size, 96 by 128."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("augmentation", Augmentation(crop=(96, 128)))
        super().__init__(Scenes(), **options)
