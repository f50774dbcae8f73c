"""The Triton kernels against `interpolate` and `cross_entropy`. Without a GPU, they are interpreted."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from lightning_modules.ops import cross_entropy
from tests.support.helpers import ROOT

pytest.importorskip("triton")
MAP_SIZES = ([(3, 4)], [(2, 3), (7, 9)], [(1, 1)], [(20, 9)])


def check_kernels(device, label_size):
    torch.manual_seed(0)
    for align_corners in (False, True):
        for sizes in MAP_SIZES:
            maps = [(3 * torch.randn(2, 10, *size, device=device)).requires_grad_() for size in sizes]
            label = torch.randint(10, (2, *label_size), device=device)
            weight = torch.rand(label.shape, device=device)
            columns = [
                cross_entropy._make_interpolation_matrix(x, -1, label_size[1], align_corners) for x in maps
            ]
            actual = cross_entropy._compute_with_triton(maps, columns, label, align_corners)
            upsampled = sum(
                F.interpolate(x, label_size, mode="bilinear", align_corners=align_corners) for x in maps
            )
            expected = F.cross_entropy(upsampled, label, reduction="none")
            results = [(x, torch.autograd.grad((weight * x).sum(), maps)) for x in (actual, expected)]
            torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


def test_interpreted_kernels_match_torch():
    """Triton reads TRITON_INTERPRET when a kernel is defined, so this needs a process of its own."""
    program = f"from {__name__} import check_kernels; check_kernels('cpu', (13, 18))"
    environment = os.environ | {
        "TRITON_INTERPRET": "1",
        "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
    }
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
def test_cuda_kernels_match_torch():
    assert cross_entropy._verify_triton()
    check_kernels("cuda", (65, 300))


def test_unusable_triton_is_reported_once(monkeypatch, caplog):
    monkeypatch.setattr(cross_entropy, "_compute_with_triton", lambda *_: 1 / 0)
    cross_entropy._verify_triton.cache_clear()
    assert [cross_entropy._is_triton_usable() for _ in range(2)] == [False, False]
    cross_entropy._verify_triton.cache_clear()
    assert caplog.text.count("without Triton") == 1
