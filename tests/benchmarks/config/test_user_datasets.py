import pickle
from pathlib import Path

import numpy as np
import pytest

from benchmarks.config.user_datasets import build_dataset
from datamodules.errors import DataError

SOURCE = """
import numpy as np
from datamodules import DatasetInfo, DenseDataset, Item

class Constant(DenseDataset):
    info = DatasetInfo("constant", ("a", "b"), ((0, 0, 0), (9, 9, 9)))

    def __init__(self, data, label_id=1):
        super().__init__(data)
        self.label_id = label_id

    def list_split(self, split):
        return [Item(split)]

    def read(self, item, fields):
        return {"label": np.full((4, 4), self.label_id), "normals": np.ones((4, 4, 3))}
"""


def build_constant_dataset(**arguments):
    path = Path("constant.py").resolve()
    path.write_text(SOURCE)
    return build_dataset(path, "Constant", Path("data"), arguments)


def test_unpickled_dataset_casts_labels_and_passes_custom_fields_through():
    dataset = pickle.loads(pickle.dumps(build_constant_dataset()))
    sample = dataset.read(dataset.items("train")[0], ["label", "normals"])
    assert (sample["label"].dtype, sample["normals"].shape) == (np.uint8, (4, 4, 3))


def test_inherited_methods_validate_samples():
    dataset = build_constant_dataset(label_id=7)
    with pytest.raises(DataError, match="holds 7"):
        dataset.read_for_training(dataset.items("train")[0], ["label"])
