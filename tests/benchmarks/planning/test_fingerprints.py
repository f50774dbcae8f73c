import shutil
from pathlib import Path

import pytest

from benchmarks.planning.fingerprints.data import compute_fingerprint
from datamodules import CamVid, Cityscapes, Davis2017, NYUDv2, PascalContext, SunRgbd, YouTubeVos, own_folder
from tests.support.datasets import custom, rgbd, segmentation, video
from tests.support.helpers import read_examples, write_tiny
from tests.support.planning import (
    DATA,
    WITH_FILE_ARGUMENT,
    flip_last_byte,
    plan_specs,
)


def write_custom_rgbd(root):
    custom.write_custom_dataset()
    custom.write_depth_maps()
    custom.write_dataset_config("units_per_metre: 1000")
    Path("own").rename(root)


def write_custom_videos(root):
    custom.write_custom_videos("abcde").rename(root)


@pytest.mark.parametrize(
    ("write_dataset", "open_dataset"),
    [
        (segmentation.write_cityscapes, Cityscapes),
        (segmentation.write_camvid_segnet, CamVid),
        (segmentation.write_pascal_context, PascalContext),
        (rgbd.write_nyu_official, NYUDv2),
        (rgbd.write_sun_official, SunRgbd),
        (video.write_davis2017, Davis2017),
        (video.write_youtube_vos, YouTubeVos),
        (write_custom_rgbd, own_folder),
        (write_custom_videos, own_folder),
    ],
)
def test_data_fingerprint_covers_the_content_of_every_file_but_not_its_path(write_dataset, open_dataset):
    write_dataset(DATA)
    dataset = open_dataset(DATA)
    original = compute_fingerprint(dataset, "train")
    shutil.copytree(DATA, "moved", copy_function=shutil.copy)
    assert compute_fingerprint(open_dataset(Path("moved")), "train") == original
    item = dataset.items("train")[-1]
    sources = [*item.sources.values(), *list(getattr(item, "images", {}).values())[-1:]]
    for path in {getattr(source, "path", source) for source in sources if source}:
        flip_last_byte(path)
        assert compute_fingerprint(dataset, "train") != original, path
        flip_last_byte(path)
    assert compute_fingerprint(dataset, "train") == original


def test_undeclared_file_of_dataset_class_changes_run_hash():
    (source,) = read_examples("docs/custom-data.md")
    Path("discs.py").write_text(source.replace("self.side / 4", "float(open('radius.txt').read())"))
    directories = []
    for radius in ("9", "9.0", "12"):
        Path("radius.txt").write_text(radius)
        (spec,) = plan_specs(models=["pidnet-s"], datasets=[f"{Path('discs.py').resolve()}:Discs"]).values()
        directories.append(spec.directory)
    assert directories[0] == directories[1] != directories[2]


@pytest.mark.parametrize("value", ["{}/w.pt", "[{}/w.pt]", "{{a: {}/w.pt}}", "resnet18@{}/w.pt", "{}"])
def test_run_hash_uses_content_of_argument_files(value):
    model, directories = write_tiny(WITH_FILE_ARGUMENT), []
    for directory, content in (("a", "1"), ("b", "1"), ("a", "2")):
        Path(directory).mkdir(exist_ok=True)
        Path(directory, "w.pt").write_text(content)
        Path(directory, "log.txt").write_text(directory)
        directories.append(
            plan_specs(f"model.prior={value.format(directory)}", models=[model])["Tiny_scenes"].directory
        )
    assert directories[0] == directories[1] != directories[2]
