"""`bench`, `evaluate` and fine-tuning on custom datasets."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.config import datasets
from benchmarks.tracking.media import convert_to_media
from benchmarks.visualization.images import SampleImage
from datamodules import Augmentation, InputError, Scenes
from lightning_modules import Depth, Segmentation
from tests.support.datasets.custom import (
    open_custom_dataset,
    write_custom_dataset,
    write_custom_videos,
    write_dataset_config,
    write_depth_maps,
)
from tests.support.datasets.segmentation import create_stripes, save_image
from tests.support.helpers import (
    ROOT,
    TINY,
    build_overrides,
    get_only_run,
    list_runs,
    read_examples,
    read_result_json,
    read_state_dict,
    write_tiny,
)
from tests.support.planning import create_plan

ONE_STEP = build_overrides(steps=1, validations=0)


def plan_custom_dataset(suite="quick", dataset="own", models=None, **settings):
    datasets.open_custom_directory.cache_clear()
    overrides = [f"{key.replace('__', '.')}={value}" for key, value in settings.items()]
    reference = datasets.resolve_dataset_reference(dataset)
    return create_plan(suite, *overrides, models=models, datasets=[reference])


@pytest.mark.parametrize(
    ("write_dataset", "models"),
    [
        (write_custom_dataset, {"pidnet-s", "pidnet-m", "pidnet-l"}),
        (
            lambda: (write_custom_dataset(None), write_depth_maps((1, 2), "depth/{}.tif", dtype=np.float32)),
            {"look-deeper"},
        ),
        (
            lambda: (write_custom_dataset(), write_depth_maps((1, 2), "depth/{}.tif", dtype=np.float32)),
            {"pidnet-s", "pidnet-m", "pidnet-l", "tcd", "look-deeper"},
        ),
        (lambda: write_custom_videos(["p0", "p1", "p2", "p3", "p4"]), {"feelvos"}),
    ],
)
def test_every_suite_plans_the_compatible_models(write_dataset, models):
    write_dataset()
    for suite in ("smoke", "quick", "paper"):
        configs = [run.spec.config for run in plan_custom_dataset(suite).runs]
        assert sorted(config["model"] for config in configs) == sorted(models)
        assert all(max(config["crop"]) <= 64 for config in configs)  # no larger than the images


def test_shrink_only_does_not_upsample_small_images():
    augmentation = Augmentation(base_size=480, shrink_only=True)
    assert [augmentation.compute_scaled_size(size, 1) for size in ((100, 200), (600, 1200))] == [
        (100, 200),
        (240, 480),
    ]


def test_run_hash_uses_dataset_content_and_config_not_path():
    write_custom_dataset((0, 1, 2))
    tag = plan_custom_dataset(models=["pidnet-s"]).runs[0].directory.tag
    shutil.copytree("own", "data/own")
    assert plan_custom_dataset(dataset="data/own", models=["pidnet-s"]).runs[0].directory.tag == tag
    write_dataset_config("void: 2")
    assert plan_custom_dataset(models=["pidnet-s"]).runs[0].directory.tag != tag


def test_directory_with_built_in_name_gets_a_prefix(cli):
    write_custom_dataset(root="camvid")
    assert (
        "pidnet-s_own-camvid" in cli("bench", "paper", "--datasets", "./camvid", "--dry-run").assert_success()
    )
    write_custom_dataset(root="other/camvid")
    cli("bench", "--datasets", "./camvid,other/camvid").assert_refused("have the same name")


def test_suite_resolves_dataset_relative_to_its_file(cli):
    write_custom_dataset(root="project/own")
    Path("project/s.yaml").write_text("runs: [{model: pidnet-s, dataset: own, steps: 7}]")
    assert "pidnet-s_own train -> test 7" in " ".join(
        cli("bench", "project/s.yaml", "--dry-run").assert_success().split()
    )
    write_custom_dataset(root="second")
    cli("bench", "project/s.yaml", "--datasets", "second").assert_refused("no recipe for second")


def test_preflight_errors_abort_before_training(cli):
    write_custom_dataset()
    trained, evaluated = (open_custom_dataset().items(split) for split in ("train", "test"))
    shutil.copy(trained[0].image, evaluated[0].image)
    save_image(trained[1].label, create_stripes([0, 255], (10, 10)))
    trained[2].image.write_bytes(b"")
    command = cli("bench", "smoke", "--datasets", "own", "--models", write_tiny())
    command.assert_refused(
        f"{evaluated[0].image}, in test, is a duplicate of {trained[0].image}", "10x10", trained[2].image
    )
    assert not Path("runs").exists()


def test_run_can_be_evaluated_and_fine_tuned_without_leakage(cli):
    write_custom_dataset()
    command = cli(
        "bench",
        "smoke",
        "--datasets",
        "own",
        "--models",
        write_tiny(),
        *ONE_STEP,
        *build_overrides(model__width=4),
    )
    assert "2 classes: background (0), foreground (255)" in command.err, command.err
    first = get_only_run()
    result = read_result_json(first)
    assert (result["dataset"], result["split"], list(result["breakdown"]["iou"])) == (
        "own",
        "test",
        ["background", "foreground"],
    )
    assert result["command"][5:7] == ["--datasets", "own"]
    cli("evaluate", first).assert_success()
    assert json.loads((first / "scores/test/result.json").read_text())["metrics"] == result["metrics"]

    Path("tiny.py").unlink()
    write_custom_dataset((0, 1, 2), root="next")
    fine_tune = ("bench", "smoke", "--datasets", "next", *ONE_STEP, *build_overrides(init=first, lr=1e-12))
    assert "Newly initialized layers: head." in cli(*fine_tune).err
    (second,) = set(list_runs()) - {first}
    before, after = read_state_dict(first), read_state_dict(second)
    assert torch.allclose(before["body.0.weight"], after["body.0.weight"], atol=1e-8)
    assert after["head.weight"].shape[:2] == (3, 4)
    assert (
        "Tiny_next"
        not in cli(*fine_tune, *build_overrides(init=first / "last.ckpt"), "--dry-run").assert_success()
    )  # a checkpoint file runs no code
    cli(*fine_tune, *build_overrides(model__width=5)).assert_refused("of another shape")

    trained = open_custom_dataset().items("train")[0]
    shutil.copy(trained.image, f"next/images/{open_custom_dataset().items('test')[0].id}.jpg")
    cli(*fine_tune).assert_refused("a duplicate of an image that the weights were trained on")
    Path("own/test.txt").write_text(trained.id)
    cli("evaluate", first).assert_refused(trained.image, "were trained on")


def test_init_checkpoint_provides_model_arguments():
    write_custom_dataset()
    torch.save({"conv1.0.weight": torch.zeros(1)}, "authors.pt")
    saved = {
        "data": {"classes": ["a", "b", "c"]},
        "arguments": {"backbone": "resnet18", "lateral": "add", "class_weights": [1, 2, 3]},
    }
    torch.save({"densebench": saved, "state_dict": {}}, "ours.ckpt")

    def get_model_arguments(**settings):
        config = plan_custom_dataset(models=["pidnet-s"], **settings).runs[0].spec.config
        return [config[f"model.{key}"] for key in ("backbone", "lateral", "class_weights")]

    assert get_model_arguments() == ["convnext_atto.d2_in1k", "pag", None]
    assert get_model_arguments(init="authors.pt") == [None, "pag", None]
    assert get_model_arguments(init="ours.ckpt") == ["resnet18", "add", None]
    assert get_model_arguments(init="ours.ckpt", model__lateral="none") == ["resnet18", "none", None]


def write_discs(*edit):
    source = next(example for example in read_examples("docs/custom-data.md") if "DenseDataset" in example)
    Path("discs.py").write_text(source.replace(*edit) if edit else source)


def test_documented_dataset_class_and_datamodule_run(cli):
    write_discs()
    cli(
        "bench",
        "smoke",
        "--datasets",
        "discs.py:DiscsModule",
        "--models",
        write_tiny(),
        *ONE_STEP,
        *build_overrides(data__side=48),
    ).assert_success()
    result = read_result_json(get_only_run())
    assert (result["dataset"], result["config"]["data.side"], result["split"]) == ("DiscsModule", 48, "test")
    assert "Discs has no errors" in cli("data", "check", "discs.py:Discs").assert_success()

    source = Path("discs.py").read_text().partition("class DiscsModule")[0]
    Path("light.py").write_text(source.replace("BenchmarkDataModule, ", ""))  # avoids importing torch
    dataset = datasets.open_dataset(datasets.resolve_dataset_reference("light.py:Discs"), Path("data"), {})
    program = "import pickle, sys; d, item = pickle.load(sys.stdin.buffer)\n"
    program += "print(d.read(item, ['label'])['label'].dtype)"
    payload = pickle.dumps((dataset, dataset.items("test")[0]))  # as for a spawned loader worker
    assert subprocess.check_output([sys.executable, "-c", program], input=payload, cwd=ROOT) == b"uint8\n"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (('"label": disc', '"label": 5 * disc'), "label of train-0 holds 5"),
        (('"label": disc', '"mask": disc'), "not among what read"),
        ((".astype(np.uint8)", ""), "Return (H, W, 3) uint8"),
        (("rng.normal", "rng.nromal"), "discs.py, line"),
        (("class DiscsModule(BenchmarkDataModule)", "class DiscsModule(dict)"), "must be a DenseDataset"),
    ],
)
def test_dataset_class_contract_violation_is_explained(cli, edit, message):
    write_discs(*edit)
    cli("bench", "smoke", "--datasets", "discs.py:DiscsModule", "--models", write_tiny(TINY)).assert_refused(
        message
    )


def test_ablations_suite_rejects_a_custom_dataset():
    write_custom_dataset()
    with pytest.raises(InputError, match="no recipe for own"):
        plan_custom_dataset("ablations")


def test_images_of_different_sizes_are_logged_at_one_size():
    samples = [
        SampleImage(
            "a", task(Scenes.info), np.zeros((*size, 3), np.uint8), {"truth": np.ones(size, dtype)}, {}
        )
        for size in ((30, 40), (80, 20))
        for task, dtype in ((Segmentation, np.uint8), (Depth, np.float32))
    ]
    media = convert_to_media(samples)
    assert [len({image.image.size for image in images}) for images in media.values()] == [1, 1]
