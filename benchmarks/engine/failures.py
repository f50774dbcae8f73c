"""Diagnosis of a failed run: a one-line cause for the results table, with the setting that fixes it."""

import errno
import re
import signal
import traceback
from collections.abc import Iterator

from benchmarks.runs.directory import RunDirectory
from benchmarks.runs.failure import Failure
from benchmarks.runs.spec import RunSpec
from benchmarks.utils.distributed import get_world_size
from benchmarks.utils.errors import USER_ERRORS, format_error

FAILED_EXIT_CODE = 70
"""The exit code of a rank that has reported its failure."""
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
PEER_LOST_PATTERN = r"gloo|NCCL|Connection (reset|closed)"
OUT_OF_MEMORY_PATTERN = r"(?i)out of memory|can('t|not) allocate memory|ALLOC_FAILED|bad_alloc|OutOfMemory"
DATALOADER_MEMORY_PATTERN = r"DataLoader worker.*(Killed|Bus error|exited unexpectedly)|unable to .*</torch_"


def describe_exception(error: BaseException, spec: RunSpec) -> Failure:
    """Return the failure of the run `spec` that raised `error`."""
    chain = list(_iterate_chain(error))
    details = "".join(traceback.format_exception(error))
    text = " ".join(f"{type(link).__name__}: {link}" for link in chain if not isinstance(link, USER_ERRORS))
    disk_errors = [link for link in chain if isinstance(link, OSError) and link.errno in DISK_FULL_ERRNOS]
    if re.search(DATALOADER_MEMORY_PATTERN, text):
        cause = "a DataLoader worker exited or ran out of memory. Lower cache_gb, or use --set workers=0."
    elif disk_errors:
        cause = f"the disk is full ({disk_errors[0].strerror}). Free some space, then repeat the command."
    elif re.search(OUT_OF_MEMORY_PATTERN, text) or any(isinstance(link, MemoryError) for link in chain):
        cause = _describe_out_of_memory(spec, is_evaluating="validation_step" in details)
    elif isinstance(error, USER_ERRORS):
        return Failure(format_error(error), exit_status=2)
    else:
        is_peer_lost = isinstance(error, RuntimeError) and bool(re.search(PEER_LOST_PATTERN, text))
        message = f"{type(error).__name__}: {error}\n\n{details}"
        return Failure(message, is_secondary=is_peer_lost and get_world_size() > 1)
    return Failure(f"{cause}\n\n{details}")


def describe_exit_code(exit_code: int, spec: RunSpec) -> Failure:
    """Return the failure of a rank that reported none. A negative `exit_code` is a signal number."""
    if exit_code == -signal.SIGKILL:
        is_trained = RunDirectory(spec.directory).saved_step == spec.recipe.steps
        cause = _describe_out_of_memory(spec, is_evaluating=is_trained)
        return Failure(f"the process received SIGKILL. Unless a user sent it, it ran {cause}")
    if exit_code < 0:
        return Failure(f"the process was killed by signal {-exit_code}, {signal.strsignal(-exit_code)}.")
    return Failure(f"the process exited with code {exit_code}.")


def _iterate_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and its contexts, because torch replaces a failed write's OSError with its own error."""
    while error:
        yield error
        error = error.__context__


def _describe_out_of_memory(spec: RunSpec, is_evaluating: bool) -> str:
    if is_evaluating:
        size = spec.options.scoring_size
        setting = f"a scoring_size below {size}" if size else "--set scoring_size=1024 or less"
        return f"out of memory during evaluation. Use {setting}; the weights are kept."
    micro_batch = spec.recipe.micro_batch_size
    # A divisor keeps the number of micro-batches divisible by the device count.
    if divisors := [size for size in range(2, micro_batch) if micro_batch % size == 0]:
        setting = f"micro_batch={divisors[-1]}, which keeps the batch size"
    else:
        crop = ",".join(str(side * 3 // 4) for side in spec.recipe.crop)
        setting = f"'crop=[{crop}]'" + (", or micro_batch=1" if micro_batch > 1 else "")
    return f"out of memory during training. Use --set {setting}."
