"""The notes below a table: a row's source, deviations and differences from its reference."""

from contextlib import suppress
from dataclasses import replace

from benchmarks.runs.directory import RunDirectory, read_result
from benchmarks.runs.result import RESULT_FILE, Result
from datamodules.contract import InputError, format_list
from lightning_modules.metrics.spec import MetricSpec

from .rows import ReportRow

SINGLE_SEED_NOTE = (
    "With one seed, the variance between trainings is unknown: another seed may rank differently."
)
METHOD_NOTE = (
    "Each value is the mean over seeds ± their standard deviation. Its 95% interval is a bootstrap over the "
    "evaluated images or videos, and with several seeds includes their variance. A difference is paired on "
    "the same images, and is not significant if its interval contains 0. Images are treated as independent, "
    "so intervals are too narrow for correlated frames. The gap to a published value is shown only for a "
    "row without deviations or caveats."
)
NON_RECIPE_KEYS = (
    "model",
    "code",
    "init",
    "weights",
    "scoring_size",
    "evaluation_code",
    "evaluation_precision",
)


def build_notes(row: ReportRow) -> list[str]:
    """Return the notes on `row` as sentences, without duplicates."""
    first = row.first_result
    notes = [_describe_submission(result) for result in row.results if result.submission]
    notes += [note for result in row.results for note in result.exclusions]
    if any(map(_was_retrained, row.results)):
        notes.append("The weights of the run's first evaluation were lost, and these were retrained.")
    if "depth" in first.inputs:
        notes.append("Its inputs include depth.")
    notes += filter(None, map(_describe_training_device, row.results))
    if first.source and row.published:
        specs = [spec for spec in map(first.get_metric_spec, row.published) if not spec.is_primary]
        others = ", ".join(f"{spec.label} {row.published[spec.key]:g}" for spec in specs)
        notes.append(f"Published in {first.source}" + (f", with {others}." if others else "."))
    if row.source_note:
        notes.append(row.source_note)
    if first.variant:
        notes += _describe_variant(row)
    else:
        notes += _list_deviations(row.deviations) + _describe_differences(row, get_recipe_differences(row))
    return list(dict.fromkeys(notes))


def build_result_notes(result: Result) -> list[str]:
    """Return the notes on all tasks of `result`, which is compared with no other result."""
    return build_notes(ReportRow(MetricSpec("", ""), [replace(result, variant=None)]))


def get_recipe_differences(row: ReportRow) -> list[str]:
    """Return the recipe keys in which `row` differs from its reference. A variant differs by design."""
    if not (row.reference and row.metric.key) or row.first_result.variant:
        return []
    if row.first_result.seed is None or row.reference.first_result.seed is None:  # trained elsewhere
        return []
    keys = row.get_differing_keys(row.reference)
    return [key for key in keys if key not in NON_RECIPE_KEYS and "." not in key]


def _describe_submission(result: Result) -> str:
    from datamodules.datasets.registry import DATASETS  # imports OpenCV, which most reports do not need

    note = getattr(DATASETS.get(result.evaluation["dataset"]), "submission_note", "")
    path = result.directory / str(result.submission)
    return f"Submit {path} once that is possible: {note}." if note else f"Submit {path}"


def _describe_variant(row: ReportRow) -> list[str]:
    """Deviations that are shared with the full model get the same note, and thus the same number."""
    if not (full_model := row.reference):
        return [*_list_deviations(row.deviations), "Its full model has no result here to compare with."]
    shared = full_model.deviations if set(full_model.deviations) <= set(row.deviations) else []
    additional = [deviation for deviation in row.deviations if deviation not in shared]
    keys = row.get_differing_keys(full_model)
    keys = [key for key in keys if not any(text.startswith(f"{key} ") for text in additional)]
    notes = _list_deviations(shared) + _list_deviations(additional, "Deviations of the variant")
    return notes + _describe_differences(row, keys)


def _list_deviations(deviations: list[str], title: str = "Deviations") -> list[str]:
    return [f"{title}: {'; '.join(deviations)}."] if deviations else []


def _describe_differences(row: ReportRow, keys: list[str]) -> list[str]:
    if not (keys and row.reference):
        return []
    changes = (f"{key} {row.format_setting(key)} (not {row.reference.format_setting(key)})" for key in keys)
    return [f"Unlike {row.reference.label}, it has {format_list(changes, 6)}."]


def _describe_training_device(result: Result) -> str | None:
    """`result.environment` has the evaluation's device, but the training time may come from another."""
    progress = RunDirectory.from_result_directory(result.directory).saved_progress
    device = str(progress.get("device", ""))
    device_count = progress.get("devices", 1)
    if device_count == 1 and result.environment["device"].startswith(device):
        return None
    return f"Trained on {device_count} x {device}."


def _was_retrained(result: Result) -> bool:
    """Compare the training time, which identifies the weights, with that of the run's first result."""
    run = RunDirectory.from_result_directory(result.directory)
    if run.path != result.directory:
        with suppress(OSError, InputError):
            return read_result(run.path / RESULT_FILE).cost.get("seconds") != result.cost.get("seconds")
    return False
