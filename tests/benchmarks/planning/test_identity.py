"""Whatever changes a result makes a new run or evaluation, and nothing else does."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.datasets import custom, segmentation
from tests.support.helpers import (
    TINY,
    build_overrides,
    get_only_run,
    read_result_json,
    write_tiny,
)
from tests.support.planning import (
    DATA,
    WITH_FILE_ARGUMENT,
    create_plan,
)


def plan_directory(*overrides, **request):
    (run,) = create_plan("smoke", *overrides, **{"models": ["pidnet-s"]} | request).runs
    return run.spec.directory


def test_run_hash_changes_only_with_inputs_that_determine_weights():
    segmentation.write_camvid_segnet(DATA)
    first = plan_directory()
    for override in (
        "workers=1",
        "checkpoint_every=2",
        "score=val",
        "scoring_size=9",
        "lr=1e-3",
        "model.ohem=true",
    ):
        assert plan_directory(override) == first
    shutil.copytree(DATA, "moved", copy_function=shutil.copy)
    os.utime("moved/camvid/trainannot/0001TP_008520.png", (0, 0))
    assert plan_directory(data_directory=Path("moved")) == first
    others = [
        plan_directory(override)
        for override in ("steps=5", "lr=0.002", "model.ohem=false", "train=train+val")
    ]
    others.append(plan_directory(seeds=[1]))
    segmentation.save_image(
        "data/camvid/trainannot/0001TP_008520.png", segmentation.create_stripes(range(11))
    )
    assert len({first, *others, plan_directory()}) == 7


@pytest.mark.parametrize("setting", ["init={}", "model.backbone=resnet18@{}"])
def test_run_hash_uses_weights_content_not_path(setting):
    for name, content in (("a.pt", "one"), ("c.pt", "two")):
        torch.save({content: torch.zeros(1)}, name)
    Path("b.pt").write_bytes(Path("a.pt").read_bytes())
    a, b, c = (plan_directory(setting.format(name)) for name in ("a.pt", "b.pt", "c.pt"))
    assert a == b != c


def test_run_hash_uses_model_code_not_comments():
    first = plan_directory(models=[write_tiny()])
    Path("other").mkdir()
    assert plan_directory(models=[write_tiny(f'"""Mine."""\n# a note\n{TINY}', "other/tiny.py")]) == first
    Path("third").mkdir()
    assert plan_directory(models=[write_tiny(TINY.replace("0.1", "0.2"), "third/tiny.py")]) != first


def test_released_run_hash_is_stable():
    """If this fails, users' finished runs would train again. Was a default of `Recipe` changed?"""
    assert plan_directory().name.startswith("pidnet-s_scenes_seed0_d0c5c9927d-")
    (evaluation,) = create_plan(models=["pidnet-s"]).runs[0].spec.evaluations
    assert list(evaluation.config) == ["dataset", "protocol", "split", "images", "size", "fingerprint"]


def test_seeds_on_edited_data_are_separate_rows_and_evaluate_reports_the_edits(cli):
    custom.write_custom_dataset(mask="masks/{}.bmp")
    Path("prior.txt").write_text("1")
    command = ("bench", "smoke", "--models", write_tiny(WITH_FILE_ARGUMENT), "--datasets", "own")
    cli(*command, *build_overrides(model__prior="prior.txt")).assert_success()
    run = get_only_run()
    assert "changed" not in cli("evaluate", run).assert_success()
    for path in Path("own/masks").iterdir():
        Image.fromarray(np.array(Image.open(path))[:, ::-1]).save(path)
    cli(*command, *build_overrides(model__prior="prior.txt"), "--seeds", "1").assert_success()
    rows = csv.DictReader(Path("runs/report.csv").read_text("utf-8-sig").splitlines())
    assert [row["seeds"] for row in rows] == ["1", "1"]

    Path("prior.txt").write_text("2")
    write_tiny(WITH_FILE_ARGUMENT + "EDITED = True\n")
    output = cli("evaluate", run).assert_success()
    for subject in ("tiny.py", "own train,", "The data of test", "the file of model.prior"):
        assert f"{subject} has changed" in output
    assert "code" in read_result_json(run / "scores/test-2")["scoring"]


def test_run_resumes_after_several_unreadable_files_are_repaired(cli):
    custom.write_custom_dataset(image="train/images/{}.png", mask="train/masks/{}.png")
    custom.write_custom_dataset(image="test/images/{}.png", mask="test/masks/{}.png", names="ab")
    command = (
        "bench",
        "smoke",
        "--models",
        write_tiny(),
        "--datasets",
        "own",
        *build_overrides(batch_size=1, steps=12),
    )
    paths = sorted(Path("own/train/images").iterdir())
    order = np.random.default_rng([0, 1, 0]).permutation(len(paths))
    contents = {paths[index]: paths[index].read_bytes() for index in order[-2:]}
    for path, content in contents.items():
        path.write_bytes(content[:100])
    cli(*command).assert_refused("truncated", *(path.stem for path in contents))
    for path, content in contents.items():
        path.write_bytes(content)
    shutil.copytree("own", "repaired")

    custom.write_unique_image("other.png").replace(paths[order[0]])  # which the run has trained on
    assert " new " in cli(*command, "--dry-run").assert_success()
    shutil.copytree("repaired", "own", dirs_exist_ok=True)
    cli(*command).assert_success()
    assert read_result_json(get_only_run())["cost"]["resumed_at"] == [10]
    assert " done " in cli(*command, "--dry-run").assert_success()
    custom.write_unique_image("other.png").replace(paths[order[-1]])
    assert " new " in cli(*command, "--dry-run").assert_success()
