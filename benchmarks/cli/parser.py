"""The arguments of every subcommand. They are passed by name to `main` in the subcommand's module."""

from argparse import ArgumentParser
from typing import Any

from .argument_types import parse_count, parse_names, parse_path, parse_scales, parse_seeds, parse_size

DATASET_HELP = "a built-in name, a directory or file.py:Class (default: all that are found)"
SHARED_OPTIONS: dict[str, dict[str, Any]] = {
    "--data": {"dest": "data_directory", "type": parse_path, "metavar": "DIR", "help": "(default: data)"},
    "--out": {"dest": "output_directory", "type": parse_path, "metavar": "DIR", "default": "runs"}
    | {"help": "(default: runs)"},
    "--set": {"dest": "overrides", "action": "append", "default": [], "metavar": "KEY=VALUE"}
    | {"help": "override a setting, such as steps=100, model.backbone=resnet34 or data.labels=main"},
    "--trust-code": {
        "action": "store_true",
        "help": "execute a run's Python files, even if they are new to you",
    },
    "--cpu": {"dest": "use_cpu", "action": "store_true", "help": "use the CPU, even if there is a GPU"},
    "--json": {"dest": "as_json", "action": "store_true", "help": "print unrounded values as JSON"},
    "run_directory": {"type": parse_path, "metavar": "RUN", "help": "a run directory"},
}


def build_parser() -> ArgumentParser:
    """Return the parser of `densebench`. The parsed `module` names the module that runs the subcommand."""
    description = "Trains and evaluates dense-prediction models under one protocol."
    parser = ArgumentParser(prog="densebench", description=description)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_bench(_add_command(commands, "bench", "train and evaluate every compatible model and dataset"))
    _add_evaluate(_add_command(commands, "evaluate", "evaluate a run or a weights file"))
    _add_predict(_add_command(commands, "predict", "apply a run's model to images, directories and videos"))
    _add_export(_add_command(commands, "export", "export a run's image model as one ONNX file"))
    _add_speed(_add_command(commands, "speed", "measure parameters, GFLOPs, latency and peak memory"))
    _add_score(commands.add_parser("score", help="compute the metrics of saved predictions"))

    report = _add_command(commands, "report", "write report.html, .md, .csv and .tex from the runs")
    report.add_argument(
        "output_directory", nargs="?", type=parse_path, default="runs", metavar="OUT", help="(default: runs)"
    )
    selection = _add_command(commands, "sync", "upload what W&B lacks").add_mutually_exclusive_group()
    _add_shared(selection, "--out")
    _add_shared(selection, "run_directory", nargs="?", help="upload this run only, instead of --out")
    _add_data(commands.add_parser("data", help="list, validate or download datasets"))
    return parser


def _add_command(commands: Any, name: str, description: str, module: str | None = None) -> ArgumentParser:
    parser = commands.add_parser(name, help=description, description=description, allow_abbrev=False)
    parser.set_defaults(module=module or name)
    return parser


def _add_shared(parser: Any, *names: str, **overrides: Any) -> None:
    for name in names:
        parser.add_argument(name, **SHARED_OPTIONS[name] | overrides)


def _add_bench(parser: ArgumentParser) -> None:
    _add_shared(parser, "--data", "--out", "--trust-code", "--set", "--cpu")
    add = parser.add_argument
    add("suite", nargs="?", metavar="SUITE", help="smoke, quick, claims, paper, ablations or a YAML file")
    add("--models", type=parse_names, metavar="A,B", help="built-in names, or file.py:Class")
    add("--datasets", type=parse_names, metavar="X,Y", help=f"each {DATASET_HELP}")
    add("--row", action="append", default=[], dest="rows", metavar="NAME", help="run only the named rows")
    add("--seeds", type=parse_seeds, default=[0], metavar="0,1,2", help="(default: 0)")
    add("--devices", type=parse_count, default=1, metavar="N", help="per run (default: 1)")
    add("--launcher", choices=("local", "slurm"), default="local", help="(default: local)")
    slurm_help = "an sbatch option, such as partition=gpu or time=12:00:00, or setup=COMMAND to run first"
    add("--slurm", action="append", default=[], metavar="KEY=VALUE", help=slurm_help)
    add("--reuse", action="store_true", help="accept runs that differ only in their model's code")
    add("--dry-run", action="store_true", help="print the plan and exit")


def _add_evaluate(parser: ArgumentParser) -> None:
    _add_shared(parser, "--data", "--trust-code", "--set", "--cpu")
    _add_shared(parser, "--out", default=None, help="parent of the result's directory (default: RUN or runs)")
    _add_shared(parser, "run_directory", nargs="?")
    add = parser.add_argument
    add("--model", metavar="NAME", help="with --weights, instead of RUN")
    add("--weights", type=parse_path, metavar="FILE")
    add("--dataset", metavar="NAME", help="(default: the run's)")
    add("--split", help="a split without public ground truth writes the evaluation server's submission")
    optional_value: dict[str, Any] = {"nargs": "?", "const": True, "default": False}
    scales_help = "average these scales and their flips (default: 0.5,0.75,1,1.25,1.5)"
    add("--multi-scale", type=parse_scales, metavar="A,B", help=scales_help, **optional_value)
    window_help = "evaluate in sliding windows (default: the training crop)"
    add("--window", type=parse_size, metavar="H,W", help=window_help, **optional_value)


def _add_predict(parser: ArgumentParser) -> None:
    _add_shared(parser, "--trust-code", "--cpu", "run_directory")
    _add_shared(parser, "--out", required=True, default=None, help=None)
    add = parser.add_argument
    add("inputs", nargs="+", type=parse_path, metavar="INPUT")
    depth_help = "for an RGB-D model: a depth file, or a directory whose files match the images by name"
    add("--depth", type=parse_path, metavar="PATH", help=depth_help)
    units_help = "of --depth (default: as in the training data, else millimeters, or meters for floats)"
    add("--units-per-metre", type=float, metavar="N", help=units_help)
    mask_help = "for a video model: the first frame's mask, or a directory of masks as VIDEO/FRAME.png"
    add("--mask", type=parse_path, metavar="PATH", help=mask_help)


def _add_export(parser: ArgumentParser) -> None:
    _add_shared(parser, "--trust-code", "run_directory")
    add = parser.add_argument
    add("--out", dest="output_path", type=parse_path, metavar="FILE", help="(default: RUN/model.onnx)")
    add("--size", type=parse_size, metavar="H,W", help="fix the input size (default: dynamic where possible)")


def _add_speed(parser: ArgumentParser) -> None:
    _add_shared(parser, "--trust-code", "--json", "--cpu")
    _add_shared(parser, "--set", help="a model's or dataset's argument, such as model.backbone=resnet34")
    add = parser.add_argument
    models_help = "a built-in name, file.py:Class or a run directory (default: every built-in model)"
    add("models", nargs="*", metavar="MODEL", help=models_help)
    dataset_help = "provides the classes and the image size (default: cityscapes, nyuv2 or davis2016)"
    add("--dataset", metavar="NAME", help=dataset_help)
    size_help = "the input size (default: the dataset's or 480,640, limited by a run's scoring_size)"
    add("--size", type=parse_size, metavar="H,W", help=size_help)
    add("--precision", choices=("float32", "bf16", "fp16"), help="(default: as in evaluation on this device)")
    add("--objects", type=parse_count, metavar="N", help="per video (default: 1)")
    add("--compile", action="store_true", dest="compiled", help="measure under torch.compile")


def _add_score(parser: ArgumentParser) -> None:
    tasks = parser.add_subparsers(required=True, dest="task")
    segmentation, encodings = _add_score_task(tasks, "segmentation", "mIoU of a directory of masks")
    _add_shared(segmentation, "--set")
    encodings.add_argument("--classes", type=int, metavar="N", help="the number of classes")
    segmentation.add_argument("--ignore", type=int, metavar="ID", help="with --classes (default: 255)")

    depth, encodings = _add_score_task(tasks, "depth", "RMSE, AbsRel and deltas of a directory of depth maps")
    encodings.add_argument("--units-per-metre", type=float, metavar="N", help="1000 for millimeters")
    depth.add_argument("--max-depth", type=float, metavar="M", help="a cap in meters (default: none)")

    video, _ = _add_score_task(tasks, "video", "J&F of a directory of video masks")
    video.add_argument("--split", help="with --dataset (default: the split that runs evaluate)")
    video.add_argument("--per-video", action="store_true", help="with --json, add each video's metrics")


def _add_score_task(tasks: Any, name: str, description: str) -> tuple[ArgumentParser, Any]:
    """Return the task's parser, and its group of exclusive options that describe the ground truth."""
    parser = _add_command(tasks, name, description, "score")
    parser.add_argument("predictions", type=parse_path, metavar="PRED")
    parser.add_argument("ground_truth", type=parse_path, metavar="TRUTH")
    _add_shared(parser, "--json")
    encodings = parser.add_mutually_exclusive_group(required=name != "video")
    encodings.add_argument("--dataset", metavar="NAME", help="read TRUTH as this dataset stores it")
    return parser, encodings


def _add_data(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True)
    for name, description, options, name_help in (
        ("list", "list the installed datasets, and the sources of the others", ["--data"], None),
        ("check", "read every file, and report all errors", ["--data", "--out"], DATASET_HELP),
        ("download", "download a dataset, or print the manual steps", ["--data"], None),
    ):
        action = _add_command(actions, name, description, f"data_{name}")
        _add_shared(action, *options)
        action.add_argument("name", nargs="?", metavar="NAME", help=name_help)
