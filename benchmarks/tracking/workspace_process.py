"""Saving the W&B workspace in a subprocess, so that it can neither fail nor block a sweep."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.utils.console import log_message

from .environment import get_client_environment
from .state import find_uploaded_runs

SAVE_TIMEOUT_SECONDS = 30


def publish_workspace(output_directory: Path) -> None:
    """Save the workspace of the runs in `output_directory` and print its URL, if any run is uploaded."""
    if os.environ.get("WANDB_MODE", "online") != "online" or not find_uploaded_runs(output_directory):
        return
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", "benchmarks.tracking.workspace", str(output_directory)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=get_client_environment(),
            timeout=SAVE_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        cause = f"timed out after {SAVE_TIMEOUT_SECONDS} seconds"
    else:
        if process.returncode == 0:
            for url in process.stdout.split():
                log_message(f"The W&B workspace is {url}", stderr=False)
            return
        cause = (process.stderr.strip() or f"exit status {process.returncode}").splitlines()[-1]
    log_message(f"The W&B workspace could not be saved. Retry with `densebench sync`: {cause}")
