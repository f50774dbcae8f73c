import pytest
import torch

from benchmarks.utils.hardware import Hardware
from datamodules import InputError


def simulate_gpu(monkeypatch, capability):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a GPU")


@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "16-mixed"), ((8, 0), "bf16-mixed")])
def test_precision_depends_on_compute_capability(monkeypatch, capability, precision):
    simulate_gpu(monkeypatch, capability)
    assert Hardware.detect() == Hardware("cuda", precision, "a GPU")


def test_bf16_is_refused_before_ampere(monkeypatch):
    simulate_gpu(monkeypatch, (7, 5))
    assert Hardware.detect().apply_precision("float32").precision == "32-true"
    with pytest.raises(InputError, match=r"bf16 is not supported on a GPU\. Set precision to float32, fp16"):
        Hardware.detect().apply_precision("bf16")
