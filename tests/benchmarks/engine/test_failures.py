"""A failure ends only its own run, and is reported with its cause."""

from pathlib import Path

import pytest
import torch

from tests.support.fault_injection import (
    AT_STEP_4,
    CRASH,
    assert_files_complete,
    build_bench_command,
    inject_fault,
    write_fault_model,
)
from tests.support.helpers import build_overrides, get_only_run, write_tiny

LIMIT_FILE_SIZE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
EXHAUST_CPU_MEMORY = "torch.empty(1 << 60, dtype=torch.uint8)"
EXHAUST_GPU_MEMORY = "raise torch.OutOfMemoryError('CUDA out of memory. Tried to allocate 2.00 GiB')"
KILL_WORKER = "import psutil; psutil.Process().children()[0].kill(); time.sleep(60)"
OUT_OF_MEMORY = "out of memory during training. Use --set micro_batch=3"


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (f"print('model output'); {CRASH}", "ZeroDivisionError"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "Segmentation fault"),
        ("raise SystemExit(0)", "SystemExit"),
        ("os.kill(os.getpid(), signal.SIGKILL)", f"it ran {OUT_OF_MEMORY}"),
        (EXHAUST_CPU_MEMORY, OUT_OF_MEMORY),
        (EXHAUST_GPU_MEMORY, OUT_OF_MEMORY),
        (KILL_WORKER, "--set workers=0"),
        (LIMIT_FILE_SIZE, "the disk is full"),
        ("self.head.bias.data.fill_(float('nan'))", "the loss is nan at step 4"),
        ("self.head.bias.register_hook(lambda g: g * float('inf'))", "the weights are not finite at step 4"),
    ],
)
def test_failure_ends_only_its_run_and_keeps_last_checkpoint(cli, action, cause):
    inject_fault(AT_STEP_4, action)
    command = build_bench_command(write_fault_model(), write_tiny(), steps=6, batch_size=6)
    outcome = cli(*command, *build_overrides(checkpoint_every=2, workers=int(action == KILL_WORKER)))
    assert outcome.status == 1
    assert cause in outcome.out
    (failed_run,) = (path.parent for path in Path("runs").glob("*/fault_model.py"))
    (finished_run,) = (path.parent for path in Path("runs").glob("*/result.json"))
    assert finished_run != failed_run
    assert cause in (failed_run / "error.txt").read_text()
    log = (failed_run / "log.txt").read_text()
    assert cause in log
    assert ("model output\n" in log) == ("print" in action)
    assert torch.load(failed_run / "last.ckpt")["global_step"] == 2
    assert_files_complete("runs")
    assert not list(failed_run.glob(".*.partial"))
    plan = cli(*build_bench_command(steps=6, batch_size=6), "--dry-run").assert_success()
    assert cause in plan.partition("failed last time")[2]


def test_infinite_loss_is_detected_between_logged_steps(cli):
    # The loss is infinite for one step, and its gradient is finite.
    loss = "(delattr(self, 'loss'), {'a': self.head.bias.sum() + float('inf')})[1]"
    at_step_3 = "self.training and self.global_step == 2"  # a step selects its loss before `forward`
    inject_fault(at_step_3, f"self.loss = lambda *_, self=self: {loss}")
    assert "the loss is inf at step 4" in cli(*build_bench_command(steps=1000)).out
    assert not (get_only_run() / "last.ckpt").exists()


def test_out_of_memory_in_validation_suggests_scoring_size_and_saves_step(cli):
    inject_fault("not self.training", EXHAUST_GPU_MEMORY)
    assert "during evaluation. Use a scoring_size below 128" in cli(*build_bench_command(steps=4)).out
    assert torch.load(get_only_run() / "last.ckpt")["global_step"] == 2
