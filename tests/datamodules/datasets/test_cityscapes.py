from pathlib import Path

import numpy as np
import pytest

from datamodules import IGNORE_INDEX, Cityscapes
from tests.support.datasets import segmentation
from tests.support.datasets.samples import list_item_ids, read_first_label
from tests.support.datasets.segmentation import (
    create_stripes,
    get_stripe_values,
    save_image,
    write_random_image,
)

DATA = Path("data")


@pytest.mark.parametrize(
    ("image_directory", "label_directory"),
    [
        ("cityscapes", "cityscapes"),
        ("Cityscapes/leftImg8bit_trainvaltest", "Cityscapes/gtFine_trainvaltest"),
        ("leftImg8bit_trainvaltest", "gtFine_trainvaltest"),
        (".", "."),
    ],
)
def test_files_are_found_in_any_extraction_layout(image_directory, label_directory):
    dataset = Cityscapes(segmentation.write_cityscapes(DATA, image_directory, label_directory))
    write_random_image(
        DATA / "Cityscapes/leftImg8bit_trainextra/leftImg8bit/train_extra/bonn/bonn_0_0_leftImg8bit.png"
    )
    assert list_item_ids(dataset, "val") == ["lindau_000000_000019", "lindau_000001_000019"]
    assert get_stripe_values(read_first_label(dataset), 6) == [0, 13, 18, IGNORE_INDEX, IGNORE_INDEX, 10]
    assert dataset.read(dataset.items("test")[0], ["image", "label"]).keys() == {"image"}
    assert dataset.hash_signatures("train") == Cityscapes(
        segmentation.write_cityscapes(Path("other"))
    ).hash_signatures("train")


def test_train_ids_are_a_fallback_and_are_not_remapped():
    segmentation.write_cityscapes(DATA)
    originals = list(DATA.rglob("*_labelIds.png"))
    for path in originals:
        save_image(str(path).replace("labelIds", "labelTrainIds"), create_stripes([7, 13, 255]))
    assert get_stripe_values(read_first_label(Cityscapes(DATA)), 6) == [
        0,
        13,
        18,
        IGNORE_INDEX,
        IGNORE_INDEX,
        10,
    ]
    for path in originals:
        path.unlink()
    assert get_stripe_values(read_first_label(Cityscapes(DATA)), 3) == [7, 13, IGNORE_INDEX]


def test_classes_match_cityscapesscripts():
    from cityscapesscripts.helpers.labels import labels

    official = [entry for entry in labels if 0 <= entry.trainId < 19]
    assert Cityscapes.info.classes == tuple(entry.name for entry in official)
    assert Cityscapes.info.colours == tuple(entry.color for entry in official)
    mask = save_image("a_gtFine_labelIds.png", [range(34)])
    assert Cityscapes().read_label(mask).tolist() == [[entry.trainId for entry in labels[:34]]]
    assert Cityscapes().encode_submission("a", np.array([0, 13, 18]))[1].tolist() == [7, 26, 33]
