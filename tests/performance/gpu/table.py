"""Measures the parts of the GPU table, and formats their rows."""

import json
from contextlib import ExitStack

import numpy as np
import torch

from tests.performance.benchmark import BenchmarkError
from tests.performance.gpu.parts import HOURS_PART, PARTS
from tests.performance.gpu.process import CandidateProcess, open_utilization_reader

HEADER = (
    "Work",
    "Baseline",
    "Samples/s",
    "Ratio",
    "Target",
    "GPU busy",
    "Warm-up",
    "GPU MB",
    "Cores",
    "Notes",
)
"""A cell with two values has ours first."""
TOLERANCES = {"loss": 0.05, "gradient norm": 0.25, "logits": 0.1, "metrics": 0.02}
"""Relative L2 errors. The candidates round differently, and draw other random numbers for dropout."""
COMMAND_LINE_PACKAGES = ("pydantic", "ruamel", "wandb", "albumentations")
TARGET_HOURS = 25


def list_rows(work_directory, options, failures):
    """Yield the cells of each row of `options.gpu_parts` once it is measured. Append errors to `failures`."""
    for names in options.gpu_parts:
        rows = [row for name in names if name != HOURS_PART for row in PARTS[name]]
        yield from measure_part(rows, work_directory, options, failures)
        if HOURS_PART in names:
            cell = format_suite_hours(options.out or work_directory, options)
            yield "The `paper` suite's training steps", "", "", cell, f"{TARGET_HOURS} h", *[""] * 5


def find_missing(candidate, options):
    gpu = [] if options.dry_run else ["gpu"]
    return options.find_missing(*gpu, *COMMAND_LINE_PACKAGES, *candidate.requirements)


def measure_part(rows, work_directory, options, failures):
    """Warm up all candidates of `rows` in parallel, then time one at a time. A report or a cause is kept."""
    candidates = dict.fromkeys(candidate for row in rows for candidate in list_candidates(row))
    reports = {x: f"Not measured: {missing}" for x in candidates if (missing := find_missing(x, options))}
    with ExitStack() as stack:
        processes = {}
        if runnable := [candidate for candidate in candidates if candidate not in reports]:
            from tests.performance.gpu.datasets import write_datasets  # needs the command line's packages

            dataset_names = {candidate.workload.dataset for candidate in runnable} - {""}
            write_datasets(sorted(dataset_names), work_directory / "data", options.dry_run)
            read_utilization = open_utilization_reader()
        for candidate in runnable:
            get_report_path(options.out or work_directory, candidate).unlink(missing_ok=True)
            processes[candidate] = CandidateProcess(candidate, work_directory, options)
            stack.callback(processes[candidate].kill_processes)
        for process in processes.values():
            process.wait_until_ready()
        for row in rows:
            for candidate in (x for x in list_candidates(row) if x not in reports):
                try:
                    reports[candidate] = processes[candidate].measure_window(read_utilization)
                except BenchmarkError as error:
                    reports[candidate] = f"Failed: {error}"
                else:
                    reports[candidate]["device"] = "" if options.dry_run else torch.cuda.get_device_name()
                    path = get_report_path(options.out or work_directory, candidate)
                    path.write_text(json.dumps(reports[candidate]))
            cells = format_row(row, [reports[candidate] for candidate in list_candidates(row)])
            failures += [cell for cell in cells if cell.startswith("Failed")]
            yield cells


def list_candidates(row):
    return [row.ours, row.baseline] if row.baseline else [row.ours]


def get_report_path(directory, candidate):
    return directory / f"{candidate.name}.json"


def compute_errors(ours, baseline):
    """Return the relative L2 error of each check value that both reports have."""
    actual, expected = ours["check_values"], baseline["check_values"]
    return {
        name: np.linalg.norm(np.subtract(actual[name], expected[name])) / np.linalg.norm(expected[name])
        for name in actual
        if name in expected
    }


def format_row(row, reports):
    """`reports` has, for each candidate of `row`, its report or the cause why it has none."""

    def format_values(key, template, divisor=1):
        values = [report.get(key) if isinstance(report, dict) else None for report in reports]
        cells = ["-" if value is None else template.format(value / divisor) for value in values]
        return " / ".join(cells) if set(cells) != {"-"} else ""

    ours, ratio, is_missed = reports[0], "", False
    notes = [ours["mode"]] if isinstance(ours, dict) and ours["mode"] else []
    if causes := [report for report in reports if isinstance(report, str)]:
        ratio = causes[0]
    elif row.baseline:
        errors = compute_errors(*reports)
        notes += [f"{name} error {error:.2%}" for name, error in errors.items()]
        if errors and all(error <= TOLERANCES[name] for name, error in errors.items()):
            speedup = ours["samples_per_second"] / reports[1]["samples_per_second"]
            has_less_memory = ours["gpu_bytes"] < reports[1]["gpu_bytes"]
            ratio = f"{speedup:.2f}x"
            is_missed = speedup < row.target or (row.needs_less_memory and not has_less_memory)
        else:
            ratio = "Failed: the check values differ"
    elif row.target and ours["busy_percent"] is None:
        ratio = "Not measured: no NVML"
    elif row.target:
        is_missed = ours["busy_percent"] < row.target
    target = f"{row.target:g}{'x' if row.baseline else '% busy'}" if row.target else ""
    return (
        row.title,
        row.baseline_title,
        format_values("samples_per_second", "{:.1f}"),
        ratio,
        target + " and less memory" * row.needs_less_memory + ", missed" * is_missed,
        format_values("busy_percent", "{:.0f}%"),
        format_values("warm_up_seconds", "{:.0f} s"),
        format_values("gpu_bytes", "{:,.0f}", 2**20),
        format_values("core_count", "{:.1f}"),
        "; ".join(notes),
    )


def format_suite_hours(directory, options):
    """Sum the hours of every run of `paper`, from the reports in `directory`, if none is missing.

    Runs with the same model, backbone, batch sizes and crop share one measured throughput.
    """
    paths = {row.ours.name: get_report_path(directory, row.ours) for rows in PARTS.values() for row in rows}
    reports = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    if not reports:
        return f"Not measured: {options.find_missing('gpu') or 'no step times'}"
    from benchmarks.planning.suite import Suite

    runs_by_step = {}
    for experiment in Suite.load("paper").experiments:
        recipe, backbone = experiment.resolve_settings().recipe, experiment.settings.get("model.backbone")
        step = experiment.model.name, backbone, recipe.batch_size, recipe.micro_batch_size, recipe.crop
        runs_by_step.setdefault(step, {})[experiment.name] = recipe.steps * recipe.batch_size
    hours, missing, devices = 0, [], set()
    for sample_counts in runs_by_step.values():
        if (name := next(iter(sample_counts))) in reports:
            hours += sum(sample_counts.values()) / reports[name]["samples_per_second"] / 3600
            devices.add(reports[name]["device"])
        else:
            missing.append(name)
    if missing:
        return f"Not measured: no step time of {', '.join(missing)}"
    if len(devices) > 1 or (devices == {""} and not options.dry_run):
        return "Not measured: the step times are not all from one GPU model"
    return f"{hours:.1f} h"
