"""The assignment of runs to devices."""

from pathlib import Path

import pytest
import torch

from benchmarks.cli import bench
from benchmarks.launchers.local import get_device_groups
from benchmarks.launchers.process import DeviceGroup
from benchmarks.utils.hardware import Hardware
from datamodules import InputError
from tests.support.fault_injection import build_bench_command, inject_fault, write_fault_model


def test_invalid_device_count_is_rejected_with_valid_counts(cli):
    command = build_bench_command("pidnet-s", batch_size=18, micro_batch=2)
    cli(*command, "--devices", 2).assert_refused("can be: 1, 3, 9.", "--set micro_batch=9")
    cli("bench", "--devices", 0).assert_refused("expected a positive integer")
    cli("bench", "--devices", 100_000).assert_refused("--devices 100000")
    assert not Path("runs").exists()


def test_visible_gpus_are_split_into_groups(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,GPU-ab,2,3,4")
    hardware = Hardware("cuda", "bf16-mixed", "")
    for devices, expected in ((1, ["7", "GPU-ab", "2", "3", "4"]), (2, ["7,GPU-ab", "2,3"])):
        groups = get_device_groups(hardware, devices)
        assert [group.environment["CUDA_VISIBLE_DEVICES"] for group in groups] == expected
    with pytest.raises(InputError, match="visible GPUs, 5"):
        get_device_groups(hardware, 6)


def test_concurrent_runs_start_published_first_and_after_their_parents(cli, monkeypatch):
    groups = [DeviceGroup(environment={"GROUP": name}) for name in "ab"]
    monkeypatch.setattr(bench, "get_device_groups", lambda *_: groups)
    shared = f"model: '{write_fault_model()}', dataset: scenes, steps: 2, crop: [32, 32], scoring_images: 1"
    published = "score: [{split: test, published: {miou: 1}}]"
    rows = (
        "name: first, lr: 1e-1",
        "name: second, lr: 1e-2",
        "name: parent",
        f"name: child, init: parent, {published}",
        f"name: published, lr: 1e-4, {published}",
    )
    Path("suite.yaml").write_text("runs:\n" + "".join(f"  - {{{shared}, {row}}}\n" for row in rows))
    wait_for_both = (
        "Path(os.environ['GROUP']).touch()\nwhile len(list(Path().glob('[ab]'))) < 2: time.sleep(0.01)"
    )
    inject_fault("self.training", wait_for_both)
    outcome = cli("bench", "suite.yaml")
    outcome.assert_success()
    started = [line.split()[1][:-1] for line in outcome.err.splitlines() if line.startswith("[")]
    assert started[:2] == ["parent", "published"]
    assert outcome.err.index("parent, seed 0: evaluation") < outcome.err.index("] child")
