"""Times what densebench owns beside its peers, after checking that they agree."""

import argparse
import importlib
import importlib.util
import os
import platform
import tempfile
from itertools import chain
from pathlib import Path

import torch

from tests.performance.benchmark import BenchmarkError
from tests.performance.gpu import parts as gpu_parts
from tests.performance.gpu import table as gpu_table

PARTS = {
    "loading": "loading.list_benchmarks",
    "loss": "losses.list_pidnet_benchmarks",
    "training": "pidnet.list_training_benchmarks",
    "inference": "pidnet.list_inference_benchmarks",
    "miou": "metrics.list_miou_benchmarks",
    "jf": "metrics.list_jf_benchmarks",
    "feelvos": "feelvos.list_frame_benchmarks",
    "steps": "steps.list_benchmarks",
}
OPTIONAL_PARTS = {
    "backbone": "backbone.list_benchmarks",
    "matching": "feelvos.list_matching_benchmarks",
    "rgbd-losses": "losses.list_rgbd_benchmarks",
    "depth": "depth.list_metric_benchmarks",
    "rgbd-loading": "depth.list_loading_benchmarks",
}
SEPARATE_TABLES = ("scale", "cache")
"""Modules with their own `HEADER` and `list_rows`, which run only if named."""
GPU_PARTS = (*gpu_parts.PARTS, gpu_parts.HOURS_PART)
BASELINE_FILES = {
    "authors": "tools/train.py",
    "bts": "utils/eval_with_pngs.py",
    "release": "benchmarks/cli.py",
}
HEADER = ("Work", "Baseline", "Ours", "Baseline's", "Ratio", "Target", "Our MB", "Baseline's MB")


class Options(argparse.Namespace):
    def find_missing(self, *requirements):
        """Describe the first absent requirement: a GPU, a baseline's checkout or a package."""
        for requirement in requirements:
            if requirement == "gpu" and not torch.cuda.is_available():
                return "no CUDA GPU"
            if requirement in BASELINE_FILES and not getattr(self, requirement):
                return f"no --{requirement}"
            if requirement not in ("gpu", *BASELINE_FILES) and not importlib.util.find_spec(requirement):
                return f"no {requirement}"
        return self.find_missing("yacs") if "authors" in requirements else ""


def parse_directory(text):
    return Path(text).expanduser().resolve()


def build_parser():
    parser = argparse.ArgumentParser(prog="make speed", description=__doc__)
    add, directory = parser.add_argument, {"type": parse_directory, "metavar": "DIR"}
    names = ", ".join([*PARTS, *OPTIONAL_PARTS, "gpu", "all", *SEPARATE_TABLES])
    gpu_help = f"gpu is {', '.join(GPU_PARTS)}; those that are joined by + warm up in parallel"
    add("names", nargs="*", metavar="PART", help=f"{names}. {gpu_help}")
    add("--authors", help="a copy of XuJiacong/PIDNet", **directory)
    add("--bts", help="a copy of cleinc/bts", **directory)
    add("--release", help="the source of densebench 0.8.0", **directory)
    add("--masks", type=parse_directory, nargs=2, metavar=("PRED", "TRUTH"), help="of one object each")
    add = parser.add_argument_group("GPU parts").add_argument
    add("--out", help="keeps each candidate's log and measurements, which gpu-hours reads", **directory)
    add("--profile", action="store_true", help="write the top kernels of each model's step to --out")
    add("--timeout", type=float, default=400, metavar="SECONDS", help="of a warm-up (default: 400)")
    add("--dry-run", action="store_true", help="test the harness on the CPU, with tiny inputs")
    return parser


def parse_options():
    parser, all_parts = build_parser(), PARTS | OPTIONAL_PARTS
    options = parser.parse_args(namespace=Options())
    for name, file in BASELINE_FILES.items():
        if (checkout := getattr(options, name)) and not (checkout / file).is_file():
            parser.error(f"--{name}: {checkout} has no {file}")
    if options.profile and not options.out:
        parser.error("--profile needs --out")
    aliases = {"all": [*all_parts, *GPU_PARTS], "gpu": GPU_PARTS}
    names = [x for name in options.names or [*PARTS, "gpu"] for x in aliases.get(name, [name])]
    options.parts = [all_parts[name] for name in names if name in all_parts]
    options.tables = [name for name in names if name in SEPARATE_TABLES]
    options.gpu_parts = [name.split("+") for name in names if name not in (*all_parts, *SEPARATE_TABLES)]
    gpu_names = list(chain(*options.gpu_parts))
    if unknown := set(gpu_names) - set(GPU_PARTS):
        parser.error(f"unknown part {', '.join(sorted(unknown))}. --help lists the parts")
    if len(set(gpu_names)) < len(gpu_names):
        parser.error("a GPU part is named twice")
    return options


def import_part(name):
    """Import lazily, so that a part runs without the other parts' dependencies."""
    module, function = name.split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)


def print_markdown_table(header, rows):
    """Print each row as soon as it is measured."""
    for cells in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(cells) + " |", flush=True)
    print()


def format_duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def measure_row(benchmark, failures):
    target = f"{benchmark.target:.3g}x" if benchmark.target else ""
    if benchmark.missing:
        return "", "", f"Not measured: {benchmark.missing}", target, "", ""
    try:
        (ours, baseline), memory = zip(*benchmark.run(), strict=True)
    except BenchmarkError as failure:
        failures.append(benchmark)
        return "", "", f"Failed: {failure}", target, "", ""
    verdict = target + ", missed" * (baseline / ours < (benchmark.target or 0))
    megabytes = (f"{peak / 2**20:,.0f}" for peak in memory)
    ratio = f"{baseline / ours:#.3g}".rstrip(".") + "x"
    return format_duration(ours), format_duration(baseline), ratio, verdict, *megabytes


def main():
    options, failures = parse_options(), []
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    machine = f"{os.cpu_count()} {platform.machine()} cores ({torch.backends.cpu.get_cpu_capability()}){gpu}"
    print(f"{machine}, Python {platform.python_version()}, torch {torch.__version__}\n")
    if options.dry_run:
        print("A dry run on the CPU. The GPU table's figures are meaningless.\n")
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        work_directory = Path(temporary)
        if options.parts:
            benchmarks = (x for name in options.parts for x in import_part(name)(work_directory, options))
            rows = ((x.workload, x.baseline_name, *measure_row(x, failures)) for x in benchmarks)
            print_markdown_table(HEADER, rows)
        if options.gpu_parts:
            print_markdown_table(gpu_table.HEADER, gpu_table.list_rows(work_directory, options, failures))
        for name in options.tables:
            rows = import_part(f"{name}.list_rows")(work_directory)
            print_markdown_table(import_part(f"{name}.HEADER"), rows)
    return int(bool(failures))


if __name__ == "__main__":
    raise SystemExit(main())
