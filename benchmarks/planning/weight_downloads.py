"""Downloads the alternative weight files that a plan's new runs start from, before any run is launched."""

from benchmarks.utils.console import log_message
from benchmarks.utils.download_progress import show_download_progress
from benchmarks.utils.errors import format_error
from datamodules.contract import InputError
from datamodules.download.fetch import download_file

from .planner import Plan


def download_weights(plan: Plan) -> dict[str, str]:
    """Download each file once. Remove the runs whose download fails from `plan`, and return their reasons."""
    already_skipped = set(plan.skipped)
    for download, runs in plan.pending_downloads.items():
        url, path = download.weights.url, download.path
        log_message(f"Downloading {url}")
        try:
            with show_download_progress() as on_progress:
                download_file(url, path, on_progress, sha256_prefix=download.weights.sha256_prefix)
        except (InputError, OSError) as error:
            reason = f"{format_error(error)}\nRepeat the command, or download that file to {path} yourself."
            for run in runs:
                remedy = plan.explain_missing_weights(run.settings.experiment, download.replaced_file)
                plan.remove_run(run, f"{reason}\n{remedy}")
    return {name: reason for name, reason in plan.skipped.items() if name not in already_skipped}
