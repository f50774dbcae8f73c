"""`densebench score video`, against the definitions and the official evaluator's output."""

import csv
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from datamodules import Davis2016
from tests.support.datasets.segmentation import save_image
from tests.support.datasets.video import (
    compute_reference_metrics,
    create_moving_mask,
    write_davis2016,
    write_davis2017,
    write_palette_mask,
    write_video,
    write_youtube_vos,
)
from tests.support.video_models import make_random_mask


def run_score_video(cli, *arguments):
    return json.loads(cli("score", "video", *(arguments or ("pred", "truth")), "--json").assert_success())


def test_published_masks_match_official_evaluator(cli, shared):
    reference = shared / "reference/davis2016"
    zipfile.ZipFile(reference / "feelvos_masks.zip").extractall("pred")
    zipfile.ZipFile(reference / "val_truth.zip").extractall("truth")
    metrics = run_score_video(cli, "pred", "truth", "--per-video")
    videos = metrics.pop("videos")
    official = {"jf": 81.6554, "j": 81.1091, "f": 82.2016, "j_recall": 90.5050, "f_recall": 86.6364}
    assert metrics == pytest.approx(official | {"j_decay": 13.6884, "f_decay": 14.1032}, abs=5e-5)
    rows = list(csv.DictReader((reference / "scores.csv").read_text().splitlines()))
    assert [row["sequence"] for row in rows] == list(videos)
    for row in rows:
        actual = videos[row.pop("sequence")]
        assert {key: f"{actual[key.removesuffix('_mean')] / 100:.6f}" for key in row} == row


def test_copying_first_mask_matches_known_baseline(cli, shared):
    for video in Davis2016(shared / "data").items("val"):
        Path("pred", video.id).mkdir(parents=True)
        for frame in video.frames:
            shutil.copyfile(video.annotated["00000"], f"pred/{video.id}/{frame}.png")
    assert run_score_video(cli, "pred", shared / "data", "--dataset", "davis2016")["jf"] == pytest.approx(
        25.5, abs=0.05
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_videos_match_reference(cli, seed):
    rng, videos = np.random.default_rng(seed), []
    for name, length in (("a", 7), ("b", 12), ("c", 30)):
        targets = [make_random_mask(rng, (50, 140), [0, 0, 2, 3, 255, 200 * (n > 2)]) for n in range(length)]
        predictions = [
            np.roll(t * (t != 255) * (t != rng.choice([0, 3])), rng.integers(5), 1) for t in targets
        ]
        write_video(f"truth/{name}", targets)
        write_video(f"pred/{name}", predictions)
        videos.append((targets, predictions))
    assert run_score_video(cli) == pytest.approx(compute_reference_metrics(videos), abs=1e-9)


def test_missed_object_scores_0_and_absent_object_scores_1(cli):
    write_video("truth/v", [create_moving_mask([1, 2], n) for n in range(4)])
    write_video("pred/v", [create_moving_mask([1], n) for n in range(4)])
    assert run_score_video(cli)["j"] == 50
    write_palette_mask("truth/v/00002.png", create_moving_mask([1], 2))
    assert run_score_video(cli)["j"] == 75


def test_late_object_is_evaluated_after_first_frame(cli):
    write_video("truth/v", [create_moving_mask([1, 5 * (n >= 2)], n) for n in range(5)])
    write_video("pred/v", [create_moving_mask([1, 5 * (n != 2)], n) for n in range(5)])
    assert run_score_video(cli)["jf"] == 100


def test_object_without_evaluated_frame_is_reported(cli):
    for directory in ("truth", "pred"):
        write_video(f"{directory}/v", [create_moving_mask([1, 5 * (n >= 2)], n) for n in range(4)])
    result = cli("score", "video", "pred", "truth")
    assert "over 1 objects in 1 videos" in result.assert_success()
    assert "excluded: 5 of v" in result.err


MASK_WRITERS = {
    "0/255": lambda path, mask: save_image(path, mask * 255),
    "0/1": save_image,
    "palette": write_palette_mask,
    "one bit": lambda path, mask: save_image(path, mask, bool),
    "16 bits": lambda path, mask: save_image(path, mask, np.uint16),
    "white": lambda path, mask: save_image(path, np.stack([mask * 255] * 3, -1)),
    "gray with alpha": lambda path, mask: save_image(path, np.stack([mask * 255, mask * 0 + 255], -1)),
    "VOC's red": lambda path, mask: save_image(path, np.stack([mask * 128, mask * 0, mask * 0], -1)),
}


@pytest.mark.parametrize("kind", MASK_WRITERS)
@pytest.mark.parametrize("side", ["truth", "pred"])
def test_mask_encoding_does_not_change_metrics(cli, side, kind):
    masks = [create_moving_mask([n > 0], n) for n in range(5)]
    for directory in ("truth", "pred"):
        write_video(f"{directory}/v", masks, MASK_WRITERS[kind] if directory == side else write_palette_mask)
    assert run_score_video(cli)["jf"] == 100


def test_system_files_nesting_and_unpadded_names_do_not_change_metrics(cli):
    targets, predictions = ([create_moving_mask([1], n * speed) for n in range(12)] for speed in (1, 2))
    for n in range(12):
        write_palette_mask(f"truth/DAVIS/Annotations/480p/[red]v/{n}.png", targets[n])
        save_image(f"truth/DAVIS/JPEGImages/480p/[red]v/{n}.jpg", targets[n])
        write_palette_mask(f"pred/results/[red]v/{n}.PNG", predictions[n])
    for system_file in (
        "results/[red]v/._3.png",
        "results/.DS_Store",
        "__MACOSX/v/3.png",
        "results/results.csv",
    ):
        Path("pred", system_file).parent.mkdir(parents=True, exist_ok=True)
        Path("pred", system_file).write_bytes(b"\0")
    expected = pytest.approx(compute_reference_metrics([(targets, predictions)]))
    assert run_score_video(cli) == expected
    assert "[red]v" in cli("score", "video", "pred", "truth").assert_success()
    Path("pred/results/[red]v").rename("single")
    assert run_score_video(cli, "single", "truth/DAVIS/Annotations/480p/[red]v") == expected


def blur_mask(mask):
    return gaussian_filter(255.0 * (mask > 0), 0.6).round()


INVALID_INPUTS = {
    "a missing prediction": (lambda: Path("pred/b/00002.png").unlink(), "prediction", "b/00002"),
    "a missing last frame": (lambda: Path("pred/b/00003.png").unlink(), "b/00003"),
    "missing ground truth": (lambda: Path("truth/b/00002.png").unlink(), "truth", "b/00002"),
    "a missing video": (lambda: shutil.rmtree("pred/b"), "no masks for b", "--dataset"),
    "an extra video": (lambda: shutil.copytree("pred/b", "pred/c"), "no ground truth for c"),
    "a duplicate video": (lambda: shutil.copytree("pred/b", "pred/old/b"), "twice"),
    "a duplicate frame": (
        lambda: save_image("pred/b/00001.bmp", create_moving_mask([1], 1)),
        "twice",
        "b/00001",
    ),
    "a wrong size": (
        lambda: write_palette_mask("pred/b/00001.png", np.ones((9, 7))),
        "b/00001",
        "7x9",
        "64x48",
    ),
    "an unknown id": (
        lambda: write_palette_mask("pred/b/00002.png", create_moving_mask([1, 3], 2)),
        "b/00002",
        "id 3",
        "1, 2",
    ),
    "a predicted ignore index": (
        lambda: write_palette_mask("pred/b/00002.png", create_moving_mask([1, 255], 2)),
        "b/00002",
        "id 255",
    ),
    "0/255 for two objects": (
        lambda: write_video("pred/b", [create_moving_mask([255], 0)] * 4),
        "b/00000",
        "0 and 255",
    ),
    "ids after 0/255": (
        lambda: write_palette_mask("truth/b/00000.png", create_moving_mask([255], 0)),
        "b/00001",
        "one object",
    ),
    "no object": (
        lambda: write_video("truth/b", [create_moving_mask([], 0)] * 4),
        "b: the ground truth has no object",
    ),
    "no frame to evaluate": (
        lambda: write_video("truth/b", [create_moving_mask([], 0)] * 2),
        "b: has no frame",
    ),
    "blurred ground truth": (
        lambda: save_image("truth/b/00000.png", blur_mask(create_moving_mask([1], 0))),
        "b/00000",
        "soft edges",
    ),
    "four interpolated pixels": (
        lambda: save_image("pred/b/00001.png", [[0, 3, 250, 255]]),
        "b/00001",
        "0, 3, 250, 255",
    ),
    "a JPEG": (
        lambda: save_image("pred/b/00001.png", create_moving_mask([1], 1), format="JPEG"),
        "b/00001",
        "JPEG",
    ),
    "a truncated file": (
        lambda: Path("pred/b/00001.png").write_bytes(b"\x89PNG\r\n"),
        "b/00001",
        "cannot be read",
    ),
    "an id past 255": (
        lambda: save_image("pred/b/00001.png", np.full((48, 64), 300), np.uint16),
        "b/00001",
        "300",
    ),
    "no directory": (lambda: shutil.rmtree("pred"), "pred: no such directory"),
}


@pytest.mark.parametrize("case", INVALID_INPUTS)
def test_invalid_input_is_reported_with_video_and_frame(cli, case):
    for directory in ("truth/a", "truth/b", "pred/a", "pred/b"):
        write_video(directory, [create_moving_mask([1, 2], n) for n in range(4)])
    corrupt_input, *messages = INVALID_INPUTS[case]
    corrupt_input()
    cli("score", "video", "pred", "truth").assert_refused(*messages)


def test_dataset_directory_is_evaluated_on_one_split(cli):
    root = write_davis2017(Path("DAVIS"))
    for video in ("camel", "judo"):
        shutil.copytree(root / "Annotations/480p" / video, f"pred/{video}")
    assert run_score_video(cli, "pred", root, "--dataset", "davis2017")["jf"] == 100
    cli("score", "video", "pred", root, "--dataset", "davis2017", "--split", "train").assert_refused("bear")
    cli("score", "video", "pred", root, "--dataset", "davis2017", "--split", "test-dev").assert_refused(
        "no public ground truth"
    )
    cli("score", "video", "pred", root, "--dataset", "camvid").assert_refused("not a dataset of videos")
    cli("score", "video", "pred", root, "--split", "val").assert_refused("--dataset")
    for video in ("camel", "cows"):
        write_video(f"single/{video}", [create_moving_mask([1], n) for n in range(4)])
    assert (
        run_score_video(cli, "single", write_davis2016(Path("anywhere")), "--dataset", "davis2016")["jf"]
        == 100
    )


def test_youtube_vos_reports_seen_and_unseen_and_includes_last_frame(cli):
    root = write_youtube_vos(Path("ytvos"), has_ground_truth=True)
    for n in range(26):  # the yak is missed in the last of its two evaluated frames
        write_palette_mask(
            f"pred/Annotations/0062f687f1/{n:05d}.png", create_moving_mask([1, 5 * (n < 25)], n // 5)
        )
    expected = {"jf": 75, "j_seen": 100, "f_seen": 100, "j_unseen": 50, "f_unseen": 50}
    for target in (
        [root / "valid"],
        [root / "valid/Annotations"],
        [root, "--dataset=youtube-vos", "--split=valid"],
    ):
        metrics = run_score_video(cli, "pred", *target)
        assert {key: metrics[f"unofficial_{key}"] for key in expected} == expected
    assert "unofficial J unseen 50.00" in cli("score", "video", "pred", root / "valid").assert_success()
    shutil.rmtree(root / "train")
    result = cli("score", "video", "pred", root / "valid")
    assert "unofficial" not in result.assert_success()
    assert "are not separated" in result.err
    cli("score", "video", "pred", write_youtube_vos(Path("withheld")) / "valid").assert_refused(
        "0062f687f1/00010"
    )


def test_command_starts_without_torch():
    write_video("masks/v", [create_moving_mask([1], n) for n in range(3)])
    program = "import sys; sys.modules['torch'] = None; from benchmarks.cli import main; "
    program += "sys.exit(main(['score', 'video', 'masks', 'masks']))"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "J&F 100.00" in process.stdout, process.stderr
