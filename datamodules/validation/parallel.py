"""Reads all the files of a dataset on every core."""

import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import cv2

from datamodules.datasets.base import DenseDataset
from datamodules.io.summaries import map_catching_errors

from .sample_summary import SampleSummary

CHUNK_SIZE = 16
MIN_SAMPLES_TO_FORK = 256
_worker_inputs: list[tuple[DenseDataset, Sequence[SampleSummary]]] = []


def summarize_samples(dataset: DenseDataset, samples: Sequence[SampleSummary]) -> None:
    """Fill in `samples`. Threads contend for the GIL on many small files, so on Linux this forks."""
    if sys.platform != "linux" or len(samples) < MIN_SAMPLES_TO_FORK:
        map_catching_errors(lambda sample: sample.read_fields(dataset), samples)
        return
    cv2.setNumThreads(0)  # its threads would not survive a fork
    process_count = min(len(os.sched_getaffinity(0)), 32)
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(process_count, context, _initialize_worker, (dataset, samples)) as pool:
        results = pool.map(_summarize_sample, range(len(samples)), chunksize=CHUNK_SIZE)
        for sample, result in zip(samples, results, strict=True):
            sample.summaries, sample.previews, sample.errors, warning_messages = result
            for message in warning_messages:
                warnings.warn(message, stacklevel=1)


def _initialize_worker(dataset: DenseDataset, samples: Sequence[SampleSummary]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    _worker_inputs.append((dataset, samples))


def _summarize_sample(index: int) -> tuple[Any, ...]:
    dataset, samples = _worker_inputs[0]
    sample = samples[index]
    with warnings.catch_warnings(record=True) as caught:
        sample.read_fields(dataset)
    return sample.summaries, sample.previews, sample.errors, [str(warning.message) for warning in caught]
