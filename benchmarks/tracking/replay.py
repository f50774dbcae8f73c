"""Uploading offline logs through `wandb sync`, which preserves their masks, timestamps and system metrics.

Only a filtered temporary copy is uploaded: a log may hold credentials or images that must not be sent.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .environment import get_client_environment, is_variable_allowed
from .keys import is_default_media_key
from .media import find_saved_media
from .payload import RunPayload
from .redaction import strip_url_credentials
from .remote import find_media_paths
from .session import INIT_TIMEOUT_SECONDS
from .transaction_log import read_records, write_records
from .wandb_internals import set_stream_id

REPLAY_TIMEOUT_SECONDS = 300
UNFILTERED_RECORD_TYPES = ("header", "telemetry", "metric", "stats", "exit", "final", "footer")


def replay_logs(payload: RunPayload, logs: list[Path]) -> None:
    """Upload `logs`, and mark those that `wandb sync` has processed. The caller must verify the outcome."""
    with tempfile.TemporaryDirectory(prefix="densebench-sync-") as temporary_directory:
        copies = {log: Path(temporary_directory, log.name) for log in logs}
        for log, copy in copies.items():
            write_filtered_copy(payload, log, copy)
        try:
            subprocess.run(
                [sys.executable, "-P", "-m", "wandb", "sync", "--yes", *map(str, copies.values())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=get_client_environment()
                | {"WANDB_DIR": temporary_directory, "WANDB_INIT_TIMEOUT": str(INIT_TIMEOUT_SECONDS)},
                timeout=REPLAY_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"`wandb sync` timed out after {REPLAY_TIMEOUT_SECONDS} seconds") from None
        finally:
            payload.state.mark_synced([log for log, copy in copies.items() if any(copy.glob("*.synced"))])


def write_filtered_copy(payload: RunPayload, log: Path, output_directory: Path) -> None:
    """Copy the allowed records and files of `log`, addressed to the current run id and destination."""
    records, run_id = list(read_records(log)), payload.state.get_run_id()
    results = {payload.get_prefix(result): result for result in payload.state.run_directory.results}
    image_prefixes = {prefix for prefix, result in results.items() if payload.allows_images(result)}
    image_keys = {f"{prefix}/{key}" for prefix, result in results.items() for key in find_saved_media(result)}
    # A table's artifact is staged under an absolute path, and deleted by its first upload.
    staged_files = [entry.local_path for record in records for entry in record.artifact.manifest.contents]
    keeps_tables = all(Path(path).is_file() for path in staged_files)
    history_items = (item for record in records for item in record.history.item)
    table_keys = {_get_key(item) for item in history_items if "table-file" in item.value_json}

    def is_key_allowed(key: str) -> bool:
        if key in image_keys or is_default_media_key(key):
            return key.rpartition("/")[0] in image_prefixes
        return keeps_tables or key not in table_keys

    allowed_files = {"requirements.txt"}
    for record in records:
        for items in (record.history.item, record.summary.update):
            _retain_items(items, [item for item in items if is_key_allowed(_get_key(item))])
            for item in (item for item in items if '"' in item.value_json):
                value = json.loads(item.value_json)
                if media_paths := find_media_paths(value):
                    allowed_files |= media_paths
                elif len(item.nested_key) < 2 and (redacted := payload.redactor.redact_value(value)) != value:
                    item.value_json = json.dumps(redacted)

    kept_records = []
    for record in records:
        set_stream_id(record, run_id)
        match record.WhichOneof("record_type"):
            case "run":
                _rewrite_run(record.run, payload)
            case "environment":
                _redact_environment(record.environment)
            case "config":
                updates = record.config.update
                _retain_items(updates, [item for item in updates if _get_key(item) == "_wandb"])
            case "files":
                files = record.files.files
                _retain_items(files, [file for file in files if file.path in allowed_files])
            case "artifact" if keeps_tables and record.artifact.type == "run_table":
                record.artifact.run_id = run_id
                record.artifact.entity = payload.destination.entity or ""
                record.artifact.project = payload.destination.project
            case record_type if record_type not in ("history", "summary", *UNFILTERED_RECORD_TYPES):
                continue
        kept_records.append(record)

    output_directory.mkdir()
    write_records(output_directory / f"run-{run_id}.wandb", kept_records)
    for source in (log / "files").rglob("*"):
        if (name := source.relative_to(log / "files").as_posix()) in allowed_files and source.is_file():
            (output_directory / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, output_directory / "files" / name)


def _rewrite_run(run: Any, payload: RunPayload) -> None:
    """Also undo what an inherited WANDB_* variable did to the id, the name or the config of a 0.8.0 log."""
    run.run_id = payload.state.get_run_id()
    run.display_name, run.run_group = payload.name, payload.group or ""
    run.entity, run.project = payload.destination.entity or "", payload.destination.project
    run.ClearField("sweep_id")
    run.ClearField("branch_point")
    run.git.remote_url = strip_url_credentials(run.git.remote_url)
    _retain_items(run.config.update, [item for item in run.config.update if _get_key(item) == "_wandb"])
    for key, value in payload.config.items():
        run.config.update.add(key=key, value_json=json.dumps(value))


def _redact_environment(environment: Any) -> None:
    environment.ClearField("args")
    if environment.HasField("git"):
        environment.git.remote_url = strip_url_credentials(environment.git.remote_url)
    for name in list(environment.slurm):
        if not is_variable_allowed(f"SLURM_{name.upper()}"):
            del environment.slurm[name]


def _get_key(item: Any) -> str:
    """Return the top-level key of a history, summary or config item."""
    return item.key or item.nested_key[0]


def _retain_items(repeated_field: Any, items: list[Any]) -> None:
    if len(items) < len(repeated_field):
        del repeated_field[:]
        repeated_field.extend(items)
