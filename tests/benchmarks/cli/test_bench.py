import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.cli.bench import choose_default_suite
from tests.support.datasets import segmentation
from tests.support.fault_injection import read_history_rows
from tests.support.helpers import (
    TINY,
    build_overrides,
    get_only_run,
    has_equal_weights,
    list_runs,
    read_result_json,
    read_state_dict,
    write_tiny,
)
from tests.support.planning import (
    DATA,
    write_official_data,
)


def read_mtimes(directory):
    return {
        path: path.stat().st_mtime_ns
        for path in directory.rglob("*")
        if path.is_file() and path.name not in ("log.txt", ".lock")
    }


@pytest.mark.parametrize(
    "write_dataset",
    [
        segmentation.write_cityscapes,
        segmentation.write_camvid_color,
        segmentation.write_camvid_segnet,
        segmentation.write_pascal_context,
    ],
)
def test_bench_writes_documented_files_for_every_layout(cli, write_dataset):
    write_dataset(DATA)
    table = cli("bench", "smoke", "--models", "pidnet-s").assert_success()
    directory = get_only_run()
    result = read_result_json(directory)
    assert result.keys() >= {"format", "name", "model", "variant", "dataset", "split", "seed", "suite"}
    assert result.keys() >= {"metrics", "intervals", "departures", "config", "environment", "cost"}
    assert (result["format"], result["model"], result["suite"]) == (1, "pidnet-s", "smoke")
    assert f"{result['metrics']['miou']:.2f}" in table
    assert any(deviation.startswith("steps 4") for deviation in result["departures"])
    assert result["cost"]["processor_seconds"] > 0
    assert result["cost"]["resumed_at"] == []

    stats = np.load(directory / "stats.npz")
    intersection, target, predicted = (stats[key].sum(0) for key in ("intersection", "truth", "prediction"))
    union = target + predicted - intersection
    assert result["metrics"]["miou"] == pytest.approx(
        100 * np.mean(intersection[union > 0] / union[union > 0])
    )
    assert len(stats["ids"]) == len(stats["truth"]) == 2
    assert [row["step"] for row in read_history_rows(directory) if row["val/miou"]] == ["2", "4"]
    assert [Image.open(path).width for path in (directory / "pictures").iterdir()] == [1440, 1440]


def test_small_network_learns_scenes(cli):
    cli(
        "bench", "quick", "--models", write_tiny(), *build_overrides(model__width=32, lr=0.03, steps=60)
    ).assert_success()
    assert read_result_json(get_only_run())["metrics"]["miou"] > 50  # a constant guess has under 10


def test_finished_run_is_skipped_and_new_evaluation_reuses_weights(cli):
    command = ("bench", "smoke", "--models", write_tiny())
    table = cli(*command).assert_success()
    before, with_report = read_mtimes(get_only_run()), read_mtimes(Path("runs"))
    assert cli(*command).assert_success() == table
    assert read_mtimes(Path("runs")) == with_report
    cli(*command, "--set", "score=[test,val]").assert_success()
    assert before.items() <= read_mtimes(get_only_run()).items()
    assert (
        read_result_json(get_only_run() / "scores/val")["cost"]["seconds"]
        == read_result_json(get_only_run())["cost"]["seconds"]
    )


def test_changed_ground_truth_is_evaluated_again_without_overwriting(cli):
    command = ("bench", "smoke", "--models", write_tiny(), "--data", segmentation.write_camvid_segnet(DATA))
    cli(*command).assert_success()
    first = read_result_json(get_only_run())
    segmentation.save_image(
        "data/camvid/testannot/Seq05VD_f00000.png", segmentation.create_stripes(range(11))
    )
    assert "to score" in cli(*command).err
    assert read_result_json(get_only_run()) == first
    assert read_result_json(get_only_run() / "scores/test")["metrics"] != first["metrics"]


def test_changed_code_is_new_run_unless_reuse_is_passed(cli):
    cli("bench", "smoke", "--models", write_tiny()).assert_success()
    command = ("bench", "smoke", "--models", write_tiny(TINY + "UNUSED = 1\n"))
    assert "code has changed" in cli(*command, "--reuse").assert_success()
    assert len(json.loads((get_only_run() / "run.json").read_text())["reused_by"]) == 1
    assert (get_only_run() / "tiny.py").read_text() == TINY
    cli(*command).assert_success()
    assert len(list_runs()) == 2


def test_imported_module_is_hashed_and_copied_into_run(cli):
    model = write_tiny("from sizes import WIDTH\n" + TINY.replace("= 8", "= WIDTH"))
    for width in (4, 16):
        Path("sizes.py").write_text(f"WIDTH = {width}")
        cli("bench", "smoke", "--models", model).assert_success()
    Path("sizes.py").unlink()
    runs = list_runs()
    assert sorted(read_state_dict(run)["head.weight"].shape[1] for run in runs) == [4, 16]
    cli("evaluate", runs[0]).assert_success()


def test_seeds_are_aggregated_in_one_row(cli):
    outcome = cli("bench", "smoke", "--models", write_tiny(), "--seeds", "0,1")
    values = [read_result_json(run)["metrics"]["miou"] for run in list_runs()]
    assert values[0] != values[1]
    assert f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}" in outcome.assert_success()
    assert "Training" not in outcome.err  # piped output has the table once


def test_terminal_shows_interim_table_after_each_run(cli, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    outcome = cli("bench", "smoke", "--models", write_tiny(), "--seeds", "0,1")
    outcome.assert_success()
    assert outcome.err.index("Training") < outcome.err.index("[2/2]")


def test_gap_is_shown_only_without_deviations(cli):
    row = f"{{name: '[red]a/../b', model: '{write_tiny()}', dataset: scenes, steps: 2, crop: [32, 32], "
    Path("mine.yaml").write_text(f"runs: [{row} score: [{{split: val, published: {{miou: 90}}}}]}}]")
    table = cli("bench", "mine.yaml").assert_success()
    assert "[red]a/../b" in table
    assert f"{read_result_json(get_only_run())['metrics']['miou'] - 90:+.1f}" in table
    table = cli("bench", "mine.yaml", "--set", "steps=1").assert_success()
    assert "Gap" not in table
    assert "steps 1 (paper: 2)" in table


def test_init_from_other_row_reinitializes_class_layers(cli):
    segmentation.write_camvid_segnet(DATA)
    row = f"  - {{model: '{write_tiny()}', steps: 2, crop: [32, 32], "
    Path("mine.yaml").write_text(
        f"runs:\n{row} dataset: camvid, init: Tiny_scenes, lr: 1e-30}}\n{row} dataset: scenes}}"
    )
    outcome = cli("bench", "mine.yaml")
    outcome.assert_success()
    assert "Newly initialized layers: head" in outcome.err
    child, parent = (read_state_dict(run) for run in list_runs())
    assert torch.equal(child["body.0.weight"], parent["body.0.weight"])
    assert (len(child["head.bias"]), len(parent["head.bias"])) == (11, 6)


@pytest.mark.parametrize(
    ("corrupt_file", "settings"),
    [
        ("train/0016E5_08190.png", {"workers": 0, "batch_size": 1}),
        ("train/0016E5_08190.png", {"workers": 2, "batch_size": 1}),
        ("val/0016E5_08159.png", {"batch_size": 4, "micro_batch": 2}),
        ("test/Seq05VD_f00000.png", {}),
    ],
)
def test_truncated_image_fails_run_and_it_resumes_after_repair(cli, corrupt_file, settings):
    for split, name in (("val", "0016E5_08001"), ("test", "Seq05VD_f09999"), ("train", "0016E5_09999")):
        segmentation.write_random_image(DATA / f"camvid/{split}/{name}.png")
        segmentation.save_image(DATA / f"camvid/{split}annot/{name}.png", segmentation.create_stripes([1]))
    segmentation.write_camvid_segnet(DATA)
    command = (
        "bench",
        "smoke",
        "--models",
        write_tiny(),
        *build_overrides(steps=8, validation_images=3, **settings),
    )
    cli(*command, "--out", "uninterrupted").assert_success()
    path = DATA / "camvid" / corrupt_file
    content = path.read_bytes()
    path.write_bytes(content[:500])
    cli(*command).assert_refused(corrupt_file, "truncated")
    stopped_at = torch.load(get_only_run() / "last.ckpt")["global_step"]
    path.write_bytes(content)
    cli(*command, "--set", "workers=0").assert_success()

    actual, expected = get_only_run(), get_only_run("uninterrupted")
    assert has_equal_weights(read_state_dict(actual), read_state_dict(expected))
    assert read_result_json(actual)["metrics"] == read_result_json(expected)["metrics"]
    assert read_result_json(actual)["cost"]["resumed_at"] == ([stopped_at] if stopped_at < 8 else [])
    assert [(row["step"], row["train/loss"], row["train/lr"]) for row in read_history_rows(actual)] == [
        (row["step"], row["train/loss"], row["train/lr"]) for row in read_history_rows(expected)
    ]
    assert not (actual / "error.txt").exists()


def test_corrupt_or_newer_result_is_reported_and_kept(cli):
    command = ("bench", "smoke", "--models", write_tiny())
    cli(*command).assert_success()
    for content, cause in (('{"format": 1, "na', "corrupt"), ('{"format": 2}', "format 2")):
        (get_only_run() / "result.json").write_text(content)
        cli(*command).assert_refused("result.json", cause)
        assert (get_only_run() / "result.json").read_text() == content
    outcome = cli(*command, "--seeds", "0,1")
    outcome.assert_refused("Skipped Tiny_scenes, seed 0", "format 2")
    assert f"{read_result_json(list_runs()[1])['metrics']['miou']:.2f}" in outcome.out


def test_uncreatable_output_directory_is_reported(cli):
    shutil.copy(__file__, "taken")
    cli("bench", "smoke", "--out", "taken").assert_refused("taken")


def test_dry_run_prints_plan_and_writes_nothing(cli):
    output = cli("bench", "--dry-run").assert_success()
    assert all(
        fragments in output for fragments in ("Suite quick", "pidnet-l_scenes", "densebench data list")
    )
    assert not Path("runs").exists()


def test_default_suite_is_paper_only_with_gpu_and_official_data(monkeypatch):
    write_official_data(monkeypatch)
    assert [choose_default_suite(has_gpus, DATA, ["camvid"]) for has_gpus in (True, False)] == [
        "paper",
        "quick",
    ]
    segmentation.write_pascal_context(DATA)
    assert [choose_default_suite(True, DATA, actual) for actual in ([], ["pascal-context"])] == [
        "quick",
        "quick",
    ]


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        ("smok", ["Did you mean 'smoke'"]),
        ("mine.yaml", ["mine.yaml: no such suite"]),
        ("--models pidnet-x", ["Did you mean 'pidnet-"]),
        ("--models gone.py:Net", ["gone.py: no such Python file"]),
        ("--datasets SCENES", ["Did you mean 'scenes'"]),
        ("--datasets sceness", ["Did you mean 'scenes'"]),
        ("--datasets camvid", ["camvid is not in data", "NAME_L.png"]),
        ("--data nowhere", ["nowhere: no such directory"]),
        ("--seeds -1", ["expected integers"]),
        ("--set step=3", ["Did you mean 'steps'"]),
        ("--set model.backbon=resnet18", ["Did you mean 'model.backbone'"]),
        ("--set model.backbone=resnet19", ["timm has no backbone 'resnet19'. Did you mean 'resnet1"]),
        ("--set model.pyramid=ppm", ["model.pyramid", "'pappm' or 'dappm'"]),
        ("--set model.fusion=both", ["model.fusion", "'both'"]),
        ("--set model.high_width=30", ["multiple of 4"]),
        ("--set model.aux_weight=-1", ["aux_weight", "0 or more"]),
        ("--set model.stages=3", ["model.stages", "1 or 2"]),
        ("--set model.width=0", ["model.width", "positive"]),
        ("--set pad_colour=[0,0,256]", ["pad_colour"]),
        ("--set steps", ["KEY=VALUE"]),
        ("--set steps=0", ["steps", "greater than 0"]),
        ("--set steps=many", ["steps", "'many'"]),
        ("--set steps=true", ["steps", "True"]),
        ("--set crop=[1", ["crop=[1"]),
        ("--set lr=.nan", ["lr must be above 0"]),
        ("--set scale=[2,1]", ["scale"]),
        ("--set batch_size=1", ["batch norm", "at least 2"]),
        ("--set batch_size=6 --set micro_batch=4", ["does not divide"]),
        ("--set score=train", ["train_0000", "cannot be evaluated"]),
        ("--set score=dev", ["no split 'dev'"]),
        ("--set init=gone.pt", ["gone.pt", "no such file"]),
    ],
)
def test_invalid_arguments_are_rejected_before_writing(cli, arguments, fragments):
    cli("bench", *arguments.split()).assert_refused(*fragments)
    assert not Path("runs").exists()
