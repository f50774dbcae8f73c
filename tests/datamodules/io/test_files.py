from pathlib import Path

import pytest

from datamodules import Cityscapes, InputError, PascalContext
from tests.support.datasets import segmentation
from tests.support.datasets.samples import list_item_ids

DATA = Path("data")


@pytest.mark.parametrize(
    ("missing_suffix", "message"), [("gtFine_labelIds", "No label"), ("leftImg8bit", "No image")]
)
def test_unpaired_file_error_names_the_file(missing_suffix, message):
    next(segmentation.write_cityscapes(DATA).rglob(f"aachen_000001_000019_{missing_suffix}.png")).unlink()
    with pytest.raises(InputError, match=f"{message} for .*aachen_000001_000019"):
        Cityscapes(DATA).items("train")


def test_split_file_accepts_bom_and_crlf_and_rejects_invalid_entries():
    split_file = (
        segmentation.write_pascal_context(DATA) / "pascal-context/VOCdevkit/VOC2010/ImageSets/Main/val.txt"
    )
    split_file.write_bytes(b"\xef\xbb\xbf2008_000003 \r\n\r\n2008_000002\r\n\r\n")
    assert list_item_ids(PascalContext(DATA), "val") == ["2008_000002", "2008_000003"]
    for content, cause in (
        ("2008_00000é".encode("cp1252"), "Save it as UTF-8"),
        (b"2008_000002\n2008_000002", "2008_000002 more than once"),
        (b"2010_999999", "no label for '2010_999999'"),
    ):
        split_file.write_bytes(content)
        with pytest.raises(InputError, match=rf"val\.txt: .*{cause}"):
            PascalContext(DATA).items("val")
