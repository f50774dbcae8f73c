"""The layout of a run directory, and access to its record, results and lock."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from benchmarks.utils.files import PARTIAL_SUFFIX, sanitize_file_name, write_atomically
from benchmarks.utils.locking import Lock, is_lock_held, try_acquire_lock
from datamodules.contract import InputError

from .record import RunRecord
from .result import RESULT_FILE, Result
from .schema import FingerprintUpdates, UpdatesFile, parse_document, read_json, write_json

if TYPE_CHECKING:  # these import torch, which `report` does not need
    from benchmarks.utils.user_code.project import Project

    from .spec import EvaluationSpec, RunSpec


def read_result(path: Path, updates: FingerprintUpdates | None = None) -> Result:
    """Return the result at `path`, with `updates` applied: by default those that its run has saved."""
    updates = updates or RunDirectory.from_result_directory(path.parent).read_fingerprint_updates()
    return Result.from_file(path).apply_updates(updates)


def _create_path_property(file_name: str) -> Any:
    return property(lambda directory: directory.path / file_name)


@dataclass(frozen=True)
class RunDirectory:
    """The run directory at `path`, which need not exist. docs/runs.md describes its files."""

    path: Path

    checkpoint_path = _create_path_property("last.ckpt")
    previous_checkpoint_path = _create_path_property("previous.ckpt")
    record_path = _create_path_property("run.json")
    progress_path = _create_path_property("progress.json")
    content_hashes_path = _create_path_property("photos.txt")
    fingerprint_updates_path = _create_path_property("fingerprints.json")
    unreadable_samples_path = _create_path_property("unreadable.json")
    history_path = _create_path_property("history.csv")
    log_path = _create_path_property("log.txt")
    error_path = _create_path_property("error.txt")
    lock_path = _create_path_property(".lock")

    @classmethod
    def from_result_directory(cls, path: Path) -> Self:
        """Return the run that owns the result in `path`: that directory, or the one above its `scores/`."""
        is_nested = path.parent.name == "scores" and not cls(path).record_path.exists()
        return cls(path.parents[1] if is_nested else path)

    @property
    def tag(self) -> str:
        """The end of the name: `<hash of all but the code>-<hash of the code>`. It identifies the run."""
        return self.path.name.rpartition("_")[2]

    @property
    def has_checkpoint(self) -> bool:
        return self.checkpoint_path.exists() or self.previous_checkpoint_path.exists()

    @property
    def has_result(self) -> bool:
        return (self.path / RESULT_FILE).exists()

    @property
    def has_started(self) -> bool:
        return self.has_checkpoint or self.has_result

    @property
    def saved_progress(self) -> dict[str, Any]:
        """The step and the speed at the last save, read without loading the checkpoint. Empty if unknown."""
        try:
            return read_json(self.progress_path)
        except (OSError, InputError):  # the next save rewrites the file
            return {}

    @property
    def saved_step(self) -> int:
        return self.saved_progress.get("step", 0) if self.has_checkpoint else 0

    def try_lock(self) -> Lock | None:
        """Acquire the lock for training and evaluation, or return None. It ends with its process."""
        return try_acquire_lock(self.lock_path)

    @property
    def is_locked(self) -> bool:
        return is_lock_held(self.lock_path)

    def remove_stale_files(self) -> None:
        """Delete the previous attempt's error reports and partial files. The caller must hold the lock."""
        for path in (self.error_path, self.unreadable_samples_path, *self.path.rglob(f".*{PARTIAL_SUFFIX}")):
            path.unlink(missing_ok=True)

    def write_failure(self, report: str) -> None:
        """Write `report` unless there is one. On several nodes, the first failure causes the others."""
        if not self.error_path.exists():
            with suppress(OSError), write_atomically(self.error_path) as file:
                file.write(report.encode(errors="replace"))

    @property
    def last_failure(self) -> tuple[int, str] | None:
        """The time in nanoseconds and the cause of the last attempt's failure."""
        try:
            cause = self.error_path.read_text("utf-8", "replace").partition("\n")[0]
            return self.error_path.stat().st_mtime_ns, cause
        except OSError:
            return None

    @property
    def trained_on(self) -> dict[str, list[str]]:
        """The training splits by dataset. Empty if this directory has no record."""
        return self.read_record(apply_updates=False).trained_on if self.record_path.exists() else {}

    @property
    def content_hashes(self) -> frozenset[str]:
        """The hashes of the custom images that the weights were trained on."""
        path = self.content_hashes_path
        return frozenset(path.read_text("ascii", "replace").split() if path.exists() else ())

    def read_fingerprint_updates(self) -> FingerprintUpdates:
        """Return the updates in `fingerprints.json`, if it exists."""
        path = self.fingerprint_updates_path
        return read_json(path, UpdatesFile)["updates"] if path.exists() else {}

    def read_record(self, apply_updates: bool = True) -> RunRecord:
        """Return `run.json`: with its current fingerprints if `apply_updates`, or else as stored."""
        record = parse_document(self.record_path, read_json(self.record_path), RunRecord)
        return record.apply_updates(self.read_fingerprint_updates()) if apply_updates else record

    def write_record(self, spec: "RunSpec", project: "Project | None") -> None:
        """Write `run.json` and a copy of the model's `project`. An existing run keeps its first ones."""
        if self.record_path.exists():
            self._record_reuse(spec)
            return
        files = {name: file.content for name, file in project.copied_files.items()} if project else {}
        if spec.content_hashes:
            files[self.content_hashes_path.name] = "\n".join(sorted(spec.content_hashes)).encode()
        for name, content in files.items():
            with write_atomically(self.path / name) as file:
                file.write(content)
        record = RunRecord(
            **spec.get_header_fields(),
            sweep=spec.sweep,
            options=asdict(spec.options),
            trained_on=spec.trained_on,
            data_deviations=spec.data_deviations,
            references=spec.references,
            split=spec.evaluations[0].split,
            data_directory=str(spec.data_directory.absolute()),
            model_file=project.entry_file if project else None,
            source_files={str(path): digest for path, digest in spec.source_digests.items()},
            code_changes=spec.code_changes.digest,
            reused_by=[],
        )
        write_json(self.record_path, record.to_document())

    def _record_reuse(self, spec: "RunSpec") -> None:
        record = self.read_record(apply_updates=False).apply_updates(spec.fingerprint_updates)
        code = spec.fingerprints["code"]
        if code not in (record.fingerprints["code"], *record.reused_by):
            reused_by = [*record.reused_by, code]
            write_json(self.record_path, read_json(self.record_path) | {"reused_by": reused_by})

    @property
    def result_files(self) -> list[Path]:
        paths = [self.path / RESULT_FILE, *sorted(self.path.glob(f"scores/*/{RESULT_FILE}"))]
        return [path for path in paths if path.exists()]

    @property
    def results(self) -> list[Result]:
        return [read_result(path) for path in self.result_files]

    def read_results_for(self, spec: "RunSpec") -> list[Result]:
        """Return the results with the fingerprint updates of `spec`, which may not be saved yet."""
        return [read_result(path, spec.fingerprint_updates) for path in self.result_files]

    def validate_files(self) -> None:
        """Raise `InputError` if the record or a result is corrupt."""
        if self.record_path.exists():
            self.read_record()
        for path in self.result_files:
            read_result(path)

    def list_pending_evaluations(self, spec: "RunSpec") -> list["EvaluationSpec"]:
        """Return the evaluations of `spec` that have no result here."""
        done = [result.evaluation for result in self.read_results_for(spec)]
        return [evaluation for evaluation in spec.evaluations if evaluation.config not in done]

    def choose_result_directory(self, name: str, allow_root: bool = True) -> Path:
        """Return the first directory without a result: this one if `allow_root`, then `scores/<name>[-N]`."""
        if allow_root and not self.has_result:
            return self.path
        stem = sanitize_file_name(name)
        paths = (self.path / "scores" / (stem if number == 1 else f"{stem}-{number}") for number in count(1))
        return next(path for path in paths if not (path / RESULT_FILE).exists())
