from torch import nn

from benchmarks.export.tracing import find_untraced_shapes, trace_model
from lightning_modules import SegmentationModule
from tests.support.helpers import make_dataset_info


class WidthBranchModel(SegmentationModule):
    size_multiple = 1

    def __init__(self, data):
        super().__init__(data)
        self.head = nn.Conv2d(3, data.num_classes, 1)

    def forward(self, image):
        logits = self.head(image)
        return -logits if image.shape[3] > 1000 else logits


def test_smallest_probe_size_on_the_untraced_branch_is_found():
    program = trace_model(WidthBranchModel(make_dataset_info(3)).eval(), (35, 51), has_dynamic_size=True)
    assert (1, 33, 1200) in find_untraced_shapes(program)
