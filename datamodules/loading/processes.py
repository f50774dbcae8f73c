"""The start method of worker processes. This module does not import torch."""

import sys
from typing import Literal

WORKER_START_METHOD: Literal["fork", "spawn"] = "fork" if sys.platform == "linux" else "spawn"
"""Python 3.14 defaults to forkserver on Linux, under which every worker imports torch again and unpickles
the dataset. A forked worker shares both with its parent. On macOS, system libraries are not fork-safe."""
