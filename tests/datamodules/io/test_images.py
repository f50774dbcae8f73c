from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from datamodules import InputError
from datamodules.io.images import read_image, read_shape, read_thumbnail
from tests.support.datasets.segmentation import save_image, write_random_image


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_all_readers_apply_exif_orientation_like_pillow(suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save_image(f"p{suffix}", np.arange(8 * 16 * 3).reshape(8, 16, 3) % 251, exif=exif)
    upright = np.array(ImageOps.exif_transpose(Image.open(path)))
    assert np.array_equal(read_image(path), upright)
    assert (
        read_shape(path)
        == read_thumbnail(path, 2)[0]
        == upright.shape[:2]
        == ((16, 8) if orientation > 4 else (8, 16))
    )


def test_multipage_and_float_images_are_rejected():
    pages = [Image.new("L", (8, 8), n) for n in range(2)]
    pages[0].save("stack.tif", save_all=True, append_images=pages[1:])
    for path, expected in (
        (Path("stack.tif"), "several images"),
        (save_image("f.tif", [[0.5]], np.float32), "32 bits"),
    ):
        with pytest.raises(InputError, match=expected):
            read_image(path)


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "P", "CMYK"])
def test_every_image_mode_is_converted_to_rgb(mode):
    Image.new("RGB", (3, 2), (102, 102, 102)).convert(mode).save("p.tif")
    assert read_image(Path("p.tif")).tolist() == [[[102] * 3] * 3] * 2


def test_16_bit_image_is_scaled_not_clipped():
    assert read_image(save_image("p.png", [[0x8080]], np.uint16)).tolist() == [[[128] * 3]]


@pytest.mark.parametrize("name", ["p.jpg", "p.png"])
def test_exif_rotation_is_applied(name):
    stored, exif = np.zeros((16, 32, 3)), Image.Exif()
    stored[:, :16], exif[0x0112] = 255, 6  # the left edge is displayed at the top
    upright = read_image(save_image(name, stored, exif=exif))
    assert upright.shape == (32, 16, 3)
    assert upright[:14].min() > 240
    assert upright[18:].max() < 15


@pytest.mark.parametrize("name", ["p.jpg", "p.png"])
@pytest.mark.parametrize("byte_count", [0, 20, 900])
def test_truncated_file_error_names_the_file(name, byte_count):
    path = write_random_image(name)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        read_image(path)
