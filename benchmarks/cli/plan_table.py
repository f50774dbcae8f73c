"""Printing a plan: each run's state, its estimated remaining time, and why a new run is new."""

import textwrap
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from backbones.spec import select_backbone_arguments
from benchmarks.planning.identity import describe_fingerprint
from benchmarks.planning.planned_run import PlannedRun
from benchmarks.planning.planner import Plan
from benchmarks.planning.stored_runs import StoredRun
from benchmarks.utils.console import log_message, print_table
from benchmarks.utils.formatting import format_duration, format_setting
from benchmarks.utils.hashing import hash_json

COLUMNS = ("Run", "Seed", "Splits", "Steps", "Starts from", "State", "Left")
Config = Mapping[str, Any]


class PreviousRuns:
    """The started runs of any suite in the output directory of `plan`. `device=None` matches any device."""

    def __init__(self, plan: Plan, device: str | None) -> None:
        self.plan = plan
        self.device = device

    @cached_property
    def runs(self) -> list[StoredRun]:
        """In order of modification time."""
        runs = [
            run
            for path, run in self.plan.stored_runs.runs.items()
            if run.record and path.parent == self.plan.request.output_directory and run.directory.has_started
        ]
        return sorted(runs, key=lambda run: run.directory.path.stat().st_mtime)

    @cached_property
    def speeds(self) -> dict[str, dict[str, Any]]:
        """The latest `progress.json` on the same devices, by `_hash_workload`."""
        speeds = {}
        for run in self.runs:
            progress = run.directory.saved_progress
            is_comparable = progress.get("devices") == self.plan.request.devices
            if is_comparable and self.device in (None, progress["device"]) and progress["seconds_a_step"]:
                speeds[_hash_workload(run.config)] = progress
        return speeds

    def describe_changes(self, run: PlannedRun) -> str | None:
        """Describe how `run` differs from the most similar previous run with its name and seed."""
        candidates = [
            (_list_differences(previous.config, run.spec.config), previous.directory.path)
            for previous in reversed(self.runs)
            if previous.record
            and (previous.record.name, previous.record.seed) == (run.spec.name, run.spec.seed)
        ]
        differences, path = min(candidates, key=lambda candidate: len(candidate[0]), default=([], None))
        hint = " --reuse would accept that run." if differences == [describe_fingerprint("code")] else ""
        return f"Changed since {path}: {'; '.join(differences)}.{hint}" if differences else None


def _hash_workload(config: Config) -> str:
    """Hash the settings that determine the duration of a step."""
    keys = ("model", "dataset", "batch_size", "micro_batch", "crop")
    settings = {key: value for key, value in config.items() if key in keys or key.startswith("model.")}
    return hash_json([settings, bool(config.get("backbone_lr_factor")), config.get("precision")])


def _list_differences(old: Config, new: Config) -> list[str]:
    old = {"precision": None, **old}  # absent from runs of 0.10.0 and earlier
    keys = [key for key in new if key in old and key != "fingerprints" and old[key] != new[key]]
    differences = [
        f"{key} {format_setting(key, old[key])} -> {format_setting(key, new[key])}" for key in keys
    ]
    for key, fingerprint in new["fingerprints"].items():
        if old["fingerprints"].get(key) != fingerprint and key not in keys:
            differences.append(describe_fingerprint(key))
    return differences


def print_plan(
    plan: Plan,
    stderr: bool,
    queued: Mapping[PlannedRun, str] | None = None,
    device: str | None = None,
    concurrent_runs: int = 1,
) -> None:
    """Print `plan`. `queued` has SLURM's job states; locally, `concurrent_runs` train at once on `device`."""
    for name, dataset_notes in plan.dataset_notes.items():
        log_message("\n  ".join([f"{name}: {dataset_notes[0]}", *dataset_notes[1:]]), stderr, wrap=True)
    previous = PreviousRuns(plan, device)
    rows, notes = [], list[str]()
    estimates: list[tuple[float, str]] = []
    unmeasured_count = 0
    for run in plan.runs:
        state = run.state
        if state == "done":
            rows.append((*_describe_run(run, plan), "done", ""))
            continue
        notes += _list_run_notes(run, state, previous)
        step = run.directory.saved_step
        remaining_time = ""
        if state in ("new", "resumable") and step < run.spec.recipe.steps:
            if speed := previous.speeds.get(_hash_workload(run.spec.config)):
                seconds = (run.spec.recipe.steps - step) * speed["seconds_a_step"]
                estimates.append((seconds, speed["device"]))
                remaining_time = format_duration(seconds)
            else:
                unmeasured_count += 1
        label = (queued or {}).get(run) or ("running" if run.directory.is_locked else state)
        if state == "resumable" and step:
            label += f" at step {step}"
        rows.append((*_describe_run(run, plan), label, remaining_time))
    if rows:
        print_table(COLUMNS, rows, stderr)
    if estimates:
        notes.append(_summarize_estimates(estimates, unmeasured_count, concurrent_runs))
    for download, runs in plan.pending_downloads.items():
        names = ", ".join(dict.fromkeys(run.spec.name for run in runs))
        notes.append(
            f"To download for {names}: {download.weights.url}\n"
            f"  It is saved in {download.path.parent}. Deviation: {download.weights.deviation}."
        )
    for note in notes:
        log_message(note, stderr)
    print_skipped(plan.skipped, stderr)


def print_skipped(skipped: Mapping[str, str], stderr: bool = True) -> None:
    """Print each reason in `skipped` once, with the names of the rows that it applies to."""
    for reason in dict.fromkeys(skipped.values()):
        names = ", ".join(name for name in skipped if skipped[name] == reason)
        log_message(f"Skipped {names}:\n{textwrap.indent(reason, '  ')}\n", stderr)


def _list_run_notes(run: PlannedRun, state: str, previous: PreviousRuns) -> Iterator[str]:
    if state != "new" and run.directory.has_result and not run.is_trained:
        yield f"{run.directory.checkpoint_path} is corrupt or unfinished, so training is completed again."
    if state == "new" and (changes := previous.describe_changes(run)):
        yield f"{run.title} is new. {changes}"
    if failure := run.directory.last_failure:
        yield f"{run.title} failed last time: {failure[1]}"


def _summarize_estimates(
    estimates: list[tuple[float, str]], unmeasured_count: int, concurrent_runs: int
) -> str:
    """`estimates` has each run's remaining seconds, and the device on which its speed was measured."""
    seconds, devices = zip(*estimates, strict=True)
    summary = f"About {format_duration(sum(seconds))} of training is left, at speeds measured on "
    summary += ", ".join(sorted(set(devices)))
    if concurrent_runs > 1:
        wall_seconds = max(sum(seconds) / concurrent_runs, *seconds)
        summary += f": {format_duration(wall_seconds)} with {concurrent_runs} runs at once"
    if unmeasured_count:
        summary += f". That excludes {unmeasured_count} with no measured speed"
    return f"{summary}."


def _describe_run(run: PlannedRun, plan: Plan) -> tuple[str, ...]:
    """Return the cells of the first five `COLUMNS`."""
    spec, recipe = run.spec, run.spec.recipe
    training = f"{recipe.train} with {recipe.mix}" if recipe.mix else recipe.train
    evaluations = ", ".join(
        f"{entry.split_label} ({entry.views})" if entry.views else entry.split_label
        for entry in spec.evaluations
    )
    initial_weights = recipe.init or ", ".join(select_backbone_arguments(spec.config).values()) or "scratch"
    seed = str(spec.seed) if plan.request.seeds != [0] else ""
    return spec.name, seed, f"{training} -> {evaluations}", str(recipe.steps), initial_weights
