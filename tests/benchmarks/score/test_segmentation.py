import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.datasets import segmentation
from tests.support.datasets.segmentation import create_stripes, save_image


@pytest.fixture
def score_masks(cli):
    def run_command(targets, predictions, *options):
        for directory, rows in (("truth", targets), ("pred", predictions)):
            for name, row in zip("abc", rows, strict=False):
                save_image(f"{directory}/{name}.png", [row])
        return cli("score", "segmentation", "pred", "truth", "--json", *options)

    return run_command


@pytest.mark.parametrize(
    ("targets", "predictions", "options", "miou"),
    [
        ([[0, 1]], [[0, 1]], "--classes 3", 100),
        ([[0, 255]], [[0, 0]], "--classes 2", 25),
        ([[0, 255]], [[0, 1]], "--classes 2", 100),
        ([[0, 1]], [[0, 255]], "--classes 2", 100),
        ([[0, 255, 128]], [[0, 255, 0]], "--classes 2 --ignore 128", 100),
        ([[0, 255], [1, 1]], [[0, 0], [1, 1]], "--classes 2", 100),
        ([[0, 1, 2]], [[1, 1, 2]], "--classes 3 --ignore 0", 100),
        ([[0, 1, 2]], [[1, 1, 2]], "--classes 2 --ignore 0", 100),
        ([[0, 1, 2]], [[1, 0, 2]], "--classes 3 --ignore 0", 50),
        ([[0, 1, 11]], [[0, 255, 3]], "--classes 11 --ignore 11", 50),
        ([[1], [1] * 9], [[1], [1] + [255] * 8], "--classes 3", 20),
    ],
)
def test_miou_matches_hand_computed_values(score_masks, targets, predictions, options, miou):
    metrics = json.loads(score_masks(targets, predictions, *options.split()).assert_success())
    assert metrics.keys() == {"miou", "pixel_acc", "mean_acc"}
    assert metrics["miou"] == miou


@pytest.mark.parametrize(
    ("targets", "predictions", "options", "expected"),
    [
        ([[0, 3, 250, 255]], [[0] * 4], "--classes 2", ["truth/a.png", "3, 250"]),
        ([[0], [1]], [[0], [7]], "--classes 3", ["pred/b.png", "7"]),
        ([[0, 1]], [[0]], "--classes 3", ["pred/a.png is 1x1", "truth/a.png is 2x1"]),
        ([[0, 255]], [[0, 0]], "--classes 2 --ignore 255", ["foreground"]),
        ([[255]], [[0]], "--classes 3", ["every pixel has the ignore index"]),
        ([[0]], [[0], [0]], "--classes 3", ["No ground truth", "pred/b.png"]),
        ([[0]], [], "--classes 3", ["pred: no such directory"]),
        ([[0]], [[0]], "--classes 256", ["1 to 255"]),
        ([[0]], [[0]], "--dataset camvid --set data.label=main", ["Did you mean 'data.labels'"]),
        ([[0]], [[0]], "", ["--classes"]),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(score_masks, targets, predictions, options, expected):
    score_masks(targets, predictions, *options.split()).assert_refused(*expected)


def test_files_are_paired_by_relative_path(cli):
    for name, value in (("a", 0), ("x/b", 1), ("x/c", 2)):
        save_image(f"truth/{name}.png", [[value]])
    save_image("pred/a.BMP", [[0]])
    save_image("pred/x/c.png", [[2]])
    Path("pred/._a.png").write_bytes(b"metadata")
    cli("score", "segmentation", "pred", "truth", "--classes", 3).assert_refused(
        "No prediction", "truth/x/b.png"
    )
    save_image("pred/x/b.png", [[1]], np.uint16)
    assert "mIoU 100.00" in cli("score", "segmentation", "pred", "truth", "--classes", 3).assert_success()
    save_image("pred/x/b.png", [[257]], np.uint16)
    cli("score", "segmentation", "pred", "truth", "--classes", 3).assert_refused("pred/x/b.png", 257)


@pytest.mark.parametrize("encoding", ["label ids", "train ids"])
def test_miou_equals_official_cityscapes_evaluator(cli, encoding, record_property):
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official
    from cityscapesscripts.helpers.labels import labels

    rng, targets, predictions = np.random.default_rng(0), [], []
    train_id = np.array([entry.trainId for entry in labels[:34]])
    for n in range(
        4
    ):  # no train (31) anywhere; motorcycle (32) only predicted; ignored ids are predicted too
        target = rng.choice([*range(31), 33], (8, 12)).repeat(5, 0).repeat(5, 1)
        prediction = np.where(
            rng.random(target.shape) < 0.7, target, rng.choice([*range(31), 32], target.shape)
        )
        name = f"lindau_{n:06d}_000019"
        targets.append(str(save_image(f"gtFine/val/lindau/{name}_gtFine_labelIds.png", target)))
        save_image(f"gtFine/val/lindau/{name}_gtFine_instanceIds.png", target, np.uint16)
        predictions.append(str(save_image(f"official/{name}_leftImg8bit.png", prediction)))
        save_image(
            f"pred/{name}_leftImg8bit.png", prediction if encoding == "label ids" else train_id[prediction]
        )
    official.args.evalInstLevelScore, official.args.quiet, official.args.JSONOutput = False, True, False
    expected = 100 * official.evaluateImgLists(predictions, targets, official.args)["averageScoreClasses"]
    actual = json.loads(
        cli(
            "score", "segmentation", "pred", "gtFine/val", "--dataset", "cityscapes", "--json"
        ).assert_success()
    )
    record_property("difference", float(abs(actual["miou"] - expected)))
    assert actual["miou"] == pytest.approx(expected, abs=1e-9)


def test_single_unknown_id_does_not_change_the_detected_encoding(score_masks):
    score_masks([[7], [8], [11]], [[0], [1], [20]], "--dataset", "cityscapes").assert_refused(
        "pred/c.png", 20
    )


def test_dataset_label_protocol_decodes_ground_truth(cli):
    save_image("truth/0006R0_f00930_L.png", create_stripes([segmentation.ROAD, segmentation.LANE]))
    save_image("pred/0006R0_f00930.png", create_stripes([3, 0]))
    command = ("score", "segmentation", "pred", "truth", "--dataset", "camvid", "--json")
    assert json.loads(cli(*command).assert_success())["miou"] == 25
    assert json.loads(cli(*command, "--set", "data.labels=main").assert_success())["miou"] == 100


@pytest.mark.parametrize("command", ["--help", "data list", "score segmentation m m --dataset scenes"])
def test_command_does_not_import_torch(command):
    save_image("m/a.png", [[0]])
    program = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))\n"
    program += "from benchmarks.cli import main; sys.exit(main())"
    process = subprocess.run(
        [sys.executable, "-c", program, *command.split()], capture_output=True, text=True
    )
    assert (process.returncode, process.stdout.split()[-1]) == (0, "False")
