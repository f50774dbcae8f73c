"""The reason why a run failed."""

from dataclasses import dataclass
from typing import Self

STOPPED_MESSAGE = "the process was stopped by a signal."
EARLY_EXIT_MESSAGE = "the process exited before the run was complete."


@dataclass(frozen=True)
class Failure:
    """A failed attempt. `message` is the one-line cause, optionally followed by a traceback."""

    message: str
    exit_status: int = 1
    """2 if the user's command or input file caused the failure."""
    is_secondary: bool = False
    """Whether the failure may result from the exit of another rank."""

    @classmethod
    def from_parent(cls, parent_name: str) -> Self:
        """Return the failure of a run whose initial weights come from the failed run `parent_name`."""
        return cls(f"its init run {parent_name} failed")

    @property
    def cause(self) -> str:
        """The first line of `message`."""
        return self.message.partition("\n")[0]
