"""mIoU and J&F, in memory and as whole commands."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import torch
from PIL import Image
from torchmetrics.classification import MulticlassJaccardIndex

from datamodules import IGNORE_INDEX, Cityscapes
from datamodules.io.label_maps import write_labels
from datamodules.io.object_masks import PALETTE
from lightning_modules.metrics import jf
from lightning_modules.metrics.jf_frame import compare_masks
from lightning_modules.metrics.per_image import PerImageStatistics
from lightning_modules.tasks.segmentation import Segmentation
from tests.performance import inputs
from tests.performance.benchmark import Benchmark
from tests.support.datasets.segmentation import save_image
from tests.support.helpers import EXECUTABLE

CITYSCAPESSCRIPTS = """
from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as e
e.args.evalInstLevelScore, e.args.quiet = False, True
e.main()
"""
VOS_BENCHMARK = """
from vos_benchmark.benchmark import benchmark
print(benchmark(["truth"], ["pred"], verbose=False)[0][0])
"""


def generate_label_pair(seed):
    ground_truth = inputs.generate_label(seed, (1024, 2048))
    logits = inputs.generate_logits(torch.from_numpy(ground_truth)[None])
    return ground_truth, Segmentation(Cityscapes.info).decode_at_size(logits, ground_truth.shape)[0].numpy()


def run_miou(clock):
    task, metric, pairs = (
        Segmentation(Cityscapes.info),
        PerImageStatistics(),
        [*map(generate_label_pair, range(4))],
    )

    def compute_miou():
        metric.reset()
        for n, (ground_truth, prediction) in enumerate(pairs):
            metric.update(torch.tensor([n]), task.compute_statistics(prediction, ground_truth)[None])
        return task.compute_metrics(metric.compute())["miou"]

    clock.repeat_workload(compute_miou)


def run_jaccard(validate, clock):
    metric = MulticlassJaccardIndex(19, ignore_index=IGNORE_INDEX, validate_args=validate)
    pairs = [torch.from_numpy(np.stack(generate_label_pair(n))).long() for n in range(4)]

    def compute_miou():
        metric.reset()
        for ground_truth, prediction in pairs:
            metric.update(prediction, ground_truth)
        return 100 * metric.compute().item()

    clock.repeat_workload(compute_miou)


def run_score_command(directory, arguments, metric_key, clock):
    command = [EXECUTABLE, "score", *arguments.split(), "--json"]
    clock.repeat_workload(
        lambda: json.loads(subprocess.check_output(command, cwd=directory, stderr=subprocess.PIPE))[
            metric_key
        ]
    )


def run_cityscapesscripts(directory, clock):
    environment = os.environ | dict.fromkeys(("CITYSCAPES_DATASET", "CITYSCAPES_EXPORT_DIR"), str(directory))
    clock.repeat_workload(
        lambda: subprocess.check_output([sys.executable, "-c", CITYSCAPESSCRIPTS], env=environment),
        lambda _: 100 * json.loads(next(directory.glob("*.json")).read_text())["averageScoreClasses"],
    )


def write_cityscapes_results(directory, frames):
    """Twenty frames differ, and the others are copies."""
    names = "gtFine/val/a/a_{:06d}_000019_gtFine_labelIds.png", "results/a_{:06d}_000019_leftImg8bit.png"
    for n in range(min(20, frames)):
        for name, ids in zip(names, generate_label_pair(n), strict=True):
            first = save_image(directory / name.format(n), inputs.TRAIN_TO_LABEL_ID[ids])
            for copy_index in range(n + 20, frames, 20):
                shutil.copy(first, directory / name.format(copy_index))


def list_miou_benchmarks(work_directory, options):
    for validate, workload, baseline_name, target in (
        (True, "Counting mIoU at 1024x2048", "torchmetrics' Jaccard index", 8),
        (False, "The same", "With `validate_args=False`", None),
    ):
        yield Benchmark(
            workload,
            baseline_name,
            run_miou,
            partial(run_jaccard, validate),
            target,
            rounds=9,
            items_per_round=4,
        )
    for frames, target in ((500, 2), (2, None)):
        write_cityscapes_results(directory := work_directory / f"results-{frames}", frames)
        yield Benchmark(
            f"`score segmentation`, whole command, {frames} frames",
            "cityscapesscripts",
            partial(
                run_score_command, directory, "segmentation results gtFine/val --dataset cityscapes", "miou"
            ),
            partial(run_cityscapesscripts, directory),
            target,
            rounds=3,
            tolerance=1e-9,
            missing=options.find_missing("cityscapesscripts"),
        )


def read_mask_pairs(directory):
    """Return each video's pairs of ground truth and prediction."""
    return [
        [
            tuple(np.asarray(Image.open(directory / x / video.name / frame.name)) for x in ("truth", "pred"))
            for frame in sorted(video.iterdir())
        ]
        for video in sorted((directory / "truth").iterdir())
    ]


def run_jf(directory, clock):
    videos = read_mask_pairs(directory)

    def compute_jf():
        rows = []
        for index, pairs in enumerate(videos):
            score = jf.VideoAccumulator("")
            for n, pair in enumerate(pairs[:-1]):
                score.add_frame(n, compare_masks(*pair))
            rows.append(score.compute_rows(index))
        return jf.compute_metrics(np.concatenate(rows))["jf"]

    clock.repeat_workload(compute_jf)


def run_vos_evaluator(directory, clock):
    from vos_benchmark.evaluator import Evaluator

    videos = read_mask_pairs(directory)

    def compute_jf():
        values = []
        for pairs in videos:
            evaluator = Evaluator()
            for ground_truth, prediction in pairs[1:-1]:
                evaluator.feed_frame(prediction, ground_truth)
            values += [value for by_object in evaluator.conclude() for value in by_object.values()]
        return np.mean(values)

    clock.repeat_workload(compute_jf)


def run_vos_command(directory, clock):
    clock.repeat_workload(
        lambda: float(subprocess.check_output([sys.executable, "-c", VOS_BENCHMARK], cwd=directory))
    )


def write_videos(directory, size, objects, frames):
    for video, count in enumerate(objects):
        for n, pair in enumerate(inputs.generate_object_masks(video, size, count, frames)):
            for candidate, mask in zip(("truth", "pred"), pair, strict=True):
                (directory / candidate / str(video)).mkdir(parents=True, exist_ok=True)
                write_labels(directory / candidate / f"{video}/{n:05d}.png", mask, PALETTE)


def copy_videos(directory, predictions, ground_truth):
    """vos-benchmark needs ground truth as 0 and 1, and writes beside the predictions."""
    shutil.copytree(predictions, directory / "pred")
    for path in ground_truth.glob("*/*.png"):
        save_image(
            directory / "truth" / path.relative_to(ground_truth), np.minimum(np.asarray(Image.open(path)), 1)
        )


def list_jf_benchmarks(work_directory, options):
    datasets = {
        "12 videos of 60 frames at 480p, one to three objects": (write_videos, (480, 854), [1, 2, 3] * 4, 60),
        "one video of 40 frames at 720p, five objects": (write_videos, (720, 1280), [5], 40),
    } | ({"the provided masks": (copy_videos, *options.masks)} if options.masks else {})
    for index, (title, (write, *arguments)) in enumerate(datasets.items()):
        write(directory := work_directory / f"videos-{index}", *arguments)
        command = partial(run_score_command, directory, "video pred truth", "jf")
        for workload, ours, baseline, target in (
            (f"J&F in memory, {title}", partial(run_jf, directory), run_vos_evaluator, 10),
            ("`score video` on those, whole command", command, run_vos_command, 2.5),
        ):
            missing = options.find_missing("vos_benchmark")
            yield Benchmark(
                workload, "vos-benchmark", ours, partial(baseline, directory), target, 3, 1, 1e-9, missing
            )
