import pytest
import torch
from lightning.pytorch import Trainer
from torch import nn

from backbones import skip_pretrained_weights
from datamodules import Augmentation, InputError, ScenesVideo, ScenesVideoDataModule
from lightning_modules import Optimisation
from lightning_modules.feelvos import FEELVOS, module
from lightning_modules.feelvos.matching import compute_global_distances, compute_local_distances
from tests.support.helpers import QUIET_TRAINER_OPTIONS, count_decoder_parameters


def make_model(**arguments):
    torch.manual_seed(0)
    with skip_pretrained_weights():
        return FEELVOS(
            ScenesVideo.info, **{"backbone": "test_resnet", "width": 16, "head_width": 8} | arguments
        )


def make_datamodule(**options):
    return ScenesVideoDataModule(batch_size=1, augmentation=Augmentation(crop=(64, 64)), **options)


def test_paper_network_has_expected_parameter_count_and_shapes():
    with skip_pretrained_weights():
        model = FEELVOS(ScenesVideo.info, "xception65.tf_in1k").eval()

    def count_separable(in_channels, out_channels, kernel, bias_count):
        return in_channels * (kernel**2 + bias_count) + out_channels * (in_channels + bias_count)

    aspp = 2 * (2048 + 2) * 256 + 3 * count_separable(2048, 256, 3, 2) + (1280 + 2) * 256
    decoder = (256 + 2) * 48 + count_separable(304, 256, 3, 2) + count_separable(256, 256, 3, 2)
    head = count_separable(259, 256, 7, 1) + 3 * count_separable(256, 256, 7, 1) + 257
    assert count_decoder_parameters(model) == aspp + decoder + count_separable(256, 100, 3, 1) + head
    assert model.deeplab.backbone.extractor.reductions == [4, 16]
    frame = model(model.pad_input(torch.zeros(1, 3, 32, 854)))
    assert [x.shape[1:] for x in frame.values()] == [(256, 8, 214), (100, 8, 214)]


@pytest.mark.parametrize(
    ("backbone", "output_stride", "reduction", "dilations"),
    [
        ("resnet18", 8, 8, [12, 24, 36]),
        ("convnext_atto", 16, 16, [6, 12, 18]),
        ("mobilenetv3_small_050", 16, 16, [6, 12, 18]),
        ("swin_tiny_patch4_window7_224", 16, 32, [3, 6, 9]),
        ("test_vit", 16, 16, [6, 12, 18]),
    ],
)
def test_aspp_dilations_follow_backbone_output_stride(backbone, output_stride, reduction, dilations):
    model = make_model(backbone=backbone, output_stride=output_stride, primed=True).eval()
    assert model.deeplab.backbone.extractor.reductions[-1] == reduction
    assert [branch[0].dilation[0] for branch in model.deeplab.aspp.branches[1:]] == dilations
    assert model(torch.zeros(1, 3, 36, 52))["embedding"].shape == (1, 100, 9, 13)


def test_only_backbone_norms_are_frozen():
    for frozen in (True, False):
        model = make_model(frozen_norms=frozen).eval().train()
        training = {
            (".backbone." in n, m.training) for n, m in model.named_modules() if isinstance(m, nn.BatchNorm2d)
        }
        assert training == {(True, not frozen), (False, True)}


def test_references_are_subsampled_in_training_and_keep_tiny_objects():
    model, labels = make_model(), torch.zeros(160, 160)
    labels[:8, :8], labels[20, 40:42], labels[24, 40] = 1, 2, 2
    masks = (labels == torch.arange(4)[:, None, None]).float()
    frame = {"embedding": torch.arange(1600.0).view(1, 1, 40, 40)}
    first, second = (model.start(frame, masks, None) for _ in range(2))
    assert [len(cells.unique()) for cells in first] == [1024, 4, 1, 0]
    assert not torch.equal(first[0], second[0])
    memory = model.eval().start(frame, masks, None)
    assert [len(cells) for cells in memory] == [1595, 4, 1, 0]
    assert memory[2].item() == 5 * 40 + 10
    assert [len(cells) for cells in model.start(frame, masks, memory[:2])] == [3190, 8, 1, 0]
    assert len(make_model(scoring_cells=100).eval().start(frame, masks, None)[0].unique()) == 100


@pytest.mark.parametrize(
    ("options", "cues", "calls"),
    [
        ({}, 3, ["global", "local"]),
        ({"previous_matching": "global"}, 3, ["global", "global"]),
        ({"previous_mask": False}, 2, ["global", "local"]),
        ({"first_matching": False}, 2, ["local"]),
        ({"previous_matching": "none"}, 2, ["global"]),
        ({"previous_matching": "none", "previous_mask": False}, 1, ["global"]),
        ({"previous_matching": "none", "first_matching": False, "primed": True}, 1, []),
        ({"primed": True}, 3, ["global", "local"]),
    ],
)
def test_ablation_builds_and_runs_only_enabled_cues(options, cues, calls, monkeypatch):
    called = []
    monkeypatch.setattr(
        module, "compute_global_distances", lambda *a: called.append("global") or compute_global_distances(*a)
    )
    monkeypatch.setattr(
        module, "compute_local_distances", lambda *a: called.append("local") or compute_local_distances(*a)
    )
    model = make_model(**options)
    model.loss_terms(next(iter(make_datamodule().train_dataloader())))["bootstrapped"].backward()
    assert (model.head.own.depthwise.in_channels, called) == (cues, calls)
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)


def test_disabling_every_cue_is_rejected():
    with pytest.raises(InputError, match="needs one of"):
        FEELVOS.needs(first_matching=False, previous_matching="none", previous_mask=False)


def test_primed_model_tracks_before_training():
    data = ScenesVideoDataModule(test_images=2)
    primed, unprimed = (
        Trainer(**QUIET_TRAINER_OPTIONS).test(make_model(primed=x), data, verbose=False)[0]["test/jf"]
        for x in (True, False)
    )
    assert primed > unprimed + 10


def test_paper_optimizer_skips_depthwise_decay_and_clips_each_gradient(monkeypatch):
    model, progress_values = make_model(), []
    monkeypatch.setattr(
        module, "compute_top_k", lambda count, fraction, progress: progress_values.append(progress) or 9
    )
    model.optimisation = Optimisation(optimizer="sgd", lr=1, momentum=0, spare_depthwise=True, clip_norm=1e-4)
    trainer = Trainer(max_steps=2, limit_val_batches=0, enable_checkpointing=False, **QUIET_TRAINER_OPTIONS)
    trainer.fit(model, make_datamodule())
    assert progress_values == [0, 0.5]
    decayed = {
        p for group in trainer.optimizers[0].param_groups if group["weight_decay"] for p in group["params"]
    }
    dense = [m.weight for m in model.modules() if isinstance(m, nn.Conv2d) and m.groups == 1]
    assert decayed == {p for p in dense if p.requires_grad}
    norms = torch.stack([p.grad.norm() for p in model.parameters() if p.requires_grad])
    assert norms.max().item() == pytest.approx(1e-4)
    assert (norms > 0.999e-4).sum() > 5
