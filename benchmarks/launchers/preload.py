"""Imported once by the fork server, so that ranks start with torch and the built-in models loaded."""

import ctypes
import gc
import importlib
import os
import signal

from benchmarks.utils.signals import block_stop_signals

PR_SET_PDEATHSIG = 1

block_stop_signals()
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # exit if the launcher is killed during imports
# Otherwise a library that queries CUDA on import would make it unusable in forked processes.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # users cannot act on DDP's warnings
importlib.import_module("benchmarks.engine.worker")
importlib.import_module("benchmarks.config.models").discover_built_in_models()
gc.freeze()
