"""GFLOPs and FPS of an evaluation."""

import pytest
import torch
import torch.nn.functional as F

from backbones import skip_pretrained_weights
from benchmarks.callbacks.inference_cost import count_prediction_gflops
from lightning_modules import SegmentationModule
from lightning_modules.pidnet import PIDNetS
from tests.support.fault_injection import FAULT_MODEL_SOURCE, build_bench_command, inject_fault
from tests.support.helpers import get_only_run, make_dataset_info, read_result_json, write_tiny


def count_gflops_at(model, height, width):
    image = torch.zeros(1, 3, height, width, dtype=torch.uint8, device=model.device)
    return count_prediction_gflops(model.eval(), [{"image": image}])


def test_gflops_are_multiply_accumulates_as_in_the_paper():
    with skip_pretrained_weights():
        model = PIDNetS(make_dataset_info(19)).to("meta")
    assert count_gflops_at(model, 1024, 2048) == pytest.approx(47.2, abs=0.05)


def test_gflops_include_fused_attention():
    class AttentionModel(SegmentationModule):
        def forward(self, image):
            tokens = image.flatten(2).transpose(1, 2)[:, None].contiguous()
            output = F.scaled_dot_product_attention(tokens, tokens, tokens)
            return output[:, 0].transpose(1, 2).reshape(image.shape)

    assert count_gflops_at(AttentionModel(make_dataset_info(3)), 32, 32) == 2 * 1024 * 1024 * 3 / 1e9


def test_fps_includes_prediction_and_excludes_metric_computation(cli):
    slow_metrics = """
    def validation_step(self, batch, batch_index):
        predictions = super().validation_step(batch, batch_index)
        time.sleep(1)
        return predictions
"""
    inject_fault("not self.training", "time.sleep(0.1)")
    model = write_tiny(FAULT_MODEL_SOURCE + slow_metrics)
    cli(*build_bench_command(model, steps=1, validations=0, scoring_images=2)).assert_success()
    assert 1 < read_result_json(get_only_run())["cost"]["frames_a_second"] < 10
