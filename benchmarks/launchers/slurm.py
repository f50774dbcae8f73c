"""Submits a SLURM job for each run of a plan that is neither done nor queued."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import submitit
from submitit.core.utils import FailedJobError

from benchmarks.engine.failures import describe_exception
from benchmarks.engine.worker import open_run_dataset
from benchmarks.planning.planned_run import PlannedRun
from benchmarks.planning.planner import Plan
from benchmarks.runs.failure import Failure
from benchmarks.utils.console import log_message
from benchmarks.utils.hashing import hash_json
from benchmarks.utils.kernel_cache import unset_default_kernel_cache
from datamodules.contract import InputError

from .slurm_job import run_slurm_job
from .slurm_options import SlurmOptions, parse_slurm_rows, run_slurm_command


class QueueEntry(NamedTuple):
    """A job as listed by squeue. `reason` explains the state PENDING."""

    job_id: str
    state: str
    reason: str

    def __str__(self) -> str:
        if self.state != "PENDING":
            return f"{self.state.lower()} (job {self.job_id})"
        reason = "" if self.reason == "None" else f", {self.reason}"
        return f"queued (job {self.job_id}{reason})"


class SlurmLauncher:
    """Submits the runs of `plan`. Job names derive from run directories, so squeue holds all job state."""

    def __init__(self, plan: Plan, options: SlurmOptions) -> None:
        self.plan, self.options = plan, options
        output_directory = plan.request.output_directory.absolute()
        if set("%\\\n") & set(str(output_directory)):
            raise InputError(f"--out {output_directory}: SLURM cannot log to a path that contains % or \\.")
        self.unfinished_runs = [run for run in plan.runs_by_priority if run.state != "done"]
        self.failures: dict[Path, Failure] = {}
        self.job_ids: dict[PlannedRun, str] = {}
        self.submitted_runs: set[PlannedRun] = set()
        self.prefetch_results: dict[str, Failure | None] = {}

    def get_job_states(self) -> dict[PlannedRun, str]:
        """Return a description of the job of each run that is in the queue."""
        return {run: str(entry) for run, entry in _query_queue(self.unfinished_runs).items()}

    def submit_missing_runs(self) -> dict[Path, Failure]:
        """Return the failures of runs that cannot be submitted. Raise InputError if sbatch rejects a job."""
        for run in self.plan.runs:
            run.prepare_directory()
        for run in self.unfinished_runs:
            with run.try_claim() or nullcontext() as lock:  # excludes a concurrent submission
                if not self._keep_queued_job(run) and lock and run.state != "done":
                    self._submit_run(run)
        if self.job_ids:
            log_message(
                f"Jobs in the queue: {len(self.job_ids)} ({len(self.submitted_runs)} new). "
                "Repeat the command to see their progress."
            )
        return self.failures

    def _keep_queued_job(self, run: PlannedRun) -> bool:
        """Return whether `run` has a job in the queue. Cancel one whose dependency can no longer be met."""
        entry = _query_queue([run]).get(run)
        if not entry:
            return False
        is_orphaned = run.blocking_parent in self.submitted_runs or entry.reason == "DependencyNeverSatisfied"
        if entry.state == "PENDING" and is_orphaned:
            run_slurm_command("scancel", entry.job_id)
            return False
        self.job_ids[run] = entry.job_id
        return True

    def _submit_run(self, run: PlannedRun) -> None:
        parent = run.blocking_parent
        if parent and parent.spec.directory in self.failures:
            self.failures[run.spec.directory] = Failure.from_parent(parent.spec.name)
        elif parent and parent not in self.job_ids:
            log_message(f"{run.title} was not submitted: {parent.spec.name} is running outside SLURM.")
        elif failure := self._prefetch_weights(run):
            self.failures[run.spec.directory] = failure
        else:
            self.job_ids[run] = self._submit_job(run, self.job_ids[parent] if parent else None)
            self.submitted_runs.add(run)
            log_message(f"Submitted {run.title} as job {self.job_ids[run]}.")

    def _prefetch_weights(self, run: PlannedRun) -> Failure | None:
        """Build the model of `run` once, which caches its downloads for nodes without a network."""
        if run.state != "new" or run.spec.initial_weights:
            return None
        model, arguments = run.settings.experiment.model, run.settings.model_arguments
        key = repr((model.reference, arguments))
        if key not in self.prefetch_results:
            self.prefetch_results[key] = None
            try:
                model.cls(open_run_dataset(run.spec).info, **arguments)
            except Exception as error:  # a custom constructor may raise any exception
                self.prefetch_results[key] = failure = describe_exception(error, run.spec)
                log_message(f"densebench: {failure.message}")
        return self.prefetch_results[key]

    def _submit_job(self, run: PlannedRun, parent_job_id: str | None) -> str:
        options = self.options.sbatch_options | {"job-name": _get_job_name(run)}
        if parent_job_id:
            dependencies = filter(None, (options.get("dependency"), f"afterok:{parent_job_id}"))
            options |= {"dependency": ",".join(dependencies), "kill-on-invalid-dep": "yes"}
        wandb_mode = os.environ.get("WANDB_MODE")
        if wandb_mode not in ("online", "disabled"):
            wandb_mode = "offline"
        offline_commands = ["export HF_HUB_OFFLINE=1", f"export WANDB_MODE={wandb_mode}"]
        srun_arguments = ["--kill-on-bad-exit"]
        if "cpus-per-task" in options:  # some srun releases do not inherit the job's value
            srun_arguments.append(f"--cpus-per-task={options['cpus-per-task']}")
        executor = submitit.SlurmExecutor(run.spec.directory / "slurm")
        executor.update_parameters(
            additional_parameters={key.replace("-", "_"): value for key, value in options.items()},
            # The user's commands may override offline mode. A user's `benchmarks` must not shadow ours.
            setup=[*offline_commands, *self.options.setup_commands, "export PYTHONSAFEPATH=1"],
            srun_args=srun_arguments,
            stderr_to_stdout=True,
            wckey=None,
        )
        try:
            with _isolate_environment(options):
                job = executor.submit(
                    run_slurm_job,
                    run.spec,
                    self.options.devices_per_node,
                    self.options.has_gpus,
                    self.options.use_cpu,
                )
        except FailedJobError as error:
            raise InputError(f"SLURM rejected {run.title}: {str(error).strip()}") from error
        run.directory.error_path.unlink(missing_ok=True)
        return job.job_id


@contextmanager
def _isolate_environment(options: dict[str, object]) -> Iterator[None]:
    """Hide the SBATCH_ variables that would override `options`, and the variables of an enclosing job."""
    names = ({"time": "timelimit", "mem": "mem-per-node"}.get(key, key) for key in (*options, "output"))
    overriding = {f"SBATCH_{name.upper().replace('-', '_')}" for name in names}
    prefixes = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
    preserved = {key: os.environ[key] for key in os.environ.keys() - overriding if key.startswith(prefixes)}
    with submitit.helpers.clean_env():
        os.environ.update(preserved)
        unset_default_kernel_cache()
        yield


def _get_job_name(run: PlannedRun) -> str:
    return f"{run.spec.directory.name}.{hash_json(str(run.spec.directory.resolve()))[:6]}"


def _query_queue(runs: list[PlannedRun]) -> dict[PlannedRun, QueueEntry]:
    if not runs:
        return {}
    runs_by_name = {_get_job_name(run): run for run in runs}
    name_filter = f"--name={','.join(runs_by_name)}"
    rows = parse_slurm_rows(
        run_slurm_command("squeue", "--all", "--noheader", "--format=%j|%i|%T|%r", name_filter)
    )
    return {runs_by_name[name]: QueueEntry(*fields) for name, *fields in rows if name in runs_by_name}
