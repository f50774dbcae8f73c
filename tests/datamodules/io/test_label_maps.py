from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datamodules import IGNORE_INDEX, InputError
from datamodules.io.label_maps import LabelEncoding
from tests.support.datasets.segmentation import save_image

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
ENCODING = LabelEncoding.from_colors([RED, GREEN, BLUE])


def test_palette_mask_is_read_as_indices():
    image = Image.fromarray(np.uint8([[1, 2, 255]]))
    image.putpalette([200] * 768)
    image.save("m.png")
    assert ENCODING.read_classes(Path("m.png")).tolist() == [[1, 2, IGNORE_INDEX]]


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "I;16"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_ids_are_independent_of_image_mode_and_format(mode, suffix):
    Image.fromarray(np.uint8([[1, 2, 255]])).convert(mode).save(f"m{suffix}")
    label = ENCODING.read_classes(Path(f"m{suffix}"))
    assert (label.tolist(), label.dtype) == ([[1, 2, IGNORE_INDEX]], np.uint8)


def test_one_bit_mask_is_read_as_0_and_1():
    assert ENCODING.read_classes(save_image("m.png", [[False, True]], bool)).tolist() == [[0, 1]]


def test_colors_map_to_classes_and_unknown_colors_are_rejected():
    assert ENCODING.read_classes(save_image("m.png", [[BLUE, RED, (0, 0, 0)]])).tolist() == [
        [2, 0, IGNORE_INDEX]
    ]
    with pytest.raises(InputError, match=r"m\.png.*\(250, 3, 0\)"):
        ENCODING.read_classes(save_image("m.png", [[BLUE, (250, 3, 0)]]))


@pytest.mark.parametrize(
    ("values", "expected"), [([0, 3, 250, 255], "3, 250"), ([0, 256], "256"), ([3], "3")]
)
def test_soft_edges_and_out_of_range_ids_are_rejected(values, expected):
    with pytest.raises(
        InputError, match=rf"m\.png: contains the values {expected}, but the ids are 0-2, 255"
    ):
        ENCODING.read_classes(save_image("m.png", [values], np.min_scalar_type(max(values))))


@pytest.mark.parametrize("name", ["m.jpg", "m.png"])
def test_jpeg_mask_is_rejected_with_any_suffix(name):
    with pytest.raises(InputError, match=f"{name}: a mask saved as JPEG.*contains 1"):
        ENCODING.read_classes(save_image(name, np.ones((8, 8)), format="JPEG"))
