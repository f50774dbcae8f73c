import torch

from datamodules import Scenes
from lightning_modules.ops.resize import resize_bilinear
from lightning_modules.tasks import segmentation


def test_decoding_in_class_chunks_equals_one_argmax(monkeypatch):
    logits = torch.randn(2, 6, 5, 7, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(segmentation, "MAX_LOGIT_COUNT", 4 * 2 * 50 * 70)
    actual = segmentation.Segmentation(Scenes.info).decode_at_size(logits, (50, 70))
    assert actual.dtype == torch.uint8
    assert torch.equal(actual.long(), resize_bilinear(logits, (50, 70)).argmax(1))
