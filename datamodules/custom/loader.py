"""Opens a user's directory as an image or video dataset."""

import os
from pathlib import Path

from datamodules.contract import InputError
from datamodules.datasets.registry import DATASETS
from datamodules.errors import ErrorCollector, raise_collected_errors

from .images import CustomImageDataset
from .layout import DatasetLayout
from .videos import CustomVideoDataset


def own_folder(directory: Path | str) -> CustomImageDataset | CustomVideoDataset:
    """Return the dataset in `directory`. One `InputError` lists all errors in its layout and its masks."""
    with raise_collected_errors() as errors:
        return load_custom_dataset(Path(directory).expanduser(), errors)


def load_custom_dataset(root: Path, errors: ErrorCollector) -> CustomImageDataset | CustomVideoDataset:
    """Return the dataset in `root`, and report to `errors` those errors that leave the rest usable."""
    from .config import DatasetConfig  # imports pydantic, which is slow and which most commands do not need

    if not root.is_dir():
        raise InputError(f"{root}: no such directory.")
    name = Path(os.path.normpath(root.absolute())).name
    layout = DatasetLayout(root, DatasetConfig.from_directory(root))
    dataset_class = CustomVideoDataset if layout.has_videos else CustomImageDataset
    dataset = dataset_class(get_custom_dataset_name(name), layout, errors)
    if name in DATASETS:
        dataset.notes.append(f"For the official protocol, use --datasets {name} --data {root.parent}.")
    return dataset


def get_custom_dataset_name(name: str) -> str:
    """Prefix `name` if a built-in dataset has it, because its recipes and published results do not apply."""
    return f"own-{name}" if name in DATASETS else name
