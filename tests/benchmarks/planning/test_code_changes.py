"""Which runs a local edit, a model version or a behavior change invalidates."""

from pathlib import Path

import pytest

from benchmarks.config import source_digests
from benchmarks.config.models import discover_built_in_models
from benchmarks.planning.fingerprints import code
from benchmarks.planning.fingerprints.behavior import BehaviorChange
from lightning_modules.pidnet import PIDNetS
from tests.support.helpers import ROOT, write_tiny
from tests.support.planning import (
    plan_specs,
)


def find_changed_runs(before, after):
    """Return the names of the runs that are new, and of those that only have a new evaluation."""
    new = {name for name in before if before[name].directory != after[name].directory}
    return new, {
        name for name in before if before[name].evaluations[0].config != after[name].evaluations[0].config
    }


PIDNETS = {"pidnet-s_scenes", "pidnet-m_scenes", "pidnet-l_scenes"}


IMAGE_RUNS = {*PIDNETS, "tcd_scenes", "look-deeper_scenes"}


ALL_RUNS = {*IMAGE_RUNS, "feelvos_scenes-video"}


def test_manifest_describes_the_source():
    assert source_digests.compute_manifest() == source_digests.read_manifest(), "Run `make source-digests`."
    listed = {*source_digests.ENGINE_FILES, *source_digests.EVALUATION_FILES, *source_digests.INERT_FILES}
    assert [name for name in listed if not (ROOT / name).is_file()] == []


@pytest.mark.parametrize(
    ("file", "new_runs", "new_evaluations"),
    [
        ("lightning_modules/tcd/blocks.py", {"tcd_scenes"}, set()),
        ("lightning_modules/pidnet/losses.py", PIDNETS, set()),
        ("lightning_modules/base/optimizer.py", ALL_RUNS, set()),
        ("backbones/pidnet.py", ALL_RUNS, set()),
        ("datamodules/loading/transforms.py", ALL_RUNS, set()),
        ("datamodules/datasets/scenes_video.py", {"feelvos_scenes-video"}, set()),
        ("benchmarks/engine/fit.py", ALL_RUNS, set()),
        ("benchmarks/engine/evaluate.py", set(), ALL_RUNS),
        ("lightning_modules/ops/conv_bn_fusion.py", set(), ALL_RUNS),
        ("datamodules/datasets/camvid.py", set(), set()),
        ("benchmarks/report/latex.py", set(), set()),
    ],
)
def test_local_edit_affects_only_the_runs_that_use_the_file(monkeypatch, file, new_runs, new_evaluations):
    before, digests = plan_specs(), source_digests._hash_source_files()
    monkeypatch.setattr(source_digests, "_hash_source_files", lambda: digests | {file: "edited"})
    monkeypatch.setattr(source_digests, "find_local_edits", source_digests.find_local_edits.__wrapped__)
    monkeypatch.setattr(code, "select_local_edits", source_digests.select_local_edits.__wrapped__)
    after = plan_specs()
    assert find_changed_runs(before, after) == (new_runs, new_evaluations)
    flagged = {
        name for name, spec in after.items() if f"local edits to {file}" in spec.evaluations[0].deviations
    }
    assert flagged == new_runs | new_evaluations


def test_released_edit_keeps_every_run(monkeypatch):
    before, renamed = plan_specs(), {"lightning_modules/tcd/blocks.py": "renamed"}
    digests, manifest = source_digests._hash_source_files(), source_digests.read_manifest()
    monkeypatch.setattr(source_digests, "_hash_source_files", lambda: digests | renamed)
    monkeypatch.setattr(source_digests, "read_manifest", lambda: manifest | renamed)
    monkeypatch.setattr(source_digests, "find_local_edits", source_digests.find_local_edits.__wrapped__)
    monkeypatch.setattr(code, "select_local_edits", source_digests.select_local_edits.__wrapped__)
    assert find_changed_runs(before, plan_specs()) == (set(), set())


def test_model_version_affects_that_model_and_its_subclasses(monkeypatch):
    Path("mine.py").write_text("from lightning_modules.pidnet import PIDNetS\nclass Mine(PIDNetS): ...")
    models = [*discover_built_in_models(), "mine.py:Mine", write_tiny()]
    before = plan_specs(models=models)
    monkeypatch.setattr(PIDNetS, "model_version", PIDNetS.model_version + 1)
    assert find_changed_runs(before, plan_specs(models=models)) == ({"pidnet-s_scenes", "Mine_scenes"}, set())


def test_behavior_change_affects_only_its_runs(monkeypatch):
    before = plan_specs()
    changes = [
        BehaviorChange("a", "training", lambda config, needs, dataset: "depth" in needs.inputs),
        BehaviorChange("b", "evaluation", lambda config, needs, dataset: dataset == "scenes-video"),
    ]
    monkeypatch.setattr(code, "BEHAVIOR_CHANGES", changes)
    assert find_changed_runs(before, plan_specs()) == ({"tcd_scenes"}, {"feelvos_scenes-video"})
