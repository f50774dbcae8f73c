import shutil
from pathlib import Path

import numpy as np
import pytest

from datamodules import CamVid, Cityscapes, InputError
from tests.support.datasets import segmentation
from tests.support.datasets.segmentation import save_image, write_random_image

DATA = Path("data")


def test_layout_error_shows_expected_and_actual_tree():
    write_random_image(DATA / "cityscapes/images/a.png")
    with pytest.raises(InputError, match=r"(?s)Expected:.*leftImg8bit/.*Found:.*images/  \(a\.png\)"):
        Cityscapes(DATA).items("train")


def test_size_mismatch_error_names_both_files():
    save_image(
        segmentation.write_camvid_segnet(DATA) / "camvid/trainannot/0001TP_008520.png", np.zeros((5, 7))
    )
    with pytest.raises(InputError, match=r"train/0001TP_008520.png is 56x40, but .*trainannot.* is 7x5"):
        CamVid(DATA).read(CamVid(DATA).items("train")[0], ["image", "label"])


def test_image_in_two_splits_is_rejected():
    segmentation.write_cityscapes(DATA)
    for kind in ("leftImg8bit", "gtFine"):
        shutil.copytree(DATA / f"cityscapes/{kind}/train/aachen", DATA / f"cityscapes/{kind}/val/aachen")
    for check in (lambda d: d.check_splits_disjoint("train", "val"), lambda d: d.items("train+val")):
        with pytest.raises(InputError, match=r"aachen_000000_000019.* both in train and in val"):
            check(Cityscapes(DATA))
