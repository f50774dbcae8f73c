"""Run directories made without training, as the first version wrote them: no command, FPS or gallery."""

import json
from pathlib import Path

import numpy as np

from benchmarks.utils.hashing import hash_json
from lightning_modules.metrics import iou

SPECIAL_CHARACTER_NAMES = [
    "<script>alert(1)</script>",
    "a|b",
    "50%_x",
    "[red]",
    "=1+1",
    "*a* `b` _c_ ![d](http://e.invalid/f) &amp; $g$",
    "\\input{nothing} #1 ~^--\"'",
    "café 道路 \x1b[2J\nnext",
]


def create_fake_run(
    name,
    accuracy_offset=0.0,
    seed=0,
    output_directory="runs",
    classes=("a", "b", "c"),
    image_count=40,
    scoring=(),
    config=(),
    **extra,
):
    """Write a finished run and return its directory. `extra` overrides keys of `result.json`."""
    dataset_rng = np.random.default_rng(0)  # an image is equally difficult in every run
    run_rng = np.random.default_rng([seed, *name.encode(errors="replace")])
    target = dataset_rng.integers(100, 5000, (image_count, len(classes)))
    recall = (
        dataset_rng.uniform(0.4, 0.8, (image_count, 1))
        + accuracy_offset
        + run_rng.normal(0, 0.01, target.shape)
    )
    intersection = (target * recall).astype(int)
    counts = np.stack([intersection, target, intersection + np.roll(target - intersection, 1, 1)], 1)
    settings = {"model": name.partition("+")[0], "dataset": "toys", "seed": seed, "steps": 10, "init": None}
    settings |= {"fingerprints": {"code": "c0de", "data": "da7a", "init": None}} | dict(config)
    record = {"format": 1, "name": name, "variant": name.partition("+")[2] or None, "suite": "mine"}
    record |= {"config": settings} | {key: extra.pop(key) for key in ("variant",) if key in extra}
    result = record | {
        "metrics": iou.compute_metrics(counts),
        "breakdown": {"iou": dict(zip(classes, iou.compute_class_iou(counts).tolist(), strict=True))},
        "intervals": {},
        "published": {},
        "source": None,
        "departures": [],
        "scoring": {"dataset": "toys", "protocol": "", "split": "test", "images": image_count, "size": None}
        | {"fingerprint": "f00d"}
        | dict(scoring),
        "environment": {"versions": {}, "device": "CPU", "precision": "32-true"},
        "cost": {"seconds": 12.0, "parameters": 1_234_567},
    }
    directory = Path(
        output_directory, f"run_seed{seed}_{hash_json([name, settings, result['scoring']])[:10]}-c0de"
    )
    directory.mkdir(parents=True)
    (directory / "run.json").write_text(json.dumps(record | {"trained_on": {}, "reused_by": []}))
    (directory / "result.json").write_text(json.dumps(result | extra))
    (directory / "history.csv").write_text(
        f"step,train/loss,val/miou\n1,2.0,\n5,1.5,30\n10,{1 - accuracy_offset},50\n"
    )
    np.savez_compressed(
        directory / "stats.npz", ids=np.arange(image_count).astype(str), **iou.to_stored_arrays(counts)
    )
    return directory


def create_unfinished_run(name, step=None, error=None, **options):
    """Write a run without a result, optionally saved at `step` or failed with the message `error`."""
    directory = create_fake_run(name, **options)
    for file_name in ("result.json", "stats.npz"):
        (directory / file_name).unlink()
    if step:
        (directory / "progress.json").write_text(json.dumps({"format": 1, "step": step}))
    if error:
        (directory / "error.txt").write_text(error)
    return directory


def create_runs_with_special_names():
    """Write a finished and a failed run for each of `SPECIAL_CHARACTER_NAMES`."""
    for number, name in enumerate(SPECIAL_CHARACTER_NAMES):
        fields = {
            "published": {"miou": 50},
            "source": name,
            "departures": [name],
            "command": ["echo", name, "```"],
        }
        create_fake_run(
            name,
            number / 100,
            classes=SPECIAL_CHARACTER_NAMES,
            scoring={"protocol": SPECIAL_CHARACTER_NAMES[0]},
            variant=None,
            **fields,
        )
        create_unfinished_run(name, error=name, seed=1, variant=None)
