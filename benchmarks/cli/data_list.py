"""`densebench data list`: the installed datasets, and where to get the others."""

from pathlib import Path

from benchmarks.config.datasets import open_dataset, resolve_data_directory, resolve_dataset_reference
from benchmarks.utils.console import log_message, print_table
from datamodules.contract import InputError
from datamodules.datasets.base import DataUnavailableError
from datamodules.datasets.registry import DATASETS


def main(name: str | None, data_directory: Path | None) -> int:
    """Print the state of the dataset `name`, or of every built-in one. Returns 2 if any is invalid."""
    data_directory = resolve_data_directory(data_directory)
    rows, notes = [], []
    status = 0
    for reference in [resolve_dataset_reference(name, Path(), data_directory)] if name else DATASETS:
        dataset = open_dataset(reference, data_directory, {})
        splits = {s: count for s, count in dataset.official_counts.items() if s not in dataset.parent_splits}
        counts = class_count = ""
        try:
            class_count = str(dataset.info.num_classes or "")
            present = [split for split in splits if dataset.has_split(split)]
            if not present:
                raise dataset.create_not_found_error("the data")
            counts = ", ".join(f"{split} {len(dataset.items(split))}" for split in present)
            if deviations := dict.fromkeys(text for s in present for text in dataset.list_deviations(s)):
                notes.append(f"{dataset.name} deviates from the official data: {'; '.join(deviations)}.")
            notes += [*dict.fromkeys(dataset.get_unavailable_fields().values()), *dataset.notes]
            state = "built in" if dataset.is_synthetic else "found"
        except DataUnavailableError as error:
            state = "not found"
            notes.append(str(error))
        except InputError as error:
            state = "invalid"
            status = 2
            notes.append(str(error))
        official_counts = ", ".join(f"{split} {count}" for split, count in splits.items() if count)
        rows.append((dataset.name, state, class_count, counts, official_counts))
    print_table(("Dataset", "State", "Classes", "Images or videos", "Official"), rows)
    for note in notes:
        log_message(f"{note}\n", stderr=False)
    return status
