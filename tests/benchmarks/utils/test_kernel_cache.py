"""Where torch.compile and Triton store their kernels."""

import os
from pathlib import Path
from unittest import mock

import pytest
from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir, triton_cache_dir

from benchmarks.utils.kernel_cache import enable_kernel_cache
from tests.support.fault_injection import build_bench_command, inject_fault


@pytest.fixture(autouse=True)
def default_environment(tmp_path):
    """The variables are as importing torch leaves them."""
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(tmp_path / "cache")):
        for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TRITON_HOME"):
            os.environ.pop(name, None)
        cache_dir()
        yield


def test_forked_rank_uses_the_cache_directory(cli):
    action = "Path('used').write_text(torch._inductor.runtime.cache_dir_utils.cache_dir())"
    inject_fault("self.training", action)
    cli(*build_bench_command(steps=1)).assert_success()
    assert Path("used").read_text() == str(Path("cache/densebench/kernels").absolute())


def test_variables_of_the_user_are_kept(tmp_path):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "inductor")
    os.environ["TRITON_CACHE_DIR"] = str(tmp_path / "triton")
    enable_kernel_cache()
    assert (cache_dir(), triton_cache_dir(0)) == (str(tmp_path / "inductor"), str(tmp_path / "triton"))
    assert not Path("cache").exists()


def test_unwritable_directory_falls_back_to_the_default_of_torch():
    Path("cache").write_text("a file, which even root cannot use as a directory")
    enable_kernel_cache()
    assert cache_dir() == default_cache_dir()
    assert Path(os.environ["TRITON_CACHE_DIR"]).is_relative_to(default_cache_dir())
