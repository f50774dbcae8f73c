from pathlib import Path

import numpy as np

from benchmarks.inference.outputs import PredictionWriter
from datamodules import DatasetInfo


def test_depth_beyond_16_bit_millimeters_is_written_in_meters():
    writer = PredictionWriter(Path("out"), DatasetInfo("outdoor", (), (), depth_cap=80), ["depth"])
    writer.write_prediction("a", np.zeros((1, 1, 3), np.uint8), {"depth": np.float32([[79.5]])})
    assert np.load("out/depth/a.npy").tolist() == [[79.5]]
