"""The download of alternative initial weights, from a server on loopback."""

import hashlib
import socket
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch

from benchmarks.planning.planner import Plan
from benchmarks.planning.selection import BenchRequest
from lightning_modules.pidnet import PIDNet, PIDNetS
from tests.support import mmsegmentation_files
from tests.support.datasets import segmentation
from tests.support.fake_slurm import install_fake_slurm
from tests.support.helpers import (
    build_overrides,
    get_only_run,
    list_runs,
    make_dataset_info,
    read_result_json,
    read_state_dict,
)

DATA = Path("data")
IMAGENET, CITYSCAPES = "PIDNet_S_ImageNet.pth.tar", "PIDNet_S_Cityscapes_test.pt"
SHORT_RUN = build_overrides(steps=1, batch_size=2, crop=[32, 32], base_size=56, validations=0, lr=1e-30)
BENCH = ("bench", "paper", "--models", "pidnet-s", *SHORT_RUN)
CAMVID_ROW, CITYSCAPES_ROW = ("--row", "pidnet-s_camvid"), ("--row", "pidnet-s_cityscapes")


def make_plan(suite="paper", **request):
    return Plan(BenchRequest(suite, DATA, Path("runs"), **request))


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A directory with a generated file for each of PIDNet-S's alternatives, and the model in them."""
    directory, model = tmp_path_factory.mktemp("published"), PIDNetS(make_dataset_info(19))
    imagenet, cityscapes = (
        directory / PIDNet.alternative_weights[x].file_name for x in (IMAGENET, CITYSCAPES)
    )
    torch.save(mmsegmentation_files.make_backbone_state(model), imagenet)
    mmsegmentation_files.save_checkpoint(mmsegmentation_files.make_segmentor_state(model), cityscapes)
    return directory, model


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path[1:])
        return self.send_error(503) if self.path[1:] in self.server.unavailable else super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(published, monkeypatch):
    """Every alternative's URL points here, and no other host resolves."""
    directory, _ = published
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory))
    server.requests, server.unavailable = [], set()
    for name, weights in PIDNet.alternative_weights.items():
        local = replace(weights, url=f"http://127.0.0.1:{server.server_port}/{weights.file_name}")
        if (path := directory / weights.file_name).exists():
            local = replace(local, sha256_prefix=hashlib.sha256(path.read_bytes()).hexdigest()[:8])
        monkeypatch.setitem(PIDNet.alternative_weights, name, local)

    def resolve_loopback_only(host, *arguments, resolve=socket.getaddrinfo, **options):
        assert host == "127.0.0.1"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    segmentation.write_camvid_color(segmentation.write_cityscapes(DATA))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def get_file_name(authors_file):
    return PIDNet.alternative_weights[authors_file].file_name


def test_a_dry_run_shows_every_pidnet_row_as_runnable_and_downloads_nothing(cli, server):
    segmentation.write_pascal_context(DATA)
    output = cli("bench", "paper", "--dry-run").assert_success()
    assert all(output.count(weights.url) == 1 for weights in PIDNet.alternative_weights.values())
    assert "Skipped pidnet" not in output
    assert (server.requests, (DATA / "weights").exists(), Path("runs").exists()) == ([], False, False)
    assert [run.state for run in make_plan().runs] == ["new"] * 14
    ablations = make_plan("ablations")
    assert len(ablations.runs) == sum(map(len, ablations.pending_downloads.values())) == 21


def test_a_row_starts_from_the_download_keeps_its_identity_and_lists_the_deviation(cli, server, published):
    dry_run = make_plan(overrides=SHORT_RUN[1::2], rows=["pidnet-s_camvid"])
    assert "trained on Cityscapes train, not train+val" in cli(*BENCH, *CAMVID_ROW).assert_success()
    assert get_only_run() == dry_run.runs[0].spec.directory
    assert (
        f"init {get_file_name(CITYSCAPES)} (paper: {CITYSCAPES})"
        in read_result_json(get_only_run())["departures"]
    )
    key = "network.spp.shortcut.2.weight"
    assert torch.equal(read_state_dict(get_only_run())[key], published[1].state_dict()[key])
    assert "not train+val" in cli("evaluate", get_only_run()).assert_success()

    path = DATA / "weights" / get_file_name(CITYSCAPES)
    assert " done" in cli(*BENCH, *CAMVID_ROW, "--dry-run").assert_success()
    assert " done" in cli(*BENCH, *CAMVID_ROW, *build_overrides(init=path), "--dry-run").assert_success()
    cli(
        "evaluate", "--model", "pidnet-s", "--weights", path, "--dataset", "cityscapes", "--out", "other"
    ).assert_success()
    path.unlink()
    cli(*BENCH, *CAMVID_ROW).assert_success()
    assert server.requests == [path.name]


def test_the_authors_file_takes_precedence():
    (DATA / "weights").mkdir()
    (DATA / "weights" / IMAGENET).write_text("the authors' weights")
    plan = make_plan(rows=["pidnet-s_cityscapes"])
    assert (plan.runs[0].spec.initial_weights.name, plan.pending_downloads) == (IMAGENET, {})


def test_a_failed_download_skips_only_its_rows(cli, server):
    server.unavailable.add(get_file_name(CITYSCAPES))
    outcome = cli(*BENCH, *CAMVID_ROW, *CITYSCAPES_ROW)
    outcome.assert_refused(
        "Skipped pidnet-s_camvid", "503", f"data/weights/{get_file_name(CITYSCAPES)}", "init=null"
    )
    assert read_result_json(get_only_run())["name"] == "pidnet-s_cityscapes"


def test_a_file_with_another_checksum_is_never_used_or_overwritten(cli, server, monkeypatch):
    weights = replace(PIDNet.alternative_weights[CITYSCAPES], sha256_prefix="00000000")
    monkeypatch.setitem(PIDNet.alternative_weights, CITYSCAPES, weights)
    cli(*BENCH, *CAMVID_ROW).assert_refused("SHA-256", "00000000", "nothing to run")
    assert (list((DATA / "weights").iterdir()), list_runs()) == ([], [])
    path = DATA / "weights" / weights.file_name
    path.write_text("truncated")
    cli(*BENCH, *CAMVID_ROW).assert_refused(path, "SHA-256", "Delete the file")
    assert (path.read_text(), len(server.requests)) == ("truncated", 1)


def test_a_slurm_submission_downloads_each_file_once(cli, server, monkeypatch):
    install_fake_slurm(monkeypatch)
    cli(*BENCH, "--datasets", "cityscapes", "--seeds", "0,1", "--launcher", "slurm").assert_success()
    assert len(list(Path("scripts").iterdir())) == 4
    assert (
        server.requests == [path.name for path in (DATA / "weights").iterdir()] == [get_file_name(IMAGENET)]
    )
