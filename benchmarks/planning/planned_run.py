"""A run in a plan: its spec, its dependencies and its state on disk."""

from dataclasses import dataclass, field
from typing import Literal

from benchmarks.runs.checkpoints import read_checkpoint_step
from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.spec import RunSpec
from benchmarks.utils.locking import Lock

from .experiment import ResolvedExperiment


@dataclass(frozen=True, eq=False)
class PlannedRun:
    """`parent` provides this run's initial weights, and this run provides those of its `children`."""

    spec: RunSpec
    settings: ResolvedExperiment
    parent: "PlannedRun | None"
    children: "list[PlannedRun]" = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.spec.name}, seed {self.spec.seed}"

    @property
    def directory(self) -> RunDirectory:
        return RunDirectory(self.spec.directory)

    @property
    def state(self) -> Literal["new", "resumable", "to score", "done"]:
        """A finished run whose checkpoints were deleted is done, unless a new run starts from it."""
        pending = self.directory.list_pending_evaluations(self.spec)
        if not pending and (self.is_trained or not self._needs_weights):
            return "done"
        if not self.directory.has_checkpoint:
            return "new"
        return "to score" if pending and self.directory.has_result else "resumable"

    @property
    def _needs_weights(self) -> bool:
        """Whether a last checkpoint that is missing, corrupt or unfinished must be trained again."""
        pattern = f"{self.directory.checkpoint_path.name}*"  # also matches `.damaged`
        return any(self.directory.path.glob(pattern)) or any(child.state == "new" for child in self.children)

    @property
    def is_trained(self) -> bool:
        return read_checkpoint_step(self.directory.checkpoint_path) >= self.spec.recipe.steps

    @property
    def blocking_parent(self) -> "PlannedRun | None":
        """The parent, while this run is waiting for its final weights."""
        return self.parent if self.parent and self.state == "new" and not self.parent.is_trained else None

    @property
    def has_published_descendant(self) -> bool:
        """Whether this run or one that depends on it has a published value."""
        is_published = any(evaluation.published for evaluation in self.spec.evaluations)
        return is_published or any(child.has_published_descendant for child in self.children)

    def try_claim(self) -> Lock | None:
        """Lock the directory and write the record. Return the lock, or None if another process holds it."""
        if lock := self.directory.try_lock():
            try:
                self.directory.write_record(self.spec, self.settings.experiment.model.project)
            except BaseException:
                lock.release()
                raise
        return lock

    def prepare_directory(self) -> None:
        """Write or update the record, without keeping the lock."""
        if self.directory.record_path.exists():
            self.directory.write_record(self.spec, None)
        elif lock := self.try_claim():
            lock.release()
