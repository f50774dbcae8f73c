"""An error in a dataset that the user did not name skips that dataset's rows, and no others."""

import shutil

import numpy as np
import pytest

from benchmarks.cli.bench import choose_default_suite
from datamodules import InputError
from tests.support.datasets import rgbd, segmentation, video
from tests.support.helpers import build_overrides, get_only_run, read_result_json, write_tiny
from tests.support.planning import DATA, create_plan


def corrupt_file(directory, pattern):
    path = sorted(directory.glob(pattern))[0]
    path.write_bytes(b"corrupt")
    return path.name


def write_empty_directory():
    (DATA / "pascal-context/unrelated").mkdir(parents=True)
    return "pascal-context", "was not found"


def write_corrupt_training_header():
    return "cityscapes", corrupt_file(
        segmentation.write_cityscapes(DATA), "cityscapes/gtFine/train/*/*labelIds.png"
    )


def write_corrupt_evaluation_image():
    return "cityscapes", corrupt_file(
        segmentation.write_cityscapes(DATA), "cityscapes/leftImg8bit/val/*/*.png"
    )


def write_overlapping_splits():
    lists = segmentation.write_pascal_context(DATA) / "pascal-context/VOCdevkit/VOC2010/ImageSets/Main"
    shutil.copy(lists / "train.txt", lists / "val.txt")
    return "pascal-context", "would be both"


def write_ambiguous_layout():
    rgbd.write_nyu_dformer(DATA)
    (root,) = (path.parent for path in DATA.rglob("RGB"))
    shutil.move(root, "export")
    for name in ("first", "second"):
        shutil.copytree("export", DATA / "nyuv2" / name)
    return "nyuv2", "Several"


@pytest.mark.parametrize(
    "write_invalid_dataset",
    [
        write_empty_directory,
        write_corrupt_training_header,
        write_corrupt_evaluation_image,
        write_overlapping_splits,
        write_ambiguous_layout,
    ],
)
def test_invalid_dataset_is_skipped_unless_named(cli, write_invalid_dataset):
    segmentation.write_camvid_segnet(DATA)
    name, cause = write_invalid_dataset()
    plan = create_plan(seeds=[0, 1])
    assert [run.spec.name for run in plan.runs] == [f"pidnet-{size}_camvid" for size in "sml"] * 2
    assert plan.skipped
    assert all(name in row and cause in reason for row, reason in plan.skipped.items())
    assert cause in cli("bench", "smoke", "--dry-run").assert_success()
    assert choose_default_suite(True, DATA, [name, "camvid"]) == "quick"
    cli("bench", "smoke", "--datasets", f"camvid,{name}", "--dry-run").assert_refused(cause)
    cli("bench", "smoke", "--row", f"pidnet-s_{name}", "--dry-run").assert_refused(cause)


def test_depth_in_the_wrong_unit_skips_only_the_rows_that_read_depth():
    rgbd.write_nyu_esanet(DATA)
    for path in DATA.glob("**/depth*/*.png"):
        segmentation.save_image(path, np.full(rgbd.SIZE, 200))
    plan = create_plan()
    assert [run.spec.name for run in plan.runs] == [f"pidnet-{size}_nyuv2" for size in "sml"]
    assert sorted(plan.skipped) == ["look-deeper_nyuv2", "tcd_nyuv2"]


def test_other_rows_train_and_the_command_succeeds(cli):
    segmentation.write_camvid_segnet(DATA)
    _, cause = write_corrupt_training_header()
    outcome = cli("bench", "smoke", "--models", write_tiny(), *build_overrides(steps=1))
    outcome.assert_success()
    assert "Skipped Tiny_cityscapes" in outcome.err
    assert cause in outcome.err
    assert read_result_json(get_only_run())["dataset"] == "camvid"


@pytest.mark.parametrize(
    ("override", "message"),
    [("score=train", "cannot be evaluated"), ("score=dev", "no split 'dev'"), ("batch_size=1", "at least 2")],
)
def test_settings_error_still_aborts(override, message):
    segmentation.write_camvid_segnet(DATA)
    write_empty_directory()
    with pytest.raises(InputError, match=message):
        create_plan("smoke", override)


def test_invalid_mix_skips_its_row_and_invalid_evaluation_dataset_only_its_evaluation():
    video.write_davis2017(DATA / "davis2017")
    video.write_davis2016(DATA / "davis2016")
    video.write_youtube_vos(DATA / "youtube-vos")
    request = {"models": ["feelvos"], "datasets": ["davis2017"]}
    for path in (DATA / "davis2016").rglob("*.png"):
        path.write_bytes(b"corrupt")
    plan = create_plan("paper", **request)
    assert [evaluation.split_label for evaluation in plan.runs[0].spec.evaluations] == ["val", "test-dev"]
    assert list(plan.skipped) == ["feelvos_davis2017 on davis2016 val"]

    file_name = corrupt_file(DATA, "youtube-vos/train/JPEGImages/*/*.jpg")
    plan = create_plan("paper", **request)
    assert [run.spec.name for run in plan.runs] == ["feelvos_davis2017_alone"]
    assert file_name in plan.skipped["feelvos_davis2017"]
    with pytest.raises(InputError, match=file_name):
        create_plan("paper", "mix=youtube-vos", **request)
