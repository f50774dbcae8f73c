"""Released changes in shared behavior. Each invalidates the runs or evaluations that it affects."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from lightning_modules.base.module import Needs


class BehaviorChange(NamedTuple):
    """A change in the results of `stage`, for the runs that `applies` selects."""

    name: str
    """It enters fingerprints, so neither it nor `applies` may change once released."""
    stage: Literal["training", "evaluation"]
    applies: Callable[[Mapping[str, Any], Needs, str], bool]
    """It receives the run's config, the model's needs, and the name of the dataset of that stage."""


def _uses_depth_of_other_dataset(config: Mapping[str, Any], needs: Needs, dataset_name: str) -> bool:
    is_transferred = config["seed"] is None or config["dataset"] != dataset_name
    return is_transferred and bool({"depth", "depth_truth"} & set(needs.fields))


BEHAVIOR_CHANGES = [
    BehaviorChange(
        "training depth statistics, evaluated depth cap", "evaluation", _uses_depth_of_other_dataset
    ),
]
