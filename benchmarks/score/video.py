"""`densebench score video`: J&F of saved masks, as `<video>/<frame>.png`."""

import multiprocessing
import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.config.datasets import open_dataset, resolve_dataset_reference
from benchmarks.utils.console import log_message
from datamodules.contract import IGNORE_INDEX, InputError, format_list
from datamodules.custom.videos import CustomVideoDataset
from datamodules.datasets.base import check_same_size
from datamodules.datasets.video import StoredVideos, VideoFiles, select_frame_files
from datamodules.datasets.youtube_vos import METADATA_FILE, list_annotated_videos
from datamodules.io.files import find_directory, index_by_name, walk_files
from datamodules.io.object_masks import index_frames, is_binary_video, read_object_mask
from datamodules.loading.processes import WORKER_START_METHOD
from lightning_modules.metrics import jf
from lightning_modules.metrics.jf_frame import FrameComparison, compare_masks

from .pairing import check_directory, resolve_prediction_directory
from .summary import ScoreSummary

FRAMES_PER_CHUNK = 24
MaskFile = tuple[str, bool]
"""A path, and whether its video's masks contain only 0 and 255."""


def score_predictions(
    predictions: Path, ground_truth: Path, dataset_name: str | None, split: str | None
) -> ScoreSummary:
    """Evaluate the videos in `ground_truth`: all of them, or those of `split` of `dataset_name`."""
    if dataset_name:
        videos, allowed_names = _list_split(resolve_dataset_reference(dataset_name), ground_truth, split)
    elif split:
        raise InputError("--split requires --dataset.")
    else:
        videos, allowed_names = _find_videos(ground_truth), set()
    predictions = resolve_prediction_directory(predictions, "masks")
    directories = _find_video_directories(predictions)
    names = [video.id for video in videos]
    if predictions in directories.values() and len(videos) == 1:
        directories = {names[0]: predictions}
    if missing := [name for name in names if name not in directories]:
        hint = "" if dataset_name else " To evaluate one split of a dataset, name it with --dataset."
        raise InputError(f"{predictions}: has no masks for {format_list(missing)}.{hint}")
    if unexpected := sorted(directories.keys() - {*names, *allowed_names}):
        raise InputError(f"{ground_truth}: has no ground truth for {format_list(unexpected)}.")

    rows = np.concatenate(list(_measure_videos(videos, directories)))
    metrics = jf.compute_metrics(rows)
    for note in jf.describe_excluded_objects(rows, names):
        log_message(note)
    statistics = jf.split_columns(rows)
    scope = f"{np.count_nonzero(statistics['frames'])} objects in {len(videos)} videos"
    return ScoreSummary(metrics, jf.compute_metrics_by_video(rows, names), statistics, scope)


def _list_split(reference: str, root: Path, split: str | None) -> tuple[Sequence[VideoFiles], set[str]]:
    """Return the videos, named after their directories, and the names of all videos of a custom dataset."""
    dataset = open_dataset(reference, root, {})
    if not isinstance(dataset, StoredVideos | CustomVideoDataset):
        raise InputError(f"{reference} is not a dataset of videos in files.")
    split = split or dataset.get_default_evaluation_split()
    videos = dataset.items(split)
    if not all(video.has_ground_truth for video in videos):
        raise InputError(f"{reference} {split} has no public ground truth. Set --split to a labeled split.")
    all_names = set()
    if isinstance(dataset, CustomVideoDataset):
        splits = filter(dataset.has_split, dataset.official_counts)
        all_names = {_get_directory_name(video) for name in splits for video in dataset.items(name)}
    return [replace(video, id=_get_directory_name(video)) for video in videos], all_names


def _get_directory_name(video: VideoFiles) -> str:
    return unicodedata.normalize("NFC", video.images[video.frames[0]].parent.name)


def _find_videos(ground_truth: Path) -> Sequence[VideoFiles]:
    """Use the YouTube-VOS protocol if `meta.json` is next to `Annotations`, and otherwise that of DAVIS."""
    directories = _find_video_directories(ground_truth)
    annotations = next(iter(directories.values())).absolute().parent
    if annotations.name == "Annotations" and (annotations.parent / METADATA_FILE).is_file():
        train_directory = annotations.parents[1] / "train"
        if (train_directory / METADATA_FILE).is_file():
            return list_annotated_videos(annotations.parent, train_directory)
        log_message(
            f"Without {train_directory / METADATA_FILE}, seen and unseen categories are not separated."
        )
        return list_annotated_videos(annotations.parent, None)
    masks = {name: index_frames(directory) for name, directory in directories.items()}
    return [VideoFiles(name, list(frames), frames, {}) for name, frames in masks.items()]


def _find_video_directories(root: Path) -> dict[str, Path]:
    """Index the directories with images by name, at any depth under `Annotations`, or else under `root`."""
    check_directory(root)
    paths = walk_files(find_directory([root], "Annotations") or root)
    if not (directories := dict.fromkeys(path.parent for path in paths)):
        raise InputError(f"{root}: contains no masks.")
    return index_by_name(directories, lambda path: path.absolute().name)


def _measure_videos(videos: Sequence[VideoFiles], directories: Mapping[str, Path]) -> Iterator[np.ndarray]:
    """Yield each video's statistics. The work is split by frame, so one long video also uses all cores."""
    cv2.setNumThreads(0)  # OpenCV's thread pool is not fork-safe
    targets, predictions, is_binary = [], [], []
    for video in videos:
        directory = directories[video.id]
        files = index_frames(directory)
        prediction_paths = select_frame_files(video.annotated, files, directory, "prediction").values()
        if video.object_frames is None:  # raise for predicted frames that the video lacks
            target_directory = next(iter(video.annotated.values())).parent
            select_frame_files(sorted(files.keys() - set(video.frames)), {}, target_directory, "ground truth")
        is_binary_target = is_binary_video(video.annotated.values())
        is_binary.append(is_binary_video(prediction_paths))
        targets += [(str(path), is_binary_target) for path in video.annotated.values()]
        predictions += [(str(path), is_binary[-1]) for path in prediction_paths]
    process_count = min(os.cpu_count() or 1, 1 + len(targets) // FRAMES_PER_CHUNK)
    pool = ProcessPoolExecutor(process_count, multiprocessing.get_context(WORKER_START_METHOD))
    try:
        comparisons = pool.map(_compare_files, targets, predictions, chunksize=FRAMES_PER_CHUNK)
        for index, video in enumerate(videos):
            accumulator = jf.VideoAccumulator(video.id)
            for frame in video.annotated:
                accumulator.add_frame(frame, next(comparisons), video.get_evaluated_objects(frame))
            object_ids = accumulator.frame_scores.keys() - {IGNORE_INDEX}
            if is_binary[index] and object_ids - {1}:
                raise InputError(
                    f"{video.id}/{accumulator.first_predicted_frames[1]}: the prediction contains only 0 and "
                    f"255, but the video's objects are {format_list(sorted(object_ids))}. Save their ids."
                )
            yield accumulator.compute_rows(index, video.unseen_objects)
    finally:
        pool.shutdown(cancel_futures=True)


def _compare_files(target_file: MaskFile, prediction_file: MaskFile) -> FrameComparison:
    files = (target_file, prediction_file)
    target, prediction = (read_object_mask(Path(path), is_binary) for path, is_binary in files)
    check_same_size(prediction_file[0], prediction, target_file[0], target)
    return compare_masks(target, prediction)
