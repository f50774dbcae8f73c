"""Groups results into one table per protocol, then orders and labels the rows and picks their references."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.runs.discovery import RunIndex
from benchmarks.runs.experiment_hash import compute_experiment_hash
from benchmarks.runs.protocol import EvaluationProtocol
from benchmarks.runs.result import GALLERY_FILE, Result
from benchmarks.utils.hashing import hash_json

from .estimates import load_estimates
from .rows import ReportRow

MAX_LABEL_SETTINGS = 3


@dataclass(frozen=True)
class ResultTable:
    """The `rows` of one `protocol`, best first, with each model's variants below it."""

    protocol: EvaluationProtocol
    title: str
    rows: list[ReportRow]

    @property
    def has_variants(self) -> bool:
        return any(row.first_result.variant for row in self.rows)


def build_tables(index: RunIndex) -> list[ResultTable]:
    """Return the tables of `index.results`, sorted by protocol."""
    configs = [run.header.config for run in index.unfinished if not run.has_result]
    pending_counts = Counter(compute_experiment_hash(config, index.configs_by_tag) for config in configs)
    results, gallery_paths = _merge_duplicates(index.results)
    rows_by_protocol: dict[EvaluationProtocol, dict[str, ReportRow]] = {}
    all_estimates = load_estimates(results, index)
    for result, gallery_path, estimates in zip(results, gallery_paths, all_estimates, strict=True):
        experiment = compute_experiment_hash(result.config, index.configs_by_tag)
        for protocol in EvaluationProtocol.list_from_result(result):
            rows = rows_by_protocol.setdefault(protocol, {})
            key = hash_json([experiment, *map(result.evaluation.get, ("size", "precision", "code"))])
            while key in rows and rows[key].results[-1].seed == result.seed:
                key += "'"  # a second training of the same seed gets its own row
            row = rows.setdefault(key, ReportRow(protocol.metric_spec))
            row.pending_seed_count = pending_counts[experiment]
            row.results.append(result)
            row.seed_estimates.append(estimates)
            row.gallery_paths.append(gallery_path)
    return [
        ResultTable(protocol, title, _arrange_rows(list(rows_by_protocol[protocol].values())))
        for protocol, title in _create_titles(sorted(rows_by_protocol)).items()
    ]


def _merge_duplicates(results: list[Result]) -> tuple[list[Result], list[Path]]:
    """Sort by seed, and merge copied or repeated evaluations, which may add a gallery or an FPS value."""
    merged: dict[str, Result] = {}
    gallery_paths: dict[str, Path] = {}
    for result in sorted(results, key=lambda result: result.seed or 0):
        # The training time identifies the weights, because no two trainings take equally long.
        key = hash_json([result.config, result.cost.get("seconds"), result.evaluation])
        first = merged.setdefault(key, result)
        if key not in gallery_paths or not gallery_paths[key].exists():
            gallery_paths[key] = result.directory / GALLERY_FILE
        if result.cost.get("frames_a_second") and not first.cost.get("frames_a_second"):
            inputs = result.inputs or first.inputs
            merged[key] = replace(first, cost=result.cost, environment=result.environment, inputs=inputs)
    return list(merged.values()), list(gallery_paths.values())


def _create_titles(protocols: list[EvaluationProtocol]) -> dict[EvaluationProtocol, str]:
    """Titles that would be equal get the fingerprint of their data appended."""
    titles = [
        f"{protocol.title}, {protocol.size_label}" if protocol.metric else protocol.title
        for protocol in protocols
    ]
    return {
        protocol: f"{title}, data {protocol.fingerprint[:6]}" if titles.count(title) > 1 else title
        for protocol, title in zip(protocols, titles, strict=True)
    }


def _arrange_rows(rows: list[ReportRow]) -> list[ReportRow]:
    """Set each row's `reference` and `label`, and return the rows in display order."""
    rows.sort(key=lambda row: (-row.ranking_score, row.first_result.name))
    full_models = [row for row in rows if not row.first_result.variant]
    variants = [row for row in rows if row.first_result.variant]
    for row in rows:
        row.reference = _find_full_model(row, full_models) if row.first_result.variant else full_models[0]
    for name in {row.first_result.name for row in rows}:
        _assign_labels([row for row in rows if row.first_result.name == name])
    ordered = []
    for reference in (*full_models, None):
        ordered += [reference] if reference else []
        ordered += [variant for variant in variants if variant.reference is reference]
    return ordered


def _find_full_model(variant: ReportRow, full_models: list[ReportRow]) -> ReportRow | None:
    """Return the closest row that differs only in `varies`. Old results lack that, and match by name."""
    result = variant.first_result
    matches = [row for row in full_models if result.name == f"{row.first_result.name}+{result.variant}"]
    if result.varies is not None:
        allowed_keys = set(result.varies)
        if any(key == "train" or key.startswith("data.") for key in result.varies):
            allowed_keys.add("data")
        candidates = matches + full_models
        matches = [row for row in candidates if set(variant.get_differing_keys(row)) <= allowed_keys]
    return min(matches, key=lambda row: len(variant.get_differing_keys(row)), default=None)


def _assign_labels(rows: list[ReportRow]) -> None:
    """Distinguish `rows`, which share a name, by their differing settings, or else by a number."""
    differing_keys = dict.fromkeys(key for row in rows for key in rows[0].get_differing_keys(row))
    keys = list(differing_keys)[:MAX_LABEL_SETTINGS]
    suffixes = [", ".join(f"{key} {row.format_setting(key)}" for key in keys) for row in rows]
    for number, (row, suffix) in enumerate(zip(rows, suffixes, strict=True), 1):
        suffix = f"{suffix} #{number}".strip() if suffixes.count(suffix) > 1 else suffix
        row.label = row.first_result.name + (f" ({suffix})" if suffix else "")
