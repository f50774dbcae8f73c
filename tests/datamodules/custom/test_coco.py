"""COCO annotations in a custom dataset."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as rle

from datamodules import IGNORE_INDEX, InputError
from datamodules.custom.coco import CocoAnnotations
from tests.support.datasets.custom import (
    IMAGE_NAMES,
    IMAGE_SIZE,
    get_split_ids,
    open_custom_dataset,
    read_first_sample,
    write_coco_file,
    write_custom_dataset,
    write_unique_image,
)


def create_rectangle(left, top, right, bottom):
    return [[left, top, right, top, right, bottom, left, bottom]]


CAT_AND_DOG = np.zeros(IMAGE_SIZE, np.uint8)
CAT_AND_DOG[2:20, 4:28], CAT_AND_DOG[5:9, 6:12] = 1, 2


def create_cat_and_dog_annotations(cat=1, dog=2):
    """The small dog is listed first, and overlaps the cat."""
    return [
        {"category_id": dog, "segmentation": create_rectangle(6, 5, 12, 9)},
        {"category_id": cat, "segmentation": create_rectangle(4, 2, 28, 20)},
    ]


def write_cvat_export():
    write_custom_dataset(None, image="images/default/{}.jpg")
    flat = (CAT_AND_DOG == 2).ravel("F")
    counts = np.diff([0, *np.flatnonzero(np.diff(flat)) + 1, flat.size]).tolist()
    dog = {"category_id": 2, "iscrowd": 1, "segmentation": {"counts": counts, "size": IMAGE_SIZE}}
    categories = [
        {"id": 1, "name": "cat", "supercategory": ""},
        {"id": 2, "name": "dog", "supercategory": ""},
    ]
    return write_coco_file(
        "annotations/instances_default.json",
        [f"{n}.jpg" for n in IMAGE_NAMES],
        categories,
        [dog, create_cat_and_dog_annotations()[1]],
    )


def write_label_studio_export():
    write_custom_dataset(None, image="images/8f-{} b.jpg")
    files = [f"C:\\Users\\me\\label-studio\\media\\upload\\1\\8f-{name}%20b.jpg" for name in IMAGE_NAMES]
    write_coco_file(
        "result.json",
        files,
        [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
        create_cat_and_dog_annotations(0, 1),
    )


def write_roboflow_export():
    for split, ids in (("train", (1, 2)), ("valid", (2, 1))):
        write_custom_dataset(None, image=f"{split}/{{}}_jpg.rf.{split}.jpg", names=IMAGE_NAMES[:2])
        categories = [{"id": 0, "name": "pets", "supercategory": "none"}]
        categories += [
            {"id": n, "name": x, "supercategory": "pets"} for n, x in zip(ids, ("cat", "dog"), strict=True)
        ]
        files = [f"{name}_jpg.rf.{split}.jpg" for name in IMAGE_NAMES[:2]]
        write_coco_file(
            f"{split}/_annotations.coco.json", files, categories, create_cat_and_dog_annotations(*ids)
        )


@pytest.mark.parametrize("export", [write_cvat_export, write_label_studio_export, write_roboflow_export])
def test_each_annotation_tool_export_decodes_to_the_same_label(export):
    export()
    dataset = open_custom_dataset()
    assert dataset.info.classes == ("background", "cat", "dog")
    for split in ("train", dataset.get_default_evaluation_split()):
        assert (dataset.read(dataset.items(split)[0], ["image", "label"])["label"] == CAT_AND_DOG).all()
    assert export is not write_roboflow_export or [len(ids) for ids in get_split_ids(dataset).values()] == [
        2,
        2,
    ]


@given(st.lists(st.integers(-40, 160).map(lambda n: n / 4), min_size=6, max_size=16), st.booleans())
def test_windowed_rasterization_matches_pycocotools_on_the_full_image(points, compressed):
    polygon = [points[: len(points) // 2 * 2]]
    encoded = rle.frPyObjects(polygon, *IMAGE_SIZE)[0]
    segmentation = encoded | {"counts": encoded["counts"].decode()} if compressed else polygon
    assert (
        CocoAnnotations(Path(), Path(), IMAGE_SIZE, [("a", segmentation)]).rasterize_label({"a": 1})
        == rle.decode(encoded)
    ).all()


def test_added_box_is_an_ignored_region_and_changes_the_fingerprint():
    file = write_cvat_export()
    before, document = open_custom_dataset().hash_signatures("train"), json.loads(file.read_text())
    document["annotations"] += [
        {"image_id": n, "category_id": 1, "bbox": [0, 0, 8, 8], "segmentation": []} for n in range(12)
    ]
    file.write_text(json.dumps(document))
    label = read_first_sample(open_custom_dataset(), "label")
    assert (label[0, 0], label[3, 5], label[9, 0]) == (IGNORE_INDEX, 1, 0)
    assert open_custom_dataset().hash_signatures("train") != before


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ([[0, 0, 1e9, 0, 1e9, 1e9]], "far outside"),
        ([[0, 0, float("nan"), 0, 5, 5]], "far outside"),
        ([[0, 0, 4, 0, 4, 4, 7]], "invalid segmentation"),
        ({"counts": [5, 10**9], "size": IMAGE_SIZE}, "do not add up"),
        ({"counts": "0ZZZZZ1", "size": IMAGE_SIZE}, "invalid segmentation"),
        ({"counts": [0, 100], "size": [10, 10]}, "its size"),
        ([], "no polygon or mask"),
    ],
)
def test_invalid_segmentation_error_names_the_coco_file(segmentation, message):
    write_custom_dataset(None)
    write_coco_file(
        "result.json",
        [f"{n}.jpg" for n in IMAGE_NAMES],
        [{"id": 1, "name": "a"}],
        [{"category_id": 1, "segmentation": segmentation}],
    )
    with pytest.raises(InputError, match=rf"result\.json.*{message}"):
        read_first_sample(open_custom_dataset(), "label")


def test_missing_image_and_truncated_file_are_reported():
    file = write_cvat_export()
    write_unique_image("own/images/default/unlisted.jpg")
    Path("own/images/default/p3.jpg").unlink()
    with pytest.raises(InputError, match=r"there is no image for 'p3\.jpg'"):
        open_custom_dataset()
    file.write_text(file.read_text()[:-9])
    with pytest.raises(InputError, match=r"instances_default\.json: expected COCO"):
        open_custom_dataset()
