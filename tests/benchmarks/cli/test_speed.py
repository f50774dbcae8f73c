"""`densebench speed`. No assertion depends on a measured duration."""

import json

import pytest
import torch

from benchmarks.inference import profiler
from tests.support.helpers import TINY, build_overrides, get_only_run, read_result_json, write_tiny


@pytest.fixture(autouse=True)
def minimal_timing(monkeypatch):
    monkeypatch.setattr(profiler, "MIN_DURATION_SECONDS", 0)
    monkeypatch.setattr(profiler, "MIN_CALL_COUNT", 1)


def run_speed(cli, *arguments):
    return [json.loads(line) for line in cli("speed", *arguments, "--json").assert_success().splitlines()]


def test_pidnet_s_defaults_match_the_papers_size_and_cost(cli):
    (profile,) = run_speed(cli, "pidnet-s")
    assert (profile["dataset"], profile["size"], profile["parameters"]) == (
        "cityscapes",
        [1024, 2048],
        7_720_935,
    )
    assert profile["gflops"] == pytest.approx(47.2, abs=0.05)
    assert profile["folded_norms"] == 66
    assert 0 < profile["difference"] < 1e-4 or torch.cuda.is_available()
    assert min(profile["network_ms"], profile["prediction_ms"]) > 0


def test_custom_model_counts_match_hand_calculation(cli):
    (profile,) = run_speed(
        cli, write_tiny(), "--size", "512,512", "--dataset", "camvid", *build_overrides(model__width=4)
    )
    assert profile["parameters"] == (27 + 1 + 2) * 4 + (4 + 1) * 11
    assert profile["gflops"] == 256 * 256 * (27 * 4 + 4 * 11) / 1e9
    # Bytes per pixel: the uint8 and float images, the upsampled logits, and the raw logits or the argmax.
    logit_bytes = 11 * 4
    assert 3 + 12 + logit_bytes < profile["peak_memory_mb"] * 2**20 / 512**2 < 3 + 12 + logit_bytes + 14


def test_run_profile_matches_its_stored_cost(cli):
    cli("bench", "smoke", "--models", write_tiny()).assert_success()
    (profile,), cost = (
        run_speed(cli, get_only_run(), "--size", "96,128"),
        read_result_json(get_only_run())["cost"],
    )
    assert (profile["parameters"], profile["gflops"]) == (cost["parameters"], cost["gflops"])
    assert run_speed(cli, get_only_run())[0]["size"] == [96, 128]
    output = cli(
        "speed", get_only_run(), "tiny.py:Tiny", "--size", "40,50", "--precision", "bf16"
    ).assert_success()
    assert all(
        fragment in output
        for fragment in (get_only_run().name, "tiny.py:Tiny", "50x40", "bf16-mixed", "GFLOPs")
    )
    cli("speed", get_only_run(), "--dataset", "camvid").assert_refused("a run defines its dataset")


def test_default_dataset_is_compatible_with_the_model(cli):
    options = ("--size", "48,64", *build_overrides(model__backbone="test_resnet"))
    profiles = run_speed(cli, "tcd", "look-deeper", "feelvos", *options)
    assert [x["dataset"] for x in profiles] == ["nyuv2", "nyuv2", "davis2016"]
    assert profiles[2]["network_ms"] is None
    assert run_speed(cli, "feelvos", *options, "--objects", "3")[0]["gflops"] > 1.2 * profiles[2]["gflops"]


def test_inaccurate_outputs_fail_without_a_profile(cli):
    source = TINY.replace("return self.head(", "return 1e5 * self.head(1e5 * ")
    result = cli("speed", write_tiny(source), "--size", "32,32", "--precision", "fp16")
    assert (result.status, result.out) == (1, "")
    assert "tiny.py:Tiny: its outputs" in result.err


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ("pidnet-x", "Did you mean"),
        ("runs/none", "no such run"),
        (".", "not a trained run"),
        ("tcd --dataset camvid", "camvid lacks"),
        ("pidnet-s --size 0,5", "--size"),
        ("pidnet-s --size 50000,50000", "--size"),
        ("feelvos --objects 255", "--objects"),
        ("pidnet-s --set steps=4", "steps"),
        ("tcd --set model.backbone=resnet999", "resnet999"),
    ],
)
def test_invalid_arguments_are_rejected(cli, arguments, fragment):
    cli("speed", *arguments.split()).assert_refused(fragment)


def test_compiled_model_is_compiled_once_and_verified(cli, monkeypatch):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph.forward

    compile_function = torch.compile
    monkeypatch.setattr(torch, "compile", lambda call, **_: compile_function(call, backend=record_graph))
    (profile,) = run_speed(cli, write_tiny(), "--size", "32,32", "--compile")
    assert (profile["compiled"], len(graphs)) == (True, 1)
