"""A project's saved workspace. As a program, this module creates or updates it and prints its URL."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
from wandb_workspaces.workspaces import Section, Workspace, WorkspaceSettings

from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.discovery import RunIndex
from benchmarks.runs.history import read_history_file
from benchmarks.runs.protocol import EvaluationProtocol
from benchmarks.utils.formatting import parse_breakdown_name
from benchmarks.utils.hashing import hash_json
from lightning_modules.metrics.spec import MetricSpec, get_metric_spec

from . import keys
from .state import Destination, UploadState, find_uploaded_runs
from .wandb_internals import set_view_id

WORKSPACE_NAME = "densebench"
MAX_RUN_COUNT = 100
BAR_PLOT_OPTIONS: dict[str, Any] = {
    "groupby": "row",  # the seeds of an experiment are shown as their mean and range
    "groupby_aggfunc": "mean",
    "groupby_rangefunc": "minmax",
    "max_runs_to_show": MAX_RUN_COUNT,
    "max_bars_to_show": 10 * MAX_RUN_COUNT,
}


def build_sections(runs: Iterable[RunDirectory]) -> list[Section]:
    """Return panels for the keys that `runs` have logged. Only results of `densebench bench` are logged."""
    index = RunIndex.from_runs(runs)
    results = [result for result in index.results if result.command[1:2] == ("bench",)]
    protocols: set[EvaluationProtocol] = set()
    logged_keys: dict[str, Any] = {}  # ordered, which orders the bars
    for result in results:
        run = RunDirectory.from_result_directory(result.directory)
        for row in (index.try_read(read_history_file, run.history_path) or {}).values():
            logged_keys |= row
        logged_keys |= keys.build_leaderboard_entries(result)
        for protocol in keys.list_ranked_protocols(result):
            protocols.add(protocol)
            if result.directory == run.path:
                logged_keys[f"test/{keys.get_media_key(result.get_metric_spec(protocol.metric))}"] = None
    specs = [spec for result in results for spec in result.metric_specs]
    sections: dict[str, list[Any]] = {}
    for protocol in sorted(protocols):
        name = f"{protocol.title}, {protocol.size_label} ({protocol.key[-4:]})"
        sections[name] = _build_leaderboard_panels(protocol, specs, list(logged_keys))
    primary_specs = keys.list_primary_specs(specs)
    sections["Curves"] = [
        panels.LinePlot(title=key, x=keys.STEP_KEY, y=[key], title_x="step", max_runs_to_show=MAX_RUN_COUNT)
        for key in (*(f"val/{spec.key}" for spec in primary_specs), "train/loss", "train/lr")
        if key in logged_keys
    ]
    sections["Predictions"] = [
        panels.MediaBrowser(title=key, media_keys=[key], grid_x_axis="run", grid_y_axis="index")
        for key in dict.fromkeys(f"test/{keys.get_media_key(spec)}" for spec in primary_specs)
        if key in logged_keys
    ]
    return [Section(name=name, panels=content, is_open=True) for name, content in sections.items() if content]


def _build_leaderboard_panels(
    protocol: EvaluationProtocol, specs: list[MetricSpec], logged_keys: list[str]
) -> list[Any]:
    spec = get_metric_spec(protocol.metric, specs)
    metric_key = keys.format_leaderboard_key(protocol, spec.key)
    title = f"Leaderboard: {spec.label}"
    plots: list[Any] = [panels.BarPlot(title=title, metrics=[metric_key], **BAR_PLOT_OPTIONS)]
    for name, label in keys.COST_LABELS.items():
        if (cost_key := keys.format_leaderboard_key(protocol, name)) in logged_keys:
            title = f"{spec.label} against {label}"
            plots.append(panels.ScatterPlot(title=title, x=cost_key, y=metric_key, log_x=True))
    prefix = keys.format_leaderboard_key(protocol, f"{spec.breakdown_key}/")
    if breakdown_keys := [key for key in logged_keys if key.startswith(prefix)]:
        metric, grouping = parse_breakdown_name(spec.breakdown_key)
        title = f"{get_metric_spec(metric, specs).label} by {grouping}"
        plots.append(panels.BarPlot(title=title, metrics=[*breakdown_keys], **BAR_PLOT_OPTIONS))
    return plots


def save_workspace(sections: list[Section], destination: Destination) -> str:
    """Merge `sections` into the saved workspace and return its URL. Only same-titled panels are replaced."""
    workspace = _load_or_create_workspace(destination)
    for section in sections:
        existing = next((other for other in workspace.sections if other.name == section.name), None)
        if existing is None:
            workspace.sections.append(section)
            continue
        new_panels = {getattr(panel, "title", None): panel for panel in section.panels}
        updated_panels = [new_panels.pop(getattr(panel, "title", None), panel) for panel in existing.panels]
        existing.panels = [*updated_panels, *new_panels.values()]
    return workspace.save().url


def _load_or_create_workspace(destination: Destination) -> Workspace:
    """The URL depends on `destination` alone, so every machine and every `--out` finds the same workspace."""
    entity, project = str(destination.entity), destination.project
    settings = WorkspaceSettings(x_axis=keys.STEP_KEY, max_runs=MAX_RUN_COUNT)
    workspace = Workspace(entity=entity, project=project, name=WORKSPACE_NAME, settings=settings)
    set_view_id(workspace, hash_json([WORKSPACE_NAME, entity, project])[:11])
    try:
        return Workspace.from_url(workspace.url)
    except ValueError as error:
        if "not found in project" not in str(error):
            raise
        return workspace


def main(output_directory: Path) -> None:
    """Save one workspace per project, which names only the datasets and classes of that project's runs."""
    if wandb.setup().settings.mode != "online" or not wandb.login(prompt=False, verify=False):
        return
    api, runs_by_destination = wandb.Api(), defaultdict(list)
    for run in find_uploaded_runs(output_directory):
        settings = UploadState(run).read_settings()
        entity = settings["entity"] or api.settings["entity"] or api.default_entity
        runs_by_destination[Destination(entity, settings["project"])].append(run)
    for destination, runs in runs_by_destination.items():
        if sections := build_sections(runs):
            print(save_workspace(sections, destination))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
