"""The official download URLs of the built-in datasets. None has been tested against its real server.

A checksum is listed only if the dataset's authors publish it or independent projects agree on it, because a
wrong checksum would permanently reject the correct file.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Archive:
    """A file to download, with an optional `checksum` in the form "ALGORITHM:HEX"."""

    url: str
    size: int = 0
    """Approximate size in bytes, or 0 if unknown."""
    checksum: str | None = None
    subdirectory: str = ""
    """Where to extract an archive that has no top-level directory."""

    @property
    def name(self) -> str:
        """The file name in `url`."""
        return self.url.rpartition("/")[2]


ARCHIVES: dict[str, tuple[Archive, ...]] = {
    "camvid": (
        Archive(
            "http://web4.cs.ucl.ac.uk/staff/g.brostow/MotionSegRecData/data/LabeledApproved_full.zip",
            16_567_585,
            subdirectory="LabeledApproved_full",
        ),
        Archive(
            "http://web4.cs.ucl.ac.uk/staff/g.brostow/MotionSegRecData/files/701_StillsRaw_full.zip",
            557_000_000,
        ),
    ),
    "pascal-context": (
        Archive(
            "https://cs.stanford.edu/~roozbeh/pascal-context/trainval.tar.gz",
            31_000_000,
            "md5:df034edb2c12aa7d33b42b20bb1796e3",
        ),
        Archive(
            "https://thor.robots.ox.ac.uk/pascal/VOC/voc2010/VOCtrainval_03-May-2010.tar",
            1_345_040_896,
            "sha256:1af4189cbe44323ab212bff7afbc7d0f55a267cc191eb3aac911037887e5c7d4",
        ),
    ),
    "nyuv2": (
        Archive(
            "https://horatio.cs.nyu.edu/mit/silberman/nyu_depth_v2/nyu_depth_v2_labeled.mat",
            2_972_037_809,
            "sha256:2d724b0c0ab358aa1ce5df855e5bd14a2279ab7202efe22f32a30d612dcb86aa",
        ),
    ),
    "sunrgbd": (
        Archive(
            "https://rgbd.cs.princeton.edu/data/SUNRGBDtoolbox.zip",
            checksum="md5:18d22e1761d36352f37232cba102f91f",
        ),
        Archive("https://rgbd.cs.princeton.edu/data/SUNRGBD.zip", 6_885_481_608),
    ),
    "davis2016": (
        Archive(
            "https://graphics.ethz.ch/Downloads/Data/Davis/DAVIS-data.zip",
            1_900_000_000,
            "md5:0cb3cf9c5617209fa3cc4794e52a2ffa",
        ),
    ),
    "davis2017": (
        Archive("https://data.vision.ee.ethz.ch/csergi/share/davis/DAVIS-2017-test-dev-480p.zip"),
        Archive(
            "https://data.vision.ee.ethz.ch/csergi/share/davis/DAVIS-2017-trainval-480p.zip",
            832_766_765,
            "sha256:e3d0b5b77c3d031b000a19e0e25e3e2cac65d183755601bc2cf066df1a2aa492",
        ),
    ),
}
"""The smaller archive comes first, so that a broken URL is detected early."""

LOGIN_REQUIRED = {
    "cityscapes": "leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip",
    "youtube-vos": "the train and valid archives, and optionally valid_all_frames",
}

LICENSE_TERMS = {
    "cityscapes": "https://www.cityscapes-dataset.com/license/",
    "camvid": "CC BY-NC",
    "davis2016": "CC BY-NC 4.0",
    "youtube-vos": "https://youtube-vos.org/dataset/term/",
}
