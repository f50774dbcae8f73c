"""The rows of the GPU table, in parts. The candidates of a part warm up in parallel."""

from dataclasses import dataclass, replace
from pathlib import Path

DRY_RUN_SETTINGS = ("crop=[128,128]", "base_size=256", "batch_size=4", "workers=1")
"""On a smaller crop, PIDNet's gradient norm is too ill-conditioned to compare."""


@dataclass(frozen=True)
class Training:
    """A run of the `paper` suite, from random weights, on the generated `dataset`."""

    dataset: str
    row: str = ""
    """Empty for the user's model."""
    backbone: str = ""
    settings: tuple[str, ...] = ()

    def build_arguments(self, is_dry_run):
        """Return the arguments of `densebench`, for a working directory next to `data`."""
        data_directory, settings = f"../data/{self.dataset}", ["init=null", "validations=0", *self.settings]
        backbone = self.backbone
        if is_dry_run:
            # The plain loop does not accumulate gradients, and neither do the runs that it is compared with.
            settings += [*DRY_RUN_SETTINGS, *["micro_batch=2"] * self.row.startswith(("pidnet", "feelvos"))]
            backbone = backbone and "test_resnet"
        settings += [f"model.backbone={backbone}@random"] if backbone else []
        user_model = f"{Path(__file__).with_name('user_model.py')}:Fpn"
        selection = ["--row", self.row] if self.row else ["--models", user_model, "--datasets", "user"]
        return ["bench", "paper", *selection, "--data", data_directory, *(f"--set={x}" for x in settings)]


@dataclass(frozen=True)
class Command:
    """Fixed `arguments`, which read the generated `dataset`."""

    dataset: str = ""
    arguments: str = ""

    def build_arguments(self, is_dry_run):
        return self.arguments.split()


@dataclass(frozen=True)
class Candidate:
    """One side of a row: `workload` under this checkout, under 0.8.0, or under a `function` of loops.py."""

    name: str
    workload: Training | Command
    function: str = ""
    is_release: bool = False
    core_count: int = 0
    """0 means all."""
    is_profiled: bool = False

    @property
    def requirements(self):
        """What `Options.find_missing` must find."""
        return ["authors"] * ("authors" in self.function) + ["release"] * self.is_release


@dataclass(frozen=True)
class Row:
    title: str
    ours: Candidate
    baseline_title: str = ""
    baseline: Candidate | None = None
    target: float | None = None
    """The minimum ratio of our throughput to the baseline's or, without one, the GPU's busy percentage."""
    needs_less_memory: bool = False


def create_run(dataset, row, backbone="", *settings):
    return Candidate(row or dataset, Training(dataset, row, backbone, settings), is_profiled=True)


def create_plain_loop_row(title, ours, target, **options):
    baseline = Candidate(f"{ours.name}-plain", ours.workload, "run_plain_loop")
    return Row(title, ours, "A plain loop", baseline, target, **options)


def create_release_row(title, ours, target):
    return Row(title, ours, "0.8.0", Candidate(f"{ours.name}-0.8.0", ours.workload, is_release=True), target)


def list_pidnet_rows(sizes, dataset, dataset_name, shape):
    return [
        Row(f"PIDNet-{size.upper()}, {shape}", create_run(dataset, f"pidnet-{size}_{dataset_name}"))
        for size in sizes
    ]


PIDNET_S = create_run("cityscapes", "pidnet-s_cityscapes")
EVALUATION_ARGUMENTS = (
    "evaluate --model pidnet-s --weights ../data/evaluation/pidnet-s.pt --dataset cityscapes --split val "
    "--data ../data/evaluation"
)
PARTS = {
    "gpu-pidnet": [
        Row(
            "PIDNet-S, 6x1024x1024",
            PIDNET_S,
            "The authors' loop",
            Candidate("authors", PIDNET_S.workload, "run_authors_loop"),
            5,
        ),
        Row(
            "The same",
            PIDNET_S,
            "The authors' loop, tuned",
            Candidate("authors-tuned", PIDNET_S.workload, "run_tuned_authors_loop"),
            2,
        ),
        Row(
            "The same, on four cores",
            replace(PIDNET_S, name="four-cores", core_count=4, is_profiled=False),
            target=90,
        ),
    ],
    "gpu-rgbd": [
        create_plain_loop_row("TCD, 8x480x640", create_run("nyu", "tcd_nyuv2", "resnet101"), 2),
        create_plain_loop_row(
            "Look Deeper, 12x240x320", create_run("nyu", "look-deeper_nyuv2", "resnet50"), 2
        ),
    ],
    "gpu-feelvos": [
        create_release_row(
            "FEELVOS, 3 clips of 465x465 with two objects",
            create_run("video", "feelvos_davis2017", "xception65.tf_in1k", "score=val"),
            3,
        )
    ],
    "gpu-user": [
        create_plain_loop_row(
            "A user's model, 16x512x512, 150 classes",
            create_run("user", "", "resnet18", "batch_size=16"),
            1.5,
            needs_less_memory=True,
        )
    ],
    "gpu-inference": [
        Row(
            "PIDNet-S inference at 1024x2048",
            Candidate("inference", Command(), "run_inference", is_profiled=True),
            "The authors' speed script",
            Candidate("authors-inference", Command(), "run_authors_inference"),
            2,
        )
    ],
    "gpu-evaluation": [
        create_release_row(
            "Evaluating 500 Cityscapes frames",
            Candidate("evaluation", Command("evaluation", EVALUATION_ARGUMENTS)),
            2,
        )
    ],
    "gpu-cityscapes": list_pidnet_rows("ml", "cityscapes", "cityscapes", "6x1024x1024"),
    "gpu-camvid": list_pidnet_rows("sml", "camvid", "camvid", "6x720x960"),
    "gpu-pascal": list_pidnet_rows("sml", "pascal", "pascal-context", "8x520x520"),
}
HOURS_PART = "gpu-hours"
"""Measures nothing: it reads the results of the other parts."""
