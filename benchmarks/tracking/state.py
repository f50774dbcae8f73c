"""The W&B state in a run directory: the run id, the destination, the logs and their upload markers."""

import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.discovery import find_runs
from benchmarks.runs.schema import read_json, write_json
from benchmarks.utils.files import write_atomically
from benchmarks.utils.hashing import hash_json


class Destination(NamedTuple):
    """Where a run is uploaded. An `entity` of None selects the login's default entity."""

    entity: str | None
    project: str


class StoredSettings(TypedDict):
    """The content of `wandb/upload.json`."""

    entity: str | None
    project: str
    log_images: bool | None


@dataclass(frozen=True)
class UploadState:
    """Access to the W&B files of `run_directory`."""

    run_directory: RunDirectory

    @property
    def directory(self) -> Path:
        return self.run_directory.path / "wandb"

    @property
    def incomplete_marker(self) -> Path:
        """Exists from the start of a logging session until the session finishes."""
        return self.directory / "incomplete"

    @property
    def settings_file(self) -> Path:
        return self.directory / "upload.json"

    @property
    def id_file(self) -> Path:
        return self.run_directory.path / "wandb-id.txt"

    def get_run_id(self) -> str:
        """Return the W&B run id, which the first call generates."""
        if not self.id_file.exists():
            self._write_run_id(secrets.token_hex(8))
        return self.id_file.read_text().strip()

    def replace_run_id(self) -> None:
        """Replace the id of a deleted run. Every copy of the run directory derives the same new id."""
        self._write_run_id(hash_json(self.get_run_id()))

    def _write_run_id(self, run_id: str) -> None:
        with write_atomically(self.id_file) as file:
            file.write(run_id.encode())

    def read_settings(self) -> dict[str, Any]:
        """Return the `StoredSettings` of the latest session. 0.8.0 stored none."""
        return read_json(self.settings_file, StoredSettings) if self.settings_file.exists() else {}

    def write_settings(self, destination: Destination, log_images: bool | None) -> None:
        """Store `destination` and `log_images` for later sessions and for `densebench sync`."""
        write_json(self.settings_file, destination._asdict() | {"log_images": log_images})

    def list_logs(self) -> list[Path]:
        """Return the directories of the online and offline logs, oldest first."""
        return sorted(self.directory.glob("*run-*/"), key=lambda path: path.name.removeprefix("offline-"))

    def list_offline_logs(self) -> list[Path]:
        """Return the directories of the offline logs, oldest first."""
        return sorted(self.directory.glob("offline-run-*/"))

    def list_pending_logs(self) -> list[Path]:
        """Return the offline logs without a `.synced` marker. The marker does not prove an upload."""
        return [log for log in self.list_offline_logs() if not any(log.glob("*.synced"))]

    def mark_synced(self, logs: list[Path]) -> None:
        """Write the `.synced` marker of each of `logs`."""
        for log in logs:
            log_file = next(log.glob("*.wandb"), log / "run.wandb")
            log_file.with_suffix(".wandb.synced").touch()

    def is_tracked(self) -> bool:
        """Return False for a run that has only ever run with WANDB_MODE=disabled."""
        return bool(self.list_logs()) or self.incomplete_marker.exists()

    def is_uploaded(self) -> bool:
        """Return whether every session has finished and been sent, without querying the server."""
        has_pending_data = self.incomplete_marker.exists() or self.list_pending_logs()
        return self.settings_file.exists() and not has_pending_data


def find_uploaded_runs(output_directory: Path) -> list[RunDirectory]:
    """Return the runs that W&B has. A run that is kept offline must not reveal its dataset or class names."""
    return [run for run in find_runs(output_directory, max_depth=1) if UploadState(run).is_uploaded()]
