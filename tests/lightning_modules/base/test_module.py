"""`BenchmarkModule`: preprocessing, the default loss, logging and checkpoints."""

import math
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import yaml
from lightning.pytorch.loggers import CSVLogger
from torch import nn

from backbones import Backbone
from datamodules import IGNORE_INDEX, InputError, Scenes
from lightning_modules import SegmentationModule
from tests.support.helpers import make_dataset_info
from tests.support.small_model import SmallModel, fit_one_step


class BrightestChannel(SegmentationModule):
    """Predicts the brightest channel, at stride 4."""

    def forward(self, image):
        self.last_input = image
        return F.avg_pool2d(image, 4)


@pytest.mark.parametrize(("size", "scoring_size"), [((33, 47), None), ((512, 683), None), ((512, 683), 341)])
def test_prediction_is_aligned_with_image(size, scoring_size):
    target = torch.zeros(1, *size, dtype=torch.long)
    top, left = (side // 16 * 8 for side in size)
    target[:, top:], target[:, :, left:] = 1, 2
    model = BrightestChannel(make_dataset_info(3)).eval()
    model.scoring_size = scoring_size
    predicted = model.predict({"image": 255 * F.one_hot(target).permute(0, 3, 1, 2).byte()})["segmentation"]
    assert torch.equal(predicted[0, 0], target[0, 0].byte())
    assert torch.equal(predicted[0, :, 0], target[0, :, 0].byte())
    assert max(model.last_input.shape) < (scoring_size or max(size)) + 32


def test_input_is_normalized_by_backbone_or_imagenet_and_zero_padded():
    model = BrightestChannel(make_dataset_info(3)).eval()
    white = {"image": torch.full((1, 3, 30, 32), 255, dtype=torch.uint8)}
    model.predict(white)
    assert model.last_input[0, :, 0, 0].tolist() == pytest.approx(
        [0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225]
    )
    assert not model.last_input[..., 30:, :].any()
    model.backbone = Backbone("vit_tiny_patch16_224@random", [16])
    model.predict(white)
    assert model.last_input[0, :, 0, 0].tolist() == [1, 1, 1]


def test_default_loss_averages_over_labeled_pixels():
    model, outputs = BrightestChannel(make_dataset_info(3)), {"segmentation": torch.zeros(1, 3, 1, 2)}
    terms = model.loss(outputs, {"label": torch.tensor([[[1, IGNORE_INDEX]]])})
    assert terms["cross_entropy"] == pytest.approx(math.log(3))
    assert model.loss(outputs, {"label": torch.full((1, 1, 2), IGNORE_INDEX)})["cross_entropy"] == 0


def test_wrong_channel_count_is_rejected():
    with pytest.raises(InputError, match=r"3 channels.*5 classes"):
        BrightestChannel(make_dataset_info(5)).eval().predict(
            {"image": torch.zeros(1, 3, 8, 8, dtype=torch.uint8)}
        )


def test_path_argument_is_saved_as_string():
    fit_one_step(SmallModel(Scenes.info, Path("a/b"), width=3, color="red")).save_checkpoint("saved.ckpt")
    expected = {"notes": "a/b", "width": 3, "pooled": False, "color": "red"}
    assert torch.load("saved.ckpt", weights_only=True)["densebench"]["arguments"] == expected
    assert SmallModel.load_from_checkpoint("saved.ckpt").arguments == expected


def test_checkpoint_without_depth_fields_loads():
    fit_one_step(SmallModel(Scenes.info)).save_checkpoint("saved.ckpt")
    checkpoint = torch.load("saved.ckpt")
    data = checkpoint["densebench"]["data"]
    checkpoint["densebench"]["data"] = {
        k: data[k] for k in ("name", "classes", "colours", "fields", "protocol")
    }
    torch.save(checkpoint, "first.ckpt")
    assert SmallModel.load_from_checkpoint("first.ckpt").data.classes == Scenes.info.classes


def test_layer_named_like_a_method_is_rejected():
    model = SmallModel(Scenes.info)
    model.loss = nn.CrossEntropyLoss(label_smoothing=0.1)
    with pytest.raises(InputError, match=r"self\.loss is the name of a method"):
        fit_one_step(model)


def test_batch_norm_on_single_value_raises_input_error():
    with pytest.raises(InputError, match="at least 2"):
        fit_one_step(SmallModel(Scenes.info, pooled=True), batch_size=1)


def test_logger_receives_hyperparameters_and_training_metrics():
    logger = CSVLogger("logs")
    fit_one_step(SmallModel(Scenes.info, Path("a/b"), width=3), logger=logger, log_every_n_steps=1)
    hyperparameters = yaml.safe_load(Path(logger.log_dir, "hparams.yaml").read_text())
    assert hyperparameters == {"notes": "a/b", "width": 3, "pooled": False}
    header = Path(logger.log_dir, "metrics.csv").read_text().splitlines()[0]
    assert {"train/cross_entropy", "train/loss", "train/lr"} < set(header.split(","))


def test_callback_metrics_are_equal_with_step_logging_off():
    metrics = []
    for interval in (0, 1):
        torch.manual_seed(0)
        metrics.append(fit_one_step(SmallModel(Scenes.info), log_every_n_steps=interval).callback_metrics)
    assert metrics[0].keys() == {"train/cross_entropy", "train/loss", "train/lr"}
    torch.testing.assert_close(*metrics, rtol=0, atol=0)
