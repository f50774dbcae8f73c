"""`data download`, against a server on loopback. No test here contacts a real URL."""

import errno
import fcntl
import hashlib
import io
import os
import re
import shutil
import socket
import stat
import subprocess
import sys
import tarfile
import threading
import time
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.utils.locking import try_acquire_lock
from datamodules.datasets.registry import DATASETS
from datamodules.download import fetch
from datamodules.download.urls import ARCHIVES, LOGIN_REQUIRED
from tests.support.datasets import rgbd, segmentation, video

DATA, STAGING = Path("data"), Path("data/.camvid.partial")
LABELS, IMAGES = "LabeledApproved_full.zip", "701_StillsRaw_full.zip"
CONTEXT = "trainval.tar.gz"


def pack_archive(name, root, base_directory, scratch):
    kind = {".zip": "zip", ".tar": "tar", ".gz": "gztar"}[Path(name).suffix]
    return Path(shutil.make_archive(str(scratch / "packed"), kind, root, base_directory)).read_bytes()


@pytest.fixture(scope="module")
def archive_contents(tmp_path_factory):
    """Tiny datasets, with the names and layouts of the real archives."""
    directory = tmp_path_factory.mktemp("originals")
    segmentation.write_camvid_color(directory, "701_StillsRaw_full", "labels")
    segmentation.write_pascal_context(directory)
    rgbd.write_sun_official(rgbd.write_nyu_official(directory))
    video.write_davis2016(directory / "2016/DAVIS")
    video.write_davis2017(directory / "2017/DAVIS", directory / "dev/DAVIS")
    for root in ("2017", "dev"):
        (directory / root / "DAVIS/README.md").write_text("In both archives.")
    layouts = {
        LABELS: ("labels", "."),
        IMAGES: (".", "701_StillsRaw_full"),
        CONTEXT: ("pascal-context", "trainval"),
        "VOCtrainval_03-May-2010.tar": ("pascal-context", "VOCdevkit"),
        "SUNRGBD.zip": ("sunrgbd", "SUNRGBD"),
        "SUNRGBDtoolbox.zip": ("sunrgbd", "SUNRGBDtoolbox"),
        "DAVIS-data.zip": ("2016", "DAVIS"),
        "DAVIS-2017-trainval-480p.zip": ("2017", "DAVIS"),
        "DAVIS-2017-test-dev-480p.zip": ("dev", "DAVIS"),
    }
    files = {
        name: pack_archive(name, directory / root, base_directory, directory)
        for name, (root, base_directory) in layouts.items()
    }
    return files | {path.name: path.read_bytes() for path in (directory / "nyuv2").iterdir()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, server = self.path[1:], self.server
        server.requested.append(name)
        if name not in server.files:
            return self.send_error(404)
        body, failure = server.files[name], server.failures.get(name)
        self.send_response(200)
        if failure != "no-content-length":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if failure else body)
        if failure == "stall":
            server.stopped.wait(60)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(archive_contents, monkeypatch):
    """Serve every URL of `ARCHIVES` on loopback, bypassing any proxy. No other host can be resolved."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.failures, server.requested, server.stopped = (
        dict(archive_contents),
        {},
        [],
        threading.Event(),
    )

    def redirect_urls(port=server.server_port):
        """Also replace each checksum with that of the file that is currently served."""
        for name, archives in ARCHIVES.items():
            local = []
            for archive in archives:
                body, kind = server.files[archive.name], (archive.checksum or "").partition(":")[0]
                checksum = f"{kind}:{hashlib.new(kind, body).hexdigest()}" if kind else None
                url = f"http://127.0.0.1:{port}/{archive.name}"
                local.append(replace(archive, url=url, size=archive.size and len(body), checksum=checksum))
            monkeypatch.setitem(ARCHIVES, name, tuple(local))

    def resolve_loopback_only(host, *arguments, getaddrinfo=socket.getaddrinfo, **options):
        assert host == "127.0.0.1"
        return getaddrinfo(host, *arguments, **options)

    server.redirect_urls = redirect_urls
    redirect_urls()
    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
    yield server
    server.stopped.set()
    server.shutdown()
    server.server_close()


def list_remaining_files(directory=DATA):
    return sorted(path.name for path in directory.rglob("*") if path.is_file() and path.name != "lock")


def is_missing(cli, name="camvid"):
    return re.search(rf"{name} +not found", cli("data", "list", name).assert_success())


def test_every_stored_dataset_has_urls_or_manual_steps():
    assert sorted([*ARCHIVES, *LOGIN_REQUIRED]) == sorted(
        n for n, cls in DATASETS.items() if not cls.is_synthetic
    )


def test_all_datasets_install_into_one_data_directory(cli, server):
    expected = {
        "camvid": "train 4, val 2, test 2",
        "pascal-context": "train 3, val 2",
        "nyuv2": "train 6, test 3",
        "sunrgbd": "train 4, test 2",
        "davis2016": "train 3, val 2",
        "davis2017": "train 3, val 2, test-dev 1",
    }
    for name in ARCHIVES:
        assert (
            f"{name} is in deep/data/{name}: train"
            in cli("data", "download", name, "--data", "deep/data").assert_success()
        )
    output = cli("data", "list", "--data", "deep/data").assert_success()
    assert [
        name for name, counts in expected.items() if not re.search(f"{name} +found .*{counts}", output)
    ] == []
    assert sorted(path.name for path in Path("deep/data").iterdir()) == sorted(expected)
    assert set(list_remaining_files(Path("deep"))) & set(server.files) == {"nyu_depth_v2_labeled.mat"}
    Path("reference").touch()
    assert {p.stat().st_mode for p in Path("deep").rglob("*") if p.is_file()} == {
        Path("reference").stat().st_mode
    }


def test_archive_without_checksum_is_reported_and_downloaded_once(cli, server):
    result = cli("data", "download", "camvid")
    assert "train 4 instead of 367" in result.assert_success()
    for message in ("CC BY-NC", "no confirmed checksum", hashlib.sha256(server.files[IMAGES]).hexdigest()):
        assert message in result.err
    assert result.err.count("100/100") == 4 and "\x1b" not in result.err
    assert "already in data" in cli("data", "download", "camvid").assert_success()
    assert server.requested == [LABELS, IMAGES]


def test_listing_and_manual_steps_download_nothing(cli, server):
    output = cli("data", "download").assert_success()
    for row in ("camvid +about .* kB", "sunrgbd +over", "cityscapes +needs a login"):
        assert re.search(row, output)
    for name in LOGIN_REQUIRED:
        steps = cli("data", "download", name).assert_success()
        assert all(
            line in steps
            for line in (DATASETS[name].download_source, *DATASETS[name].expected_layout.splitlines())
        )
    assert "synthetic" in cli("data", "download", "scenes").assert_success()
    cli("data", "download", "camvd").assert_refused("Did you mean 'camvid'")
    assert not server.requested and not DATA.exists()


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("missing", "404 Not Found"),
        ("truncated", "the connection was interrupted"),
        ("stall", "timed out after 0.3 seconds"),
        ("no-content-length", "is corrupt"),
        ("page", "a web page"),
        ("flipped", "is corrupt"),
    ],
)
def test_retry_downloads_only_the_failed_archive(cli, server, monkeypatch, failure, message):
    content = server.files[IMAGES]
    with monkeypatch.context() as patch:
        if failure == "missing":
            patch.delitem(server.files, IMAGES)
        elif failure in ("page", "flipped"):
            flipped = content[:999] + bytes([content[999] ^ 1]) + content[1000:]
            patch.setitem(server.files, IMAGES, b"\n<!DOCTYPE html>Moved" if failure == "page" else flipped)
        else:
            patch.setitem(server.failures, IMAGES, failure)
            patch.setattr(fetch, "TIMEOUT_SECONDS", 0.3 if failure == "stall" else 60)
        cli("data", "download", "camvid").assert_refused(IMAGES, message, f"kept in {STAGING}")
    assert is_missing(cli) and list_remaining_files() == [LABELS]
    cli("data", "download", "camvid").assert_success()
    assert server.requested == [LABELS, IMAGES, IMAGES] and not STAGING.exists()


def test_wrong_checksum_and_refused_connection_leave_no_files(cli, server):
    server.files[CONTEXT] += b"\0"
    cli("data", "download", "pascal-context").assert_refused(
        CONTEXT, hashlib.md5(server.files[CONTEXT]).hexdigest()
    )
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        server.redirect_urls(unused_socket.getsockname()[1])
        cli("data", "download", "camvid").assert_refused(LABELS, "Connection refused")
    assert list(DATA.iterdir()) == []


def test_archive_with_other_content_is_not_installed(cli, server):
    server.files["SUNRGBD.zip"] = server.files[IMAGES]
    cli("data", "download", "sunrgbd").assert_refused("the train split was not found", "701_StillsRaw_full")
    assert is_missing(cli, "sunrgbd")


@pytest.mark.parametrize(
    ("archive", "member", "kind"),
    [
        *(
            (archive, name, None)
            for archive in (LABELS, CONTEXT)
            for name in ("a/../../../../../out", "/out")
        ),
        (LABELS, "..\\out", None),
        (LABELS, "out", stat.S_IFLNK),
        *((CONTEXT, "out", kind) for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE)),
    ],
)
def test_unsafe_archive_member_is_rejected(cli, server, tmp_path, archive, member, kind):
    member, body = f"{tmp_path}{member}" if member.startswith("/") else member, io.BytesIO()
    if archive == LABELS:
        entry = zipfile.ZipInfo(member)
        entry.external_attr = (kind or stat.S_IFREG) << 16
        with zipfile.ZipFile(body, "w") as zipped:
            zipped.writestr(entry, str(tmp_path))
    else:
        entry = tarfile.TarInfo(member)
        entry.type, entry.linkname = kind or tarfile.REGTYPE, str(tmp_path)
        with tarfile.open(fileobj=body, mode="w:gz") as tar:
            tar.addfile(entry)
    server.files[archive] = body.getvalue()
    server.redirect_urls()
    name = "camvid" if archive == LABELS else "pascal-context"
    cli("data", "download", name).assert_refused(f"{archive} was rejected", repr(member))
    assert list_remaining_files(tmp_path) == sorted(kept.name for kept in ARCHIVES[name])


def test_insufficient_disk_space_is_reported_before_writing(cli, server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    cli("data", "download", "camvid").assert_refused("Downloading and extracting camvid needs", "1.0 kB free")
    assert not server.requested
    body = io.BytesIO()
    with zipfile.ZipFile(body, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("zeros", bytes(2_000_000))
    server.files[LABELS] = body.getvalue()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000_000))
    cli("data", "download", "camvid").assert_refused(f"Extracting {LABELS} needs 2.0 MB")


@pytest.mark.parametrize(
    ("step", "kept"), [("pooch.HTTPDownloader.__call__", []), ("shutil.copyfileobj", [IMAGES, LABELS])]
)
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_full_disk_or_interrupt_keeps_only_complete_archives(cli, monkeypatch, step, kept, error):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(step, raise_error)
    result = cli("data", "download", "camvid")
    if isinstance(error, OSError):
        result.assert_refused("data: the disk or your quota is full")
    else:
        assert result.status == 130
    assert is_missing(cli) and list_remaining_files() == kept


def test_download_locks_by_lease_without_flock(cli, server, monkeypatch):
    def fail_flock(*arguments):
        raise OSError(errno.ENOSYS, "flock is not supported")

    monkeypatch.setattr(fcntl, "flock", fail_flock)
    with try_acquire_lock(STAGING / "lock"):
        cli("data", "download", "camvid").assert_refused("Another process")
    cli("data", "download", "camvid").assert_success()
    assert not STAGING.exists()


def test_killed_download_resumes_with_the_next_archive(cli, server):
    """The subprocess also shows that concurrent downloads exclude each other, and need no torch."""
    server.failures[IMAGES] = "stall"
    program = (
        "import sys; sys.modules['torch'] = None\n"
        "from datamodules.download.urls import ARCHIVES, Archive\n"
        f"ARCHIVES.update({ARCHIVES!r})\n"
        "from benchmarks.cli import main; main(['data', 'download', 'camvid'])"
    )
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as process:
        try:
            while IMAGES not in server.requested:
                assert process.poll() is None
                time.sleep(0.01)
            cli("data", "download", "camvid").assert_refused("Another process")
        finally:
            process.kill()
    assert is_missing(cli) and len(list_remaining_files()) == 2
    server.failures[IMAGES] = "truncated"
    cli("data", "download", "camvid").assert_refused("interrupted")
    assert list_remaining_files() == [LABELS]
    server.failures.clear()
    cli("data", "download", "camvid").assert_success()
    assert server.requested.count(LABELS) == 1 and not STAGING.exists()


@pytest.mark.parametrize("user_file", ["camvid", "camvid/notes.txt", "701_StillsRaw_full/notes.txt"])
def test_existing_user_files_are_not_overwritten(cli, server, user_file):
    (DATA / user_file).parent.mkdir(parents=True)
    (DATA / user_file).write_text("mine")
    cli("data", "download", "camvid").assert_refused(
        DATA / Path(user_file).parts[0], "will not be overwritten"
    )
    assert (
        (DATA / user_file).read_text() == "mine" and len(list_remaining_files()) == 1 and not server.requested
    )


def test_unusable_data_directory_is_rejected(cli, server, monkeypatch):
    cli("data", "download", "camvid", "--data", "sets/CamVid").assert_refused(f"--data {Path.cwd()}/sets\n")
    assert not Path("sets/CamVid").exists()
    Path("file").touch()
    cli("data", "download", "camvid", "--data", "file").assert_refused(
        "file: is not writable (Not a directory)"
    )

    def fail_mkdir(path, *_):
        raise OSError(errno.EROFS, "Read-only file system", path)

    monkeypatch.setattr(os, "mkdir", fail_mkdir)
    cli("data", "download", "camvid", "--data", "sets").assert_refused("sets: is not writable (Read-only")
    assert not server.requested
