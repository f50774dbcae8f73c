"""Training and evaluating video models from the command line."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datamodules import ScenesVideo
from tests.support.datasets.video import (
    compute_reference_metrics,
    create_moving_mask,
    write_davis2016,
    write_davis2017,
    write_youtube_vos,
)
from tests.support.helpers import (
    build_overrides,
    get_only_run,
    has_equal_weights,
    read_result_json,
    read_state_dict,
    write_tiny,
)
from tests.support.video_models import COPY_MASK_MODEL, DOCUMENTED_MODEL

DATA_DIRECTORY = Path("data")


def test_documented_model_trains_and_writes_metrics_and_clips(cli):
    assert len(DOCUMENTED_MODEL.splitlines()) <= 30
    Path("mine.py").write_text(DOCUMENTED_MODEL)
    table = cli(
        "bench",
        "smoke",
        "--models",
        "mine.py:Prototypes",
        *build_overrides(model__backbone="test_resnet@random"),
    ).assert_success()
    result = read_result_json(get_only_run())
    assert f"{result['metrics']['jf']:.2f}" in table
    assert list(result["breakdown"]["jf_by_video"]) == ["test_00", "test_04"]
    stats = np.load(get_only_run() / "stats.npz")
    assert stats["video"].tolist() == [0, 0, 0, 1, 1, 1]
    assert 100 * stats["j"].mean() == pytest.approx(result["metrics"]["j"])
    assert Image.open(get_only_run() / "pictures/test_04.gif").n_frames == 10


def test_run_metrics_match_reference(cli):
    cli(
        "bench", "smoke", "--models", write_tiny(COPY_MASK_MODEL), *build_overrides(workers=1)
    ).assert_success()
    dataset, videos = ScenesVideo(), []
    for video in dataset.items("test")[::4]:
        targets, copied = [dataset.read_mask(video, frame) for frame in video.frames], []
        for n, target in enumerate(targets):
            new = ~np.isin(target, [0, *np.unique(targets[:n])])
            copied.append(np.where(new, target, copied[-1] if n else 0))
        videos.append((targets, copied))
    assert read_result_json(get_only_run())["metrics"] == pytest.approx(compute_reference_metrics(videos))


def read_submission(run):
    (path,) = run.rglob("submission.zip")
    with zipfile.ZipFile(path) as archive:
        images = {name: Image.open(io.BytesIO(archive.read(name))) for name in archive.namelist()}
    assert {image.mode for image in images.values()} == {"P"}
    return {name: np.asarray(image) for name, image in images.items()}


def test_evaluate_writes_davis_submission(cli):
    write_davis2017(DATA_DIRECTORY / "DAVIS")
    cli("bench", "smoke", "--models", write_tiny(COPY_MASK_MODEL)).assert_success()
    assert "Submit" in cli("evaluate", get_only_run(), "--split", "test-dev").assert_success()
    masks = read_submission(get_only_run())
    assert list(masks) == [f"aerobatics/{n:05d}.png" for n in range(4)]
    assert all(np.array_equal(x, create_moving_mask([1, 2], 0)) for x in masks.values())
    cli("evaluate", get_only_run(), "--multi-scale").assert_refused("is for segmentation")


@pytest.mark.parametrize("has_ground_truth", [False, True])
def test_youtube_vos_submission_matches_score_video(cli, has_ground_truth):
    root = write_youtube_vos(DATA_DIRECTORY / "youtube-vos", has_ground_truth, frame_stride=1)
    cli("bench", "smoke", "--models", write_tiny(COPY_MASK_MODEL)).assert_success()
    assert "unofficial_j_seen" in read_result_json(get_only_run())["metrics"]
    cli("evaluate", get_only_run(), "--split", "valid").assert_success()
    masks, metrics = (
        read_submission(get_only_run()),
        read_result_json(get_only_run() / "scores/valid")["metrics"],
    )
    assert list(masks) == [f"Annotations/0062f687f1/{n:05d}.png" for n in range(5, 26, 5)]
    assert [np.unique(x).tolist() for x in masks.values()] == [[0, 1]] * 2 + [[0, 1, 5]] * 3
    assert ("unofficial_jf" in metrics) == has_ground_truth
    if has_ground_truth:
        zipfile.ZipFile(get_only_run() / "scores/valid/submission.zip").extractall("pred")
        assert json.loads(cli("score", "video", "pred", root / "valid", "--json").assert_success()) == metrics


def test_paper_experiment_mixes_datasets_and_evaluates_both_davis_years(cli):
    write_davis2017(DATA_DIRECTORY / "davis2017")
    small = {"model__backbone": "test_resnet@random", "model__width": 8, "model__head_width": 4}
    overrides = build_overrides(steps=2, batch_size=2, micro_batch=1, crop=[48, 48], validations=0, **small)
    arguments = ("bench", "paper", "--models", "feelvos", "--datasets", "davis2017", *overrides)
    assert "youtube-vos is not in data" in cli(*arguments, "--dry-run").assert_success()
    write_youtube_vos(DATA_DIRECTORY / "youtube-vos")
    assert "Skipped feelvos_davis2017 on davis2016 val" in cli(*arguments, "--dry-run").assert_success()
    write_davis2016(DATA_DIRECTORY / "davis2016")
    table = cli(*arguments).assert_success()
    assert all(text in table for text in ("davis2016 val", " 81.7 ", " 71.5 ", "private labels"))

    (run,) = Path("runs").glob("feelvos_davis2017_seed0*")
    (unmixed_run,) = Path("runs").glob("feelvos_davis2017_alone*")
    assert not has_equal_weights(read_state_dict(run), read_state_dict(unmixed_run))
    cli("evaluate", run, "--dataset", "davis2016").assert_success()
    planned, repeated = (
        read_result_json(run / "scores" / name) for name in ("davis2016-val", "davis2016-val-2")
    )
    assert planned["metrics"] == repeated["metrics"]
    assert set(planned["departures"]) == set(repeated["departures"])
    assert {"3 train videos instead of 60", "youtube-vos has 3 train videos instead of 3471"} < set(
        repeated["departures"]
    )
    cli("evaluate", run, "--dataset", "youtube-vos").assert_refused("cannot be evaluated")
    cli("evaluate", run, "--dataset", "davis2016", "--split", "tune").assert_refused(
        "shares videos with davis2017's train"
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("mix=scenes-video", "must be another dataset"),
        ("mix=scenes", "scenes lacks"),
        ("mix=davis", "Did you mean"),
        ("clip_norm=0", "above 0"),
        ("score={split: test, dataset: scenes}", "other classes"),
        ("model.window=0", "positive"),
        ("model.hardest=2", "up to 1"),
    ],
)
def test_invalid_setting_is_rejected_during_planning(cli, override, message):
    cli("bench", "smoke", "--models", "feelvos", "--set", override, "--dry-run").assert_refused(message)
