"""Reads `report.csv`."""

import csv
from pathlib import Path


def read_report_csv(output_directory="runs"):
    """Return the records of the existing report."""
    with Path(output_directory, "report.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def get_report_columns(cli, *columns):
    """Run `densebench report`, and return the values of `columns` for each record."""
    cli("report").assert_success()
    return [tuple(record[column] for column in columns) for record in read_report_csv()]
