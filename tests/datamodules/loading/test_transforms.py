import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from datamodules import IGNORE_INDEX, Augmentation, FieldSpec, Scenes
from datamodules.contract import IMAGE_FIELD
from datamodules.loading.transforms import CropWindow
from tests.support.datasets import rgbd
from tests.support.datasets.segmentation import create_stripes

AUGMENTATION = Augmentation(crop=(32, 32), scale=(0.5, 2.1), colour_jitter=0.3)
ODD_SIDES = st.sampled_from(range(5, 60, 2))  # so that no center falls exactly between two pixels


@given(st.integers(0, 1000), st.sampled_from([None, 90, (30, 70)]))
def test_depth_holes_are_not_interpolated_and_depth_padding_is_zero(seed, base_size):
    depth = np.where(np.random.default_rng(seed).random(rgbd.SIZE) < 0.3, 0, 2.5).astype(np.float32)
    fields = {"image": rgbd.create_image(0), "depth": depth, "depth_truth": depth}
    augmentation = Augmentation(
        crop=(128, 160), scale=(0.5, 1.5), base_size=base_size, colour_jitter=0.4, pad_colour=(124, 116, 104)
    )
    sample = augmentation.augment_sample(fields, np.random.default_rng(seed))
    assert np.unique(sample["depth"]).tolist() == [0, 2.5]
    assert np.array_equal(sample["depth"], sample["depth_truth"])
    assert not sample["depth"][-1].any()
    assert (sample["image"][-1] == (124, 116, 104)).all()


def test_base_size_pair_resizes_the_full_image():
    augmentation = Augmentation(crop=(24, 32), base_size=(24, 32), flip=False)
    fields = {
        "image": rgbd.create_image(0, (53, 73)),
        "label": create_stripes(range(8), (53, 73)).astype(np.uint8),
    }
    assert (
        augmentation.augment_sample(fields, np.random.default_rng(0))["label"]
        == create_stripes(range(8), (24, 32))
    ).all()


@given(st.integers(0, 10_000), ODD_SIDES, ODD_SIDES)
def test_crop_window_equals_full_resize_pad_crop_and_flip(seed, height, width):
    rng = np.random.default_rng(seed)
    image = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
    pixel_indices = np.arange(height * width, dtype=np.float32).reshape(height, width)
    window = CropWindow.from_rng(AUGMENTATION, (height, width), rng)
    (top, left), (rows, columns) = window.start, window.scaled_size

    def compute_reference_crop(pixels, mode, fill):
        resized = F.interpolate(torch.tensor(pixels).double()[None], window.scaled_size, mode=mode)[0]
        crop = F.pad(resized, (0, 32, 0, 32), value=fill)[:, top : top + 32, left : left + 32]
        return (crop.flip(-1) if window.is_flipped else crop).numpy()

    actual = window.pad_and_flip(window.resample_crop(image, IMAGE_FIELD), IMAGE_FIELD).transpose(2, 0, 1)
    expected = compute_reference_crop(image.transpose(2, 0, 1), "bilinear", 0)
    assert np.abs(actual - expected).max() <= 8  # OpenCV may round coordinates
    assert top + 32 <= max(rows, 32)
    assert left + 32 <= max(columns, 32)
    spec = FieldSpec("index", np.float32, -1)
    copied = window.pad_and_flip(window.resample_crop(pixel_indices, spec), spec)
    assert np.array_equal(copied, compute_reference_crop(pixel_indices[None], "nearest-exact", -1)[0])


def test_padding_uses_fill_values_and_depth_is_not_interpolated():
    fields = Scenes().read(Scenes().items("train")[0], Scenes.info.fields)
    sample = Augmentation(crop=(96, 128), scale=(0.7, 0.7), flip=False).augment_sample(
        fields, np.random.default_rng(0)
    )
    assert (sample["label"][70:] == IGNORE_INDEX).all()
    assert not sample["depth_truth"][70:].any()
    assert not sample["image"][70:].any()
    assert np.isin(sample["depth"][:60, :80], fields["depth"]).all()


def test_scale_range_yields_the_17_scales_of_pidnet():
    rng, paper = np.random.default_rng(0), Augmentation(scale=(0.5, 2.1), base_size=2048)
    widths = {CropWindow.from_rng(paper, (1024, 2048), rng).scaled_size[1] for _ in range(400)}
    assert sorted(widths) == [round(2048 * tenths / 10) for tenths in range(5, 22)]


def test_color_jitter_varies_for_the_same_window():
    fields = {"image": np.full((8, 8, 3), 99, np.uint8)}
    augmentation = Augmentation(crop=(8, 8), colour_jitter=0.4)
    images = [augmentation.augment_sample(fields, np.random.default_rng(seed))["image"] for seed in range(8)]
    assert len({image[0, 0, 0] for image in images}) > 4


def flip_field(pixels, spec):
    window = CropWindow(pixels.shape[:2], (0, 0), (1, 4), is_flipped=True)
    return window.pad_and_flip(window.resample_crop(pixels, spec), spec)


def test_flip_negates_declared_channels_but_not_padding():
    spec = FieldSpec("normals", np.float32, 9, "bilinear", channel_count=3, flip_negated_channels=(0,))
    normals = np.float32([[[1, 2, 3], [4, 5, 6]]])
    assert flip_field(normals, spec).tolist() == [[[9, 9, 9], [9, 9, 9], [-4, 5, 6], [-1, 2, 3]]]
    assert normals[0, 0, 0] == 1


def test_flip_swaps_declared_ids():
    spec = FieldSpec("parts", np.uint8, IGNORE_INDEX, flip_swapped_ids=((1, 2),))
    assert flip_field(np.uint8([[1, 2, 3]]), spec).tolist() == [[IGNORE_INDEX, 3, 1, 2]]


@pytest.mark.parametrize(
    ("interpolation", "expected"), [("nearest", [0, 0, 8, 8]), ("bilinear", [0, 2, 6, 8])]
)
def test_resize_uses_declared_interpolation(interpolation, expected):
    window = CropWindow((1, 4), (0, 0), (1, 4), is_flipped=False)
    spec = FieldSpec("heat", np.float32, 0, interpolation)
    assert window.resample_crop(np.float32([[0, 8]]), spec).tolist() == [expected]
