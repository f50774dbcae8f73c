import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from benchmarks.runs.directory import RunDirectory
from lightning_modules.metrics import iou
from lightning_modules.metrics.depth import DepthProtocol
from lightning_modules.metrics.spec import MetricSpec
from tests.support.fake_runs import (
    create_fake_run,
)
from tests.support.helpers import read_result_json
from tests.support.reports import get_report_columns, read_report_csv


def test_seeds_share_a_row_with_std_and_paired_verdict(cli):
    offsets_by_name = {"good": [0.1] * 3, "noisy": [0.07, 0.09, 0.11], "poor": [0] * 3}
    directories = {
        name: [create_fake_run(name, offsets[seed], seed) for seed in range(3)]
        for name, offsets in offsets_by_name.items()
    }
    create_fake_run("alone", 0.05, inputs=["image", "depth"])
    assert get_report_columns(cli, "seeds", "verdict") == [
        ("3", ""), ("3", "not significant"), ("1", "worse (one seed)"), ("3", "worse")
    ]  # fmt: skip
    best, *_, poor = read_report_csv()
    values = [read_result_json(directory)["metrics"]["miou"] for directory in directories["poor"]]
    assert (float(poor["mean"]), float(poor["spread"])) == pytest.approx(
        (np.mean(values), np.std(values, ddof=1))
    )
    assert float(poor["difference"]) == pytest.approx(float(poor["mean"]) - float(best["mean"]))
    widths = [float(poor[f"{kind}high"]) - float(poor[f"{kind}low"]) for kind in ("difference_", "")]
    assert 0 < widths[0] < widths[1] / 2
    for suffix in ("html", "md", "tex"):
        text = Path(f"runs/report.{suffix}").read_text()
        assert "the variance between trainings is unknown" in text and "Its inputs include depth" in text


@pytest.mark.parametrize(
    "other",
    [
        {"scoring": {"split": "val"}},
        {"scoring": {"protocol": "main labels"}},
        {"scoring": {"fingerprint": "other"}},
        {"image_count": 20},
        {"views": "multi-scale + flip", "scoring": {"scales": [1]}},
    ],
)
def test_different_protocols_get_separate_tables(cli, other):
    create_fake_run("a")
    create_fake_run("b", 0.1, **other)
    first, second = get_report_columns(cli, "table", "verdict")
    assert first[0] != second[0]
    assert first[1] == second[1] == ""


def test_difference_below_printed_precision_is_not_significant(cli):
    for name, intersection in (("a", 500_001), ("b", 500_000)):
        directory, counts = create_fake_run(name), np.tile([[intersection], [10**6], [10**6]], (40, 1, 1))
        np.savez(directory / "stats.npz", ids=np.arange(40), **iou.to_stored_arrays(counts))
        (directory / "result.json").write_text(
            json.dumps(read_result_json(directory) | {"metrics": iou.compute_metrics(counts)})
        )
    assert get_report_columns(cli, "verdict")[1] == ("not significant (one seed)",)
    assert float(read_report_csv()[1]["difference_high"]) < 0


def test_gap_requires_no_deviations_and_authors_value(cli):
    published = {"published": {"miou": 50.0, "rmse": 0.3}, "source": "the paper"}
    clean = create_fake_run("clean", 0.03, **published)
    create_fake_run("recalled", 0.02, standing="unconfirmed", **published)
    create_fake_run("short", 0.01, **published)
    create_fake_run("short", 0.01, 1, departures=["fewer steps"], **published)
    assert get_report_columns(cli, "published", "gap", "standing", "departures") == [
        ("50.0", repr(read_result_json(clean)["metrics"]["miou"] - 50), "", ""),
        ("50.0", "", "unconfirmed", ""),
        ("50.0", "", "", "fewer steps"),
    ]


def test_variant_is_compared_only_with_its_full_model(cli):
    create_fake_run("other", 0.15)
    for steps, offset in ((10, 0), (99, 0.1)):
        create_fake_run("m", offset, config={"steps": steps, "model.part": True})
    for steps, offset in ((10, 0.05), (99, 0.06), (5, 0.19)):
        create_fake_run("m+less", offset, config={"steps": steps, "model.part": False}, varies=["model.part"])
    assert get_report_columns(cli, "run", "against", "verdict") == [
        ("other", "", ""),
        ("m (steps 99)", "other", "worse (one seed)"),
        ("m+less (steps 99)", "m (steps 99)", "worse (one seed)"),
        ("m (steps 10)", "other", "worse (one seed)"),
        ("m+less (steps 10)", "m (steps 10)", "better (one seed)"),
        ("m+less (steps 5)", "", ""),
    ]
    notes = Path("runs/report.md").read_text()
    assert "Unlike other, it has steps 99 (not 10)." in notes
    assert "Unlike m (steps 10), it has model.part false (not true)." in notes


def test_row_groups_only_runs_that_differ_in_seed(cli):
    for seed, steps in enumerate((10, 10, 20)):
        parent = RunDirectory(create_fake_run("parent", seed=seed, config={"steps": steps}))
        create_fake_run("child", 0.1, seed, config={"init": "parent", "fingerprints": {"init": parent.tag}})
    create_fake_run("older", -0.1)
    create_fake_run("older", -0.1, 1, config={"mix": None, "pad_colour": [0, 0, 0]})
    counts = sorted((run.split()[0], seeds) for run, seeds in get_report_columns(cli, "run", "seeds"))
    assert counts == [("child", "1"), ("child", "2"), ("older", "2"), ("parent", "1"), ("parent", "2")]


def test_timings_from_different_devices_get_separate_charts(cli):
    for name, device in (("a", "CPU"), ("b", "H100")):
        environment = {"versions": {}, "device": device, "precision": "32-true"}
        directory = create_fake_run(name, environment=environment, cost={"frames_a_second": 9})
        (directory / "progress.json").write_text(json.dumps({"format": 1, "device": "H100", "devices": 1}))
    cli("report").assert_success()
    page = Path("runs/report.html").read_text()
    assert page.count("<figcaption>mIoU against speed") == 2
    assert all(expected in page for expected in ("Timed on CPU", "Timed on H100", "Trained on 1 x H100"))


def test_far_rmse_pools_pixels_and_compares_variant_with_full_model(cli):
    protocol, target = DepthProtocol(10), np.float32([[1, 3, 5.9, 6, 7, 9]])
    for name, errors in (("m", [0, 0, 0, 0.5, 0.5, -2]), ("m+less", [0.1, 0.1, 0.1, 1, 1, -4])):
        rows = np.stack([protocol.compute_statistics(target + np.float32(errors), target)] * 40)
        values = {
            "metrics": protocol.compute_metrics(rows),
            "breakdown": protocol.compute_metrics_by_range(rows),
        }
        directory = create_fake_run(name, config={"model.part": name == "m"}, **values)
        np.savez(directory / "stats.npz", ids=np.arange(40), **protocol.to_stored_arrays(rows))
    far_rmse = 1.5**0.5  # the root of (0.25 + 0.25 + 4) / 3, and twice that for the variant
    (full, _), (less, difference) = get_report_columns(cli, "far_rmse", "far_difference")
    assert list(map(float, (full, less, difference))) == pytest.approx([far_rmse, 2 * far_rmse, far_rmse])
    assert (
        "| 2.4495 | +1.2247 (+1.2247 to +1.2247) | worse (one seed) |" in Path("runs/report.md").read_text()
    )
    assert re.search(
        r"Beyond 6 m.*2\.4495.*\+1\.2247.*</tfoot>", Path("runs/report.html").read_text(), re.DOTALL
    )


def test_stored_spec_ranks_and_formats_a_custom_lower_is_better_metric(cli):
    spec = MetricSpec(
        "angle", "mean angle", higher_is_better=False, decimals=1, unit="°", breakdown_key="angle_by_room"
    )
    for name, offset in (("poor", 5), ("good", 0)):
        errors = np.linspace(10, 20, 40) + offset
        values = {
            "metrics": {"angle": errors.mean()},
            "breakdown": {"angle_by_room": {"hall": 12.0 + offset}},
        }
        directory = create_fake_run(name, metric_specs=[asdict(spec)], **values)
        np.savez(
            directory / "stats.npz",
            ids=np.arange(40),
            angle_numerator=errors,
            angle_denominator=np.ones(40),
        )
    assert get_report_columns(cli, "run", "verdict") == [("good", ""), ("poor", "worse (one seed)")]
    assert "| +5.0 (+5.0 to +5.0) |" in Path("runs/report.md").read_text()
    page = Path("runs/report.html").read_text()
    assert "in °, lower is better" in page and "mean angle by room" in page
    assert 'class="best">12.0<' in page
