"""The data and the destination of a W&B run, shared by live logging, log replay and verification."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.experiment_hash import compute_experiment_hash
from benchmarks.runs.recipe import RunOptions
from benchmarks.runs.result import Result
from datamodules.datasets.registry import DATASETS

from .keys import build_leaderboard_entries, build_result_summary
from .media import build_tables, find_saved_media
from .redaction import Redactor
from .state import Destination, UploadState
from .transaction_log import read_records

DEFAULT_PROJECT = "densebench"


@dataclass(frozen=True)
class RunPayload:
    """A run as W&B receives it. `name`, `group` and the flat `config` are redacted."""

    state: UploadState
    destination: Destination
    log_images: bool | None
    name: str
    group: str | None
    config: dict[str, Any]
    redactor: Redactor

    @classmethod
    def from_run_directory(cls, run_directory: RunDirectory, options: RunOptions | None = None) -> Self:
        """Read the run's record. `options` are those of the running worker, and None in `sync`."""
        state, record = UploadState(run_directory), run_directory.read_record()
        log_images = state.read_settings().get("log_images", record.options.get("log_images"))
        # False persists until a command sets True. True does not extend to a later command's datasets.
        if options is not None and (log_images or options.log_images is not None):
            log_images = options.log_images

        settings = {key: value for key, value in record.config.items() if key != "fingerprints"}
        settings |= {f"fingerprints.{key}": value for key, value in record.fingerprints.items()}
        settings |= {"name": record.name, "variant": record.variant, "suite": record.suite}
        settings["sweep"] = record.sweep or record.suite
        settings["row"] = f"{record.name} {compute_experiment_hash(record.config, {})[:4]}"
        redactor = Redactor(record.config)
        settings = redactor.redact_value(settings)
        return cls(
            state=state,
            destination=_resolve_destination(state),
            log_images=log_images,
            name=f"{settings['name']} seed {record.seed}",
            group=settings["sweep"],
            config={key.replace(".", "_"): value for key, value in settings.items()},  # W&B nests at a dot
            redactor=redactor,
        )

    def get_prefix(self, result: Result) -> str:
        """Return the key prefix of `result`: `test` for a run's first evaluation, else `scores/NAME`."""
        is_first = result.directory == self.state.run_directory.path
        return "test" if is_first else f"scores/{result.directory.name}"

    def allows_images(self, result: Result) -> bool:
        """Return whether images and videos of the dataset that `result` evaluates may be logged."""
        return result.evaluation["dataset"] in DATASETS if self.log_images is None else self.log_images

    def select_results(self, logged_keys: Collection[str], include_unlogged: bool) -> list[Result]:
        """Return the results that have summary keys among `logged_keys`.

        `include_unlogged` adds the other results, except those of `densebench evaluate`, which logs nothing.
        """
        return [
            result
            for result in self.state.run_directory.results
            if f"{self.get_prefix(result)}/split" in logged_keys
            or (include_unlogged and result.command[1:2] != ("evaluate",))
        ]

    def build_summary(self, results: list[Result]) -> dict[str, Any]:
        """Return the redacted W&B summary of `results`."""
        summary: dict[str, Any] = {}
        for result in results:
            prefix = self.get_prefix(result)
            cost_prefix = "cost" if prefix == "test" else f"{prefix}/cost"
            summary |= {f"{cost_prefix}/{key}": value for key, value in result.cost.items()}
            summary |= {f"{prefix}/{key}": value for key, value in build_result_summary(result).items()}
            summary |= build_leaderboard_entries(result)
        return {key: self.redactor.redact_value(value) for key, value in summary.items()}

    def list_media_keys(self, result: Result) -> list[str]:
        """Return the history keys of the tables of `result`, and of its images if they are allowed."""
        names = [*build_tables(result), *(find_saved_media(result) if self.allows_images(result) else ())]
        return [f"{self.get_prefix(result)}/{name}" for name in names]


def _resolve_destination(state: UploadState) -> Destination:
    """WANDB_ENTITY and WANDB_PROJECT take precedence over the run's previous destination."""
    if settings := state.read_settings():
        entity, project = settings["entity"], settings["project"]
    else:
        records = (record for log in reversed(state.list_logs()) for record in read_records(log))
        run = next((record.run for record in records if record.HasField("run")), None)
        entity = run.entity if run else None
        # Under WANDB_SWEEP_ID, the client replaced the project of a 0.8.0 log.
        project = run.project if run and not run.sweep_id else None
    return Destination(
        os.environ.get("WANDB_ENTITY") or entity or None,
        os.environ.get("WANDB_PROJECT") or project or DEFAULT_PROJECT,
    )
