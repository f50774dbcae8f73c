import os
import shutil
import signal
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HOME
from hypothesis import settings

from benchmarks.cli import main
from benchmarks.launchers.server import start_fork_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, the tests that send it would hang


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("DENSEBENCH_SHARED"):
        pytest.skip("DENSEBENCH_SHARED does not name the directory of real data and reference outputs")
    return Path(os.environ["DENSEBENCH_SHARED"]).resolve()


@pytest.fixture
def installed():
    """Return a function that finds a program. A missing one skips the test, or fails it in CI."""

    def find_program(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find_program


@pytest.fixture(scope="session", autouse=True)
def user_directories(tmp_path_factory):
    """Keep the digest cache and the trusted digests out of the home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)  # which would otherwise follow XDG_CACHE_HOME
        for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name)))
        yield


@pytest.fixture
def empty_trust_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Use an empty working directory, and remove access to any W&B account."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "no-netrc"))
    monkeypatch.setenv("WANDB_MODE", "disabled")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / f".wandb-{name}"))


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    def assert_refused(self, *fragments):
        assert self.status == 2, self.out + self.err
        assert "Traceback" not in self.err
        assert [fragment for fragment in fragments if str(fragment) not in self.err] == [], self.err

    def assert_success(self):
        assert self.status == 0, self.out + self.err
        return self.out


@pytest.fixture(scope="session")
def run_server(tmp_path_factory):
    """Start the fork server in a lasting directory, since a test's is deleted while it still imports."""
    with chdir(tmp_path_factory.mktemp("server")):
        start_fork_server()


@pytest.fixture
def cli(capsys, run_server):
    """Run the command in this process, which saves seconds of imports. Its runs are separate processes."""
    from benchmarks.config import datasets
    from benchmarks.utils.user_code.loading import clear_projects

    def run_command(*arguments):
        clear_projects()
        datasets.open_custom_directory.cache_clear()
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            status = system_exit.code
        result = CommandResult(status, *capsys.readouterr())
        for warning in ("The report could not be written", "GFLOPs could not be counted"):
            assert warning not in result.err, result.err
        return result

    return run_command
