import json
import shutil
from pathlib import Path

import pytest

from datamodules import Davis2016, Davis2017, InputError, YouTubeVos
from tests.support.datasets.samples import load_frame_batches
from tests.support.datasets.segmentation import save_image, write_random_image
from tests.support.datasets.video import write_davis2016, write_davis2017, write_youtube_vos

DATA = Path("data")


def test_signature_ignores_windows_split_files_and_system_files():
    write_davis2016(DATA / "davis2016")
    write_davis2017(DATA / "davis2017")
    write_youtube_vos(DATA / "youtube-vos")
    before = [cls().hash_signatures("train") for cls in (Davis2016, Davis2017, YouTubeVos)]
    for path in [*DATA.rglob("*.txt"), *DATA.rglob("*.json")]:
        lines = path.read_text().replace("/", "\\").splitlines()[::-1]
        path.write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    for directory in [path for path in DATA.rglob("*") if path.is_dir()]:
        for system_file in ("._00000.png", "._00000.jpg", ".DS_Store", "Thumbs.db"):
            (directory / system_file).write_bytes(b"\0")
    assert [cls().hash_signatures("train") for cls in (Davis2016, Davis2017, YouTubeVos)] == before


def add_invalid_object_id(path):
    meta = json.loads(path.read_text())
    meta["videos"]["0043f083b5"]["objects"]["300"] = {"frames": ["00005"]}
    path.write_text(json.dumps(meta))


@pytest.mark.parametrize(
    ("cls", "path", "corrupt_file", "expected"),
    [
        (Davis2016, "JPEGImages/480p/boat/00002.jpg", Path.unlink, "no image for boat/00002"),
        (Davis2016, "Annotations/480p/boat/00002.png", Path.unlink, "no mask for boat/00002"),
        (
            Davis2016,
            "Annotations/480p/boat/00002.png",
            lambda path: save_image(path, [[0, 3, 250, 255]]),
            "boat/00002.*250",
        ),
        (Davis2016, "ImageSets/480p/train.txt", lambda path: path.write_text("bear"), "train.txt: expected"),
        (Davis2017, "JPEGImages/480p/boat/00002.jpg", Path.unlink, "no image for boat/00002"),
        (Davis2017, "Annotations/480p/boat", shutil.rmtree, "no mask for boat/00000"),
        (
            Davis2017,
            "JPEGImages/480p/boat/00002.jpg",
            write_random_image,
            "boat/00002 is 56x40, but its mask is 70x48",
        ),
        (
            Davis2017,
            "JPEGImages/480p/boat/00002.jpg",
            lambda path: path.write_bytes(path.read_bytes()[:700]),
            "boat/00002",
        ),
        (Davis2017, "ImageSets/2017/train.txt", lambda path: path.write_text("bare"), "bare: has no frames"),
        (Davis2017, "ImageSets", shutil.rmtree, "(?s)Expected.*ImageSets.*Found.*JPEGImages"),
        (YouTubeVos, "train/Annotations/0043f083b5/00010.png", Path.unlink, "no mask for 0043f083b5/00010"),
        (YouTubeVos, "train/JPEGImages/0043f083b5/00010.jpg", Path.unlink, "no image for 0043f083b5/00010"),
        (YouTubeVos, "train/meta.json", lambda path: path.write_text('{"videos": ['), "meta.json: expected"),
        (YouTubeVos, "train/meta.json", add_invalid_object_id, "0043f083b5 needs objects"),
    ],
)
def test_error_names_the_invalid_file(cls, path, corrupt_file, expected):
    write_dataset = {Davis2016: write_davis2016, Davis2017: write_davis2017, YouTubeVos: write_youtube_vos}[
        cls
    ]
    corrupt_file(write_dataset(DATA / cls.name) / path)
    with pytest.raises(InputError, match=expected):
        load_frame_batches(cls(), "train")
