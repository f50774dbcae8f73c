"""The sbatch options of a job: the user's `--slurm` arguments, and defaults that fit the partition."""

import math
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from typing import Any, Self

from datamodules.contract import InputError, create_unknown_name_error

RESERVED_OPTION_PATTERN = r"job-name|output|error|open-mode|signal|array|chdir|wait|no-requeue|ntasks"
"""Prefixes of the options that densebench sets."""
DEFAULT_TIME_LIMIT_MINUTES = 24 * 60
CPUS_PER_DEVICE = 8
TIME_LIMIT_WARNING_SECONDS = 120


def run_slurm_command(*command: str) -> str:
    """Return the output of `command`, run without the variables that would filter or reformat it."""
    program = command[0]
    if not shutil.which(program):
        raise InputError(f"--launcher slurm requires SLURM's `{program}`, which is not on PATH.")
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SINFO_"))
    }
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment)
    if process.returncode:
        raise InputError(f"{program} failed: {process.stderr.strip()}")
    return process.stdout


def parse_slurm_rows(output: str) -> list[list[str]]:
    """Split `output` into rows of four `|`-separated fields, skipping the header of each cluster."""
    return [line.split("|", 3) for line in output.splitlines() if "|" in line]


def parse_time_limit(text: str) -> float:
    """Return the minutes in a SLURM time: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if text.lower() in ("infinite", "unlimited", "0"):
        return math.inf
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)
    if not match:
        raise InputError(f"--slurm time={text}: expected minutes, H:MM:SS or D-HH.")
    days, parts = match[1], match[2].split(":")
    units = (60, 1, 1 / 60) if days or len(parts) == 3 else (1, 1 / 60)
    return 24 * 60 * int(days or 0) + sum(int(part) * unit for part, unit in zip(parts, units, strict=False))


@dataclass(frozen=True)
class SlurmOptions:
    """What each job requests. One task per node starts the ranks of `devices_per_node` devices."""

    sbatch_options: dict[str, Any]
    """By long option name. A flag has the value True."""
    setup_commands: list[str]
    devices_per_node: int
    has_gpus: bool
    use_cpu: bool
    """Whether jobs also ignore the GPUs that a node offers without a request."""

    @classmethod
    def from_arguments(cls, arguments: list[str], devices: int, use_cpu: bool) -> Self:
        """Validate the `--slurm KEY[=VALUE]` `arguments` for runs on `devices` devices, and add defaults."""
        options, setup_commands = _parse_arguments(arguments)
        nodes = str(options.setdefault("nodes", 1))
        if not nodes.isdecimal() or int(nodes) == 0 or devices % int(nodes):
            raise InputError(f"--slurm nodes={nodes} must be an integer that divides --devices {devices}.")
        devices_per_node = devices // int(nodes)
        partition = _find_partition(options.get("partition"))
        options.setdefault("time", partition.default_minutes)
        warning_seconds = min(TIME_LIMIT_WARNING_SECONDS, 60 * parse_time_limit(str(options["time"])) / 4)
        options |= {"signal": f"USR2@{warning_seconds:.0f}", "ntasks-per-node": 1, "requeue": True}
        has_gpus = _add_gpu_request(options, devices_per_node, devices, partition, use_cpu)
        if "cpus-per-gpu" not in options:
            options.setdefault("cpus-per-task", min(CPUS_PER_DEVICE * devices_per_node, partition.cpu_count))
        return cls(options, setup_commands, devices_per_node, has_gpus, use_cpu)

    def __str__(self) -> str:
        options = ", ".join(
            key if value is True else f"{key}={value}"
            for key, value in self.sbatch_options.items()
            if key not in ("signal", "ntasks-per-node", "requeue")
        )
        return f"SLURM ({options})" if self.has_gpus else f"SLURM without GPUs ({options})"


def _parse_arguments(arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
    options: dict[str, Any] = {}
    setup_commands = []
    for argument in arguments:
        key, separator, value = argument.partition("=")
        key = key.strip().lstrip("-").replace("_", "-")
        is_valid_value = value.isprintable() and bool(value.strip() or not separator)
        if key == "setup":
            setup_commands.append(value)
        elif not (re.fullmatch(r"[a-z][a-z-]+", key) and is_valid_value):
            raise InputError(
                f"--slurm takes one of sbatch's long options, such as mem=32G, not {argument!r}."
            )
        elif re.match(RESERVED_OPTION_PATTERN, key) and key != "wait-all-nodes":
            raise InputError(f"--slurm {key}: densebench sets this option. Remove it.")
        elif key.startswith("cluster") and key != "cluster-constraint":
            raise InputError(f"--slurm {key}: set SLURM_CLUSTERS instead, which also applies to squeue.")
        else:
            options[key] = value.strip() if separator else True
    return options, setup_commands


@dataclass(frozen=True)
class _Partition:
    name: str
    cpu_count: int
    default_minutes: int
    has_gpus: bool
    gpu_alternatives: list[str]
    """The partitions with GPUs, unless the user chose this one."""


def _find_partition(requested: str | None) -> _Partition:
    """Return the first of the comma-separated `requested` partitions, or the default partition."""
    rows = parse_slurm_rows(
        run_slurm_command("sinfo", "--all", "--noheader", "--exact", "--format=%P|%c|%l|%G")
    )
    name = str(requested or os.environ.get("SBATCH_PARTITION", "")).partition(",")[0]
    name = name or next((label[:-1] for label, *_ in rows if label.endswith("*")), "")
    node_types = [(cpus, time_limit) for label, cpus, time_limit, _ in rows if label.rstrip("*") == name]
    if not node_types:
        error = create_unknown_name_error("partition", name, {label.rstrip("*") for label, *_ in rows})
        raise InputError(f"{error} Choose one with --slurm partition=NAME.")
    gpu_partitions = sorted({label.rstrip("*") for label, _, _, gres in rows if "gpu" in gres})
    cpu_count = max(int(cpus.rstrip("+")) for cpus, _ in node_types)
    minutes = int(min(parse_time_limit(node_types[0][1]), DEFAULT_TIME_LIMIT_MINUTES))
    return _Partition(name, cpu_count, minutes, name in gpu_partitions, [] if requested else gpu_partitions)


def _add_gpu_request(
    options: dict[str, Any], per_node: int, devices: int, partition: _Partition, use_cpu: bool
) -> bool:
    """Validate the GPU request in `options`, or add one. Return whether jobs get GPUs."""
    expected_counts = {"gpus-per-node": per_node, "gpus-per-task": per_node, "gpus": devices}
    requests = {key: str(options[key]) for key in expected_counts if key in options}
    if gres := re.search(r"\bgpu[^,]*", str(options.get("gres"))):
        requests["gres"] = gres[0]
    for key, value in requests.items():
        suffix = value.rpartition(":")[2]
        gpu_count = int(suffix) if suffix.isdecimal() else 1
        if gpu_count == 0:
            del options[key]
            return False
        if use_cpu:
            raise InputError(f"--slurm {key}={value} requests GPUs, which --cpu does not use. Remove one.")
        if gpu_count != expected_counts.get(key, per_node):
            raise InputError(f"--slurm {key}={value} does not match --devices {devices}, the GPUs per run.")
    if requests or use_cpu:
        return not use_cpu
    if partition.has_gpus:
        options["gpus-per-node"] = per_node
    elif partition.gpu_alternatives:
        raise InputError(
            f"The default partition, {partition.name}, has no GPU. Choose one with --slurm partition=NAME. "
            f"Partitions with GPUs: {', '.join(partition.gpu_alternatives)}."
        )
    return partition.has_gpus
