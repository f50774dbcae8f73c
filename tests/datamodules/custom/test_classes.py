"""Class inference from the masks of a custom dataset."""

import numpy as np
import pytest
from PIL import Image

from datamodules import IGNORE_INDEX, InputError
from tests.support.datasets.custom import (
    IMAGE_NAMES,
    IMAGE_SIZE,
    accept_config_draft,
    open_custom_dataset,
    read_stripe_classes,
    write_custom_dataset,
    write_dataset_config,
)
from tests.support.datasets.segmentation import create_stripes, get_stripe_values, save_image
from tests.support.datasets.video import write_palette_mask

BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 200, 0)


@pytest.mark.parametrize(
    ("values", "classes", "ids"),
    [
        ((0, 255), [0, 1], (0, 1)),
        ((0, 1), [0, 1], (0, 1)),
        ((BLACK, WHITE), [0, 1], (0, 1)),
        ((0, 1, 2, 255), [0, 1, 2, IGNORE_INDEX], (0, 1, 2)),
        ((1, 0, 255), [1, 0, IGNORE_INDEX], (0, 1)),
        ((3, 1, 2), [2, 0, 1], (1, 2, 3)),
        (((2, 2, 2), (1, 1, 1), BLACK), [2, 1, 0], (0, 1, 2)),
        ((RED, BLACK, GREEN, (224, 224, 192)), [2, 0, 1, IGNORE_INDEX], (0, 1, 2)),
        (((0, 0, 0, 0), (0, 0, 0, 255)), [0, 1], (0, 1)),
        (((9, 9, 9, 0), (*RED, 255), (*GREEN, 128)), [0, 2, 1], (0, 1, 2)),
    ],
)
def test_classes_are_inferred_from_mask_values(values, classes, ids):
    write_custom_dataset(values)
    assert (read_stripe_classes(len(values)), open_custom_dataset().info.class_ids) == (classes, ids)


def test_binary_masks_decode_equally_in_every_image_mode():
    write_custom_dataset()
    for name, mode in zip(IMAGE_NAMES, ("1", "P", "RGB", "RGBA", "LA", "I;16"), strict=False):
        Image.open(f"own/masks/{name}.png").convert(mode).save(f"own/masks/{name}.png")
    dataset = open_custom_dataset()
    labels = {
        tuple(get_stripe_values(dataset.read(item, ["label"])["label"], 2))
        for item in dataset.items("train+val+test")
    }
    assert (labels, dataset.info.classes) == ({(0, 1)}, ("background", "foreground"))


def test_palette_indices_may_have_gaps():
    write_custom_dataset()
    for name in IMAGE_NAMES:
        write_palette_mask(f"own/masks/{name}.png", create_stripes([0, 15, 255, 40], IMAGE_SIZE))
    assert (read_stripe_classes(4), open_custom_dataset().info.class_ids) == (
        [0, 1, IGNORE_INDEX, 2],
        (0, 15, 40),
    )


@pytest.mark.parametrize("is_optimized", [False, True])
def test_palette_masks_use_indices_unless_palettes_differ_between_files(is_optimized):
    write_custom_dataset()
    for n, name in enumerate(IMAGE_NAMES):
        shift = n % 3 * is_optimized
        mask = Image.fromarray(np.uint8((create_stripes([0, 1, 2], IMAGE_SIZE) + shift) % 3))
        mask.putpalette(np.roll([BLACK, RED, GREEN], shift, 0).ravel().tolist())
        mask.save(f"own/masks/{name}.png")
    dataset = open_custom_dataset()
    for item in dataset.items("train"):
        colors = [
            dataset.info.colours[n] for n in get_stripe_values(dataset.read(item, ["label"])["label"], 3)
        ]
        assert colors == [BLACK, RED, GREEN]
    assert read_stripe_classes(3) == ([0, 2, 1] if is_optimized else [0, 1, 2])


@pytest.mark.parametrize("values", [(0, 128, 255), (0, 38, 75), (0, 1, 2, 100)])
def test_ambiguous_ids_produce_a_valid_config_draft(values):
    write_custom_dataset(values)
    accept_config_draft("Which are classes")
    assert read_stripe_classes(len(values)) == list(range(len(values)))


@pytest.mark.parametrize("unexpected_values", [(0, 1), (0, 7, 255)])
def test_one_outlier_mask_does_not_make_the_foreground_ignored(unexpected_values):
    write_custom_dataset()
    save_image("own/masks/p3.png", create_stripes(unexpected_values, IMAGE_SIZE))
    with pytest.raises(InputError, match=rf"(?s)Is 255 void.*{unexpected_values[1]}: .*p3\.png"):
        open_custom_dataset()


@pytest.mark.parametrize(
    ("mask", "options", "text", "message"),
    [
        ([[0, 3, 250, 255]], {}, "", "0, 3, 250, 255, which look like soft edges"),
        ([[(n, 0, 0) for n in range(0, 250, 10)]], {}, "", "soft edges"),
        (np.ones((8, 8)), {"format": "JPEG"}, "", "saved as JPEG.*threshold"),
        (create_stripes([0, 2], IMAGE_SIZE), {}, "classes: [a, b]", "contains 2, but the classes are 0, 255"),
    ],
)
def test_invalid_mask_error_lists_its_values(mask, options, text, message):
    write_custom_dataset()
    save_image("own/masks/p3.png", mask, **options)
    write_dataset_config(text)
    with pytest.raises(InputError, match=rf"p3\.png.*{message}"):
        open_custom_dataset()


def test_more_than_255_classes_are_rejected():
    write_custom_dataset(None)
    for n, name in enumerate(IMAGE_NAMES):
        save_image(f"own/masks/{name}.png", create_stripes(range(30 * n, 30 * n + 30), (4, 120)), np.uint16)
    with pytest.raises(InputError, match="limit is 255 classes"):
        open_custom_dataset()
