"""The settings that belong to neither a model nor a dataset. Each field is a key of suites and `--set`."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from benchmarks.utils.hardware import PrecisionName
from datamodules.contract import InputError
from datamodules.loading.transforms import Augmentation
from lightning_modules.base.optimizer import Optimisation


@dataclass(frozen=True, kw_only=True)
class Recipe(Augmentation, Optimisation):
    """The settings that determine the weights. Run hashes omit defaults, so a default must never change."""

    steps: PositiveInt = 1000
    batch_size: PositiveInt = 8
    micro_batch: PositiveInt | None = None
    """Samples per forward pass, and so per batch norm. Gradients accumulate up to `batch_size`."""
    train: str = "train"
    mix: str | None = None
    """A second dataset, whose `train` split provides every second sample."""
    init: str | None = None
    """Initial weights: a file in DATA/weights, a path, a run directory or another row's name."""
    precision: PrecisionName | None = None
    """Of training and of the run's evaluations. None is the device's, which planning cannot know."""

    def __post_init__(self) -> None:
        Augmentation.__post_init__(self)
        Optimisation.__post_init__(self)
        if self.batch_size % self.micro_batch_size:
            raise InputError(
                f"micro_batch {self.micro_batch} does not divide batch_size {self.batch_size}. Set both."
            )

    @property
    def micro_batch_size(self) -> int:
        return min(self.micro_batch or self.batch_size, self.batch_size)

    @property
    def accumulation_steps(self) -> int:
        return self.batch_size // self.micro_batch_size

    def get_accumulation_steps(self, device_count: int) -> int:
        """Return the micro-batches per step on each of `device_count` devices. Their size stays the same."""
        total = self.accumulation_steps
        if total % device_count == 0:
            return total // device_count
        divisors = ", ".join(str(count) for count in range(1, total + 1) if total % count == 0)
        message = (
            f"{device_count} devices cannot share a batch of {self.batch_size} in micro-batches of "
            f"{self.micro_batch_size}. --devices can be: {divisors}."
        )
        if self.batch_size % device_count == 0:
            message += f" Or --set micro_batch={self.batch_size // device_count}, which makes a new run."
        raise InputError(message)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The settings that do not change the weights, and are not part of a run's hash."""

    scoring_size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    scoring_images: PositiveInt | None = None
    validations: NonNegativeInt = 5
    validation_images: PositiveInt | None = 100
    checkpoint_every: PositiveInt | None = None
    workers: NonNegativeInt | None = None
    cache_gb: NonNegativeFloat | None = None
    """GiB of memory for decoded files. None is half of the job's memory, and 0 disables the cache."""
    compile: bool | None = None
    """None compiles if the run is long enough to amortize it. Compiling changes floating-point rounding."""
    cuda_graph: bool | None = None
    """Whether a GPU replays the forward and backward passes. None does so unless the run is very short."""
    log_images: bool | None = None
    """Whether W&B receives sample images and videos. None sends only those of built-in datasets."""
