from pathlib import Path

import pytest

from datamodules import IGNORE_INDEX, InputError, PascalContext
from tests.support.datasets import segmentation
from tests.support.datasets.samples import list_item_ids, read_first_label
from tests.support.datasets.segmentation import get_stripe_values

DATA = Path("data")


@pytest.mark.parametrize("exported", [False, True])
def test_label_ids_are_offset_once(exported):
    segmentation.write_pascal_context(DATA, exported)
    assert get_stripe_values(read_first_label(PascalContext(DATA)), 4) == [IGNORE_INDEX, 0, 58, 36]
    assert get_stripe_values(read_first_label(PascalContext(DATA, classes=60)), 4) == [0, 1, 59, 37]
    assert [PascalContext(DATA, n).info.classes[n - 23] for n in (59, 60)] == ["person", "person"]
    assert len(set(PascalContext(DATA, 60).info.colours)) == 60
    assert list_item_ids(PascalContext(DATA), "val") == ["2008_000002", "2008_000003"]


def test_mmsegmentation_export_uses_its_list_with_a_count_deviation():
    voc = segmentation.write_mmseg_pascal_context(DATA) / "pascal-context/VOCdevkit/VOC2010"
    dataset = PascalContext(DATA)
    assert (list_item_ids(dataset, "train"), list_item_ids(dataset, "val")) == (
        ["2008_000015", "2008_000019"],
        ["2008_000003"],
    )
    assert dataset.list_deviations("train") == ["2 train images instead of 4998"]
    assert get_stripe_values(read_first_label(dataset), 4) == [IGNORE_INDEX, 0, 58, 36]
    (voc / "SegmentationClassContext/2008_000019.png").unlink()
    with pytest.raises(InputError, match=r"SegmentationContext/train\.txt: .*no label for '2008_000019'"):
        PascalContext(DATA).items("train")


@pytest.mark.parametrize("exported", [False, True])
def test_complete_labels_use_the_official_list(exported):
    segmentation.write_pascal_context(segmentation.write_mmseg_pascal_context(DATA), exported)
    assert list_item_ids(PascalContext(DATA), "val") == ["2008_000002", "2008_000003"]


def test_missing_mat_file_is_an_error_despite_mmsegmentation_lists():
    segmentation.write_pascal_context(segmentation.write_mmseg_pascal_context(DATA))
    (DATA / "pascal-context/trainval/2008_000002.mat").unlink()
    with pytest.raises(InputError, match=r"Main/val\.txt: .*no label for '2008_000002'"):
        PascalContext(DATA).items("val")


def test_corrupt_mat_file_error_names_the_file():
    path = segmentation.write_pascal_context(DATA) / "pascal-context/trainval/2008_000008.mat"
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(InputError, match=r"2008_000008\.mat"):
        read_first_label(PascalContext(DATA))
