"""`densebench data download`: install a built-in dataset, or print the manual steps if it needs a login."""

import textwrap
from pathlib import Path

from rich.filesize import decimal

from benchmarks.utils.console import log_message, print_table
from benchmarks.utils.download_progress import show_download_progress
from benchmarks.utils.locking import try_acquire_lock
from datamodules.contract import create_unknown_name_error
from datamodules.datasets.base import StoredDataset
from datamodules.datasets.registry import DATASETS
from datamodules.download.installer import get_staging_directory, install_dataset
from datamodules.download.urls import ARCHIVES, LICENSE_TERMS, LOGIN_REQUIRED


def main(name: str | None, data_directory: Path | None) -> int:
    """Download the dataset `name` into `data_directory`, or list the choices if `name` is None."""
    data_directory = data_directory or Path("data")
    if name is None:
        _print_choices(data_directory)
        return 0
    if name not in DATASETS:
        raise create_unknown_name_error("built-in dataset", name, DATASETS)
    dataset = DATASETS[name](data_directory)
    if not isinstance(dataset, StoredDataset):
        message = f"{name} is synthetic, so there is nothing to download."
    elif dataset.is_present() and any(map(dataset.has_split, dataset.official_counts)):
        message = f"{name} is already in {data_directory}, and was left unchanged."
        if (staging := get_staging_directory(dataset)).exists():
            message += f" {staging} is from an earlier attempt, and can be deleted."
    elif name in LOGIN_REQUIRED:
        message = _format_manual_steps(dataset)
    else:
        message = _run_installer(dataset)
    log_message(message, stderr=False)
    return 0


def _print_choices(data_directory: Path) -> None:
    rows = []
    for name, dataset_class in DATASETS.items():
        if not dataset_class.is_synthetic:
            sizes = [archive.size for archive in ARCHIVES.get(name, ())]
            qualifier = "about" if all(sizes) else "over"
            size = f"{qualifier} {decimal(sum(sizes))}" if sizes else "needs a login"
            rows.append((name, size, "yes" if dataset_class(data_directory).is_present() else ""))
    print_table(("Dataset", "Download", f"In {data_directory}"), rows)
    log_message("`densebench data download NAME` installs one, or prints the manual steps.", stderr=False)


def _format_manual_steps(dataset: StoredDataset) -> str:
    layout = textwrap.indent(dataset.expected_layout, " " * 5)
    return (
        f"{dataset.name} needs a login, so download it manually. License: {LICENSE_TERMS[dataset.name]}\n"
        f"1. Register at {dataset.download_source}.\n"
        f"2. Download {LOGIN_REQUIRED[dataset.name]}.\n"
        f"3. Extract them in {dataset.data / dataset.name}, as:\n{layout}\n"
        f"4. Check with: densebench data list {dataset.name} --data {dataset.data}"
    )


def _run_installer(dataset: StoredDataset) -> str:
    with show_download_progress() as on_progress:
        item_counts = install_dataset(dataset, try_acquire_lock, on_progress)
    splits = []
    for split, count in item_counts.items():
        official = dataset.official_counts[split]
        splits.append(f"{split} {count}" if count == official else f"{split} {count} instead of {official}")
    return f"{dataset.name} is in {dataset.data / dataset.name}: {', '.join(splits)}."
