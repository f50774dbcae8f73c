"""`densebench data check`: all the errors of a dataset, its class frequencies and a contact sheet."""

import textwrap
from pathlib import Path
from warnings import catch_warnings

import numpy as np

from benchmarks.config import datasets
from benchmarks.utils.console import log_message, print_table
from benchmarks.utils.files import sanitize_file_name, write_atomically
from benchmarks.visualization.contact_sheet import draw_contact_sheet
from datamodules.contract import IGNORE_INDEX, InputError
from datamodules.custom.layout import VALIDATION_REPORT_FILE_NAME
from datamodules.custom.loader import load_custom_dataset
from datamodules.datasets.base import DenseDataset
from datamodules.datasets.registry import DATASETS
from datamodules.errors import ErrorCollector
from datamodules.validation.validator import DatasetValidator

MAX_MESSAGES_PER_CODE = 10


def main(name: str | None, data_directory: Path | None, output_directory: Path) -> int:
    """Validate the dataset `name`, or every installed one. Returns 2 if any has an error."""
    data_directory = datasets.resolve_data_directory(data_directory)
    if name:
        references = [datasets.resolve_dataset_reference(name, Path(), data_directory)]
    else:
        references = datasets.list_installed_datasets(data_directory)
    if not references:
        raise InputError(f"No built-in dataset is in {data_directory}. Name a custom directory to check it.")
    error_count = sum(_check_dataset(reference, data_directory, output_directory) for reference in references)
    return 2 if error_count else 0


def _check_dataset(reference: str, data_directory: Path, output_directory: Path) -> int:
    """Print and write the report of one dataset, and return its number of errors."""
    name = datasets.get_dataset_name(reference)
    log_message(f"Reading {name}.")
    errors = ErrorCollector()
    warnings = ErrorCollector()
    validator = None
    with errors.catch_errors(), catch_warnings(record=True) as python_warnings:
        validator = DatasetValidator(_open_dataset(reference, data_directory, errors), errors, warnings)
        if not (validator.splits or errors.code_by_message):
            raise validator.dataset.create_not_found_error("the data")
    for warning in python_warnings:
        warnings.report_error(str(warning.message), warning.category.__name__)
    if validator and validator.splits:
        _print_statistics(validator)
    _print_messages(name, "error", errors)
    _print_messages(name, "warning", warnings)
    if not errors.code_by_message:
        log_message(f"{name} has no errors.", stderr=False)

    directory = output_directory / "checks" / sanitize_file_name(name)
    report = "".join(f"{message}\n" for message in [*errors.code_by_message, *warnings.code_by_message])
    with write_atomically(directory / VALIDATION_REPORT_FILE_NAME) as file:
        file.write(report.encode(errors="backslashreplace"))
    if report:
        log_message(f"The complete list is in {directory / VALIDATION_REPORT_FILE_NAME}.")
    if validator and (sheet := draw_contact_sheet(validator)):
        with write_atomically(directory / "sheet.jpg") as file:
            sheet.save(file, "JPEG", quality=90, subsampling=0)
        log_message(f"See how the files are decoded in {directory / 'sheet.jpg'}.")
    return len(errors.code_by_message)


def _open_dataset(reference: str, data_directory: Path, errors: ErrorCollector) -> DenseDataset:
    if reference in DATASETS or datasets.get_dataset_file(reference):
        return datasets.open_dataset(reference, data_directory, {})
    return load_custom_dataset(Path(datasets.shorten_reference(reference)), errors)


def _print_messages(name: str, noun: str, collector: ErrorCollector) -> None:
    if count := len(collector.code_by_message):
        messages = collector.format_summary(MAX_MESSAGES_PER_CODE)
        bullets = "".join(f"- {textwrap.indent(message, '  ').lstrip()}\n" for message in messages)
        log_message(f"{name} has {count:,} {noun}{'' if count == 1 else 's'}:\n{bullets}", stderr=False)


def _print_statistics(validator: DatasetValidator) -> None:
    dataset = validator.dataset
    splits = validator.splits
    for note in dataset.notes:
        log_message(note, stderr=False, wrap=True)
    rows = [(dataset.item_unit, *(f"{len(items):,}" for items in splits.values()), "")]
    if validator.get_samples_with("objects"):
        object_counts = (sum(map(len, validator.get_object_ids(split).values())) for split in splits)
        rows.append(("objects", *(f"{count:,}" for count in object_counts), ""))
    if validator.get_samples_with("depth_truth"):
        cells = []
        for split in splits:
            depths = [sample.median_depth for sample in validator.get_samples_with("depth_truth", split)]
            cells.append(f"{np.median(depths):.3g} m" if depths else "")
        rows.append(("median depth", *cells, ""))
    if validator.get_samples_with("label"):
        totals = [validator.get_pixel_counts(split).sum(0) for split in splits]
        image_counts = (validator.get_pixel_counts() > 0).sum(0)
        names = dict(enumerate(dataset.info.classes))
        if image_counts[IGNORE_INDEX]:
            names[IGNORE_INDEX] = "(ignored)"
        for index, name in names.items():
            shares = (f"{100 * total[index] / total.sum():.2f}%" if total.any() else "" for total in totals)
            rows.append((name, *shares, f"{image_counts[index]:,}"))
    print_table((dataset.name, *splits, "In images"), rows)
