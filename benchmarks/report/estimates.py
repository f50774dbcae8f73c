"""Bootstrap estimates from the per-item statistics in `stats.npz`."""

import math
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.runs.discovery import RunIndex
from benchmarks.runs.result import RESULT_FILE, STATISTICS_FILE, Result
from datamodules.contract import InputError
from lightning_modules.metrics.bootstrap import Estimate
from lightning_modules.metrics.ratios import build_ratios, build_ratios_by_range

Estimates = dict[str, Estimate]
"""By metric key, and by the name of each range or subset of a primary metric."""


def load_estimates(results: list[Result], index: RunIndex) -> list[Estimates]:
    """Resample each of `results`. An unreadable one has no estimates, and adds to `index.errors`."""
    # Decompression and matrix products release the GIL. BLAS threads would oversubscribe the cores.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        futures = [pool.submit(_load_and_verify, result) for result in results]
    return [index.try_read(future.result) or {} for future in futures]


def _load_and_verify(result: Result) -> Estimates:
    path = result.directory / STATISTICS_FILE
    item_count, estimates = _resample_file(path.absolute(), path.stat().st_mtime_ns)
    keys = estimates.keys() & result.metrics.keys()
    is_equal = all(math.isclose(estimates[key].value, result.metrics[key], abs_tol=1e-9) for key in keys)
    if item_count != result.evaluation["images"] or not is_equal:
        raise InputError(f"{path}: does not match the metrics in the {RESULT_FILE} next to it.")
    return estimates


@lru_cache(4096)  # a sweep prints its table after every run
def _resample_file(path: Path, mtime_ns: int) -> tuple[int, Estimates]:
    try:
        with np.load(path) as file:
            arrays = dict(file)
        ratios = build_ratios(arrays) | build_ratios_by_range(arrays)
        return len(arrays["ids"]), {name: Estimate.from_ratio(ratio) for name, ratio in ratios.items()}
    except (ValueError, LookupError, TypeError, EOFError, RuntimeError, BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: is corrupt ({error!r}).") from error
