"""What the plan table shows about earlier runs: their differences and the remaining time."""

import json
from pathlib import Path

from benchmarks.runs.directory import RunDirectory
from tests.support.datasets import segmentation
from tests.support.fault_injection import (
    build_bench_command,
    inject_fault,
    write_fault_model,
)
from tests.support.helpers import (
    TINY,
    build_overrides,
    get_only_run,
    write_tiny,
)


def test_plan_lists_differences_from_earlier_run(cli):
    data_directory = segmentation.write_camvid_segnet(Path("data"))
    command = ("bench", "smoke", "--models", write_tiny(), "--data", data_directory)
    cli(*command).assert_success()
    assert "Changed" not in cli(*command, "--dry-run", "--seeds", "1").assert_success()
    output = cli(*command, "--dry-run", *build_overrides(lr=0.1, model__width=4)).assert_success()
    assert f"Changed since {get_only_run()}: lr 0.001 -> 0.1; model.width 8 -> 4." in output
    write_tiny(TINY + "UNUSED = 1")
    assert ": the model's code. --reuse" in cli(*command, "--dry-run").assert_success()
    segmentation.save_image("data/camvid/trainannot/0016E5_08190.png", segmentation.create_stripes([1]))
    assert ": the model's code; the training data." in cli(*command, "--dry-run").assert_success()


def test_remaining_time_uses_speed_measured_on_same_device_model(cli):
    assert "left" not in cli(*build_bench_command(), "--dry-run").assert_success()
    inject_fault("self.training", "assert self.global_step < 6; time.sleep(0.05)")
    cli(*build_bench_command(checkpoint_every=6))
    path = RunDirectory(get_only_run()).progress_path
    progress = json.loads(path.read_text())
    assert progress["step"] == 6
    assert progress["seconds_a_step"] > 0.05

    path.write_text(json.dumps(progress | {"seconds_a_step": 3600}))
    command = build_bench_command(write_fault_model(), "pidnet-s")
    output = cli(*command, "--seeds", "0,1", "--dry-run").assert_success()
    for expected in ("2.0 h", "8.0 h", "About 10.0 h", "excludes 2"):
        assert expected in output
    path.write_text(json.dumps(progress | {"device": "another GPU"}))
    assert "About" not in cli(*build_bench_command(), "--dry-run").assert_success()
