import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.helpers import TINY, build_overrides, get_only_run, list_runs, read_result_json, write_tiny
from tests.support.reports import get_report_columns, read_report_csv


def test_sweep_report_commands_reproduce_each_row(cli):
    variants = "{'wide one': {model.width: 16}}"
    row = f"{{model: '{write_tiny()}', dataset: scenes, crop: [32, 32], variants: {variants}}}"
    Path("my suite.yaml").write_text(f"runs: [{row}]")
    table = cli(
        "bench", "my suite.yaml", *build_overrides(steps=2, scoring_images=9, validations=0)
    ).assert_success()
    assert "full model" in table and "the variance between trainings is unknown" in table
    full, wide = (read_result_json(run) for run in sorted(list_runs(), key=lambda run: len(run.name)))
    for record, result in zip(read_report_csv(), (full, wide), strict=True):
        assert [float(record["low"]), float(record["high"])] == result["intervals"]["miou"]
        assert float(record["frames_a_second"]) == result["cost"]["frames_a_second"] > 0
        plan = cli(*shlex.split(record["command"])[1:], "--dry-run").assert_success()
        assert [text.split()[-1] for text in plan.splitlines() if "Tiny_scenes" in text] == ["done"]
    assert full["cost"]["gflops"] == pytest.approx(48 * 64 * 8 * (3 * 3 * 3 + 6) / 1e9)
    assert (read_report_csv()[1]["against"], read_report_csv()[1]["command"].count("--row")) == (
        "Tiny_scenes",
        1,
    )
    cli("bench", "my suite.yaml", "--row", "Tiny_scenes+wide").assert_refused(
        "Did you mean 'Tiny_scenes+wide one'"
    )

    program = (
        "import sys; from benchmarks.cli import main; sys.exit(main(['report']) or 'torch' in sys.modules)"
    )
    before = Path("runs/report.html").read_bytes()
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
    assert Path("runs/report.html").read_bytes() == before


def test_old_result_gets_a_command_and_merges_with_reevaluation(cli):
    cli(
        "bench", "smoke", "--models", write_tiny(TINY), *build_overrides(lr=1e-05, model__width=4)
    ).assert_success()
    result = read_result_json(get_only_run())
    del result["command"], result["cost"]["gflops"], result["cost"]["frames_a_second"]
    (get_only_run() / "result.json").write_text(json.dumps(result | {"intervals": {}}))
    (get_only_run() / "gallery.json").unlink()
    ((command, gflops),) = get_report_columns(cli, "command", "gflops")
    assert (gflops, "done" in cli(*shlex.split(command)[1:], "--dry-run").assert_success()) == ("", True)
    assert "(95%: " in cli("evaluate", get_only_run()).assert_success()
    ((gflops,),) = get_report_columns(cli, "gflops")
    assert float(gflops) > 0 and "Worst cases" in Path("runs/report.html").read_text()
