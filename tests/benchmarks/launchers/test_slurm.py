"""Job submission and execution with fake SLURM programs. `make slurm-check` uses the real ones."""

import os
import re
import signal
from pathlib import Path

import pytest
from submitit.core.utils import DelayedSubmission
from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from benchmarks.launchers.slurm_job import RunIncompleteError
from benchmarks.launchers.slurm_options import parse_time_limit
from tests.checks import one_node_slurm
from tests.support.fake_slurm import install_fake_slurm
from tests.support.fault_injection import (
    AT_STEP_4,
    CLEAR_FAULT,
    CRASH,
    assert_runs_equal,
    build_bench_command,
    inject_fault,
    inject_signal,
    write_fault_model,
)
from tests.support.helpers import TINY, write_tiny

SLURM_LAUNCHER = ("--launcher", "slurm")


@pytest.fixture(autouse=True)
def fake_slurm(monkeypatch):
    install_fake_slurm(monkeypatch)


@pytest.fixture
def run_job(monkeypatch):
    """Return a function that dequeues a job and calls what submitit would call on the node."""

    def run_submission(job_id):
        variables = {"SUBMITIT_EXECUTOR": "slurm", "SLURM_JOB_ID": job_id, "SLURM_NTASKS": 1}
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        dequeue_job(job_id)
        (path,) = Path("runs").glob(f"*/slurm/{job_id}_submitted.pkl")
        DelayedSubmission.load(path).result()

    return run_submission


def dequeue_job(job_id):
    lines = Path("queue").read_text().splitlines(keepends=True)
    Path("queue").write_text("".join(line for line in lines if f"|{job_id}|" not in line))


def read_sbatch_options(job_id):
    return dict(
        re.findall(r"^#SBATCH --([\w-]+)=?(.*)$", Path(f"scripts/{job_id}").read_text(), re.MULTILINE)
    )


def build_slurm_arguments(*options):
    return [*SLURM_LAUNCHER, *(part for option in options for part in ("--slurm", option))]


def test_batch_script_has_options_defaults_and_offline_setup(cli, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    Path("partitions").write_text("main*|4|infinite|(null)\nbig|64|4:00:00|gpu:a100:4(S:0-1)\n")
    command = (*build_bench_command(batch_size=4, micro_batch=1), "--devices", 4)
    cli(*command, *SLURM_LAUNCHER).assert_refused("main, has no GPU", "Partitions with GPUs: big")
    options = ("partition=big", "nodes=2", "mail_type=END", "exclusive", "comment=a b; $c")
    cli(*command, *build_slurm_arguments(*options, "setup=module load x", "setup=A=1")).assert_success()
    expected = {"partition": "big", "nodes": "2", "ntasks-per-node": "1", "gpus-per-node": "2", "time": "240"}
    expected |= {"cpus-per-task": "16", "signal": "USR2@120", "mail-type": "END", "exclusive": ""}
    assert read_sbatch_options(1).items() >= (expected | {"comment": "'a b; $c'"}).items()
    setup = "export HF_HUB_OFFLINE=1\nexport WANDB_MODE=offline\nmodule load x\nA=1\nexport PYTHONSAFEPATH=1"
    assert setup in Path("scripts/1").read_text()
    arguments = build_slurm_arguments("partition=big", "gres=gpu:a100:4", "time=1-12")
    cli(*command, "--seeds", 1, *arguments).assert_success()
    assert "gpus-per-node" not in read_sbatch_options(2)
    assert read_sbatch_options(2)["time"] == "1-12"


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ("partition=mian", "Did you mean 'main'"),
        ("time=2h", "expected minutes"),
        ("nodes=2", "divides --devices 1"),
        ("gpus=2", "does not match --devices 1"),
        ("job-name=x", "densebench sets this option"),
        ("mem=1G\nrm x", "long options"),
        ("p=main", "long options"),
        ("colour=red", "unrecognized option '--colour'"),
    ],
)
def test_invalid_option_is_rejected(cli, option, expected_message):
    cli(*build_bench_command(), *build_slurm_arguments(option)).assert_refused(expected_message)
    assert not Path("queue").read_text()


def test_cpu_job_requests_no_gpu_and_hides_those_of_its_node(cli, run_job, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    Path("partitions").write_text("main*|4|infinite|gpu:4\n")
    command = (*build_bench_command(steps=1), "--cpu")
    cli(*command, *build_slurm_arguments("gpus=1")).assert_refused("gpus=1 requests GPUs", "--cpu")
    cli(*command, *SLURM_LAUNCHER, "--set", "precision=fp16").assert_refused("precision=fp16")
    cli(*command, *SLURM_LAUNCHER).assert_success()
    assert not any("gpu" in key for key in read_sbatch_options(1))
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    inject_fault("self.training", "assert os.environ['CUDA_VISIBLE_DEVICES'] == ''")
    run_job(1)


def test_precision_of_gpu_job_is_not_checked_on_the_login_node(cli):
    Path("partitions").write_text("main*|4|infinite|gpu:4\n")
    cli(*build_bench_command(precision="fp16"), *SLURM_LAUNCHER).assert_success()


@pytest.mark.parametrize("is_default", [True, False])
def test_job_inherits_only_a_kernel_cache_that_the_user_set(cli, monkeypatch, is_default):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", default_cache_dir() if is_default else str(Path.cwd()))
    cli(*build_bench_command(), *SLURM_LAUNCHER).assert_success()
    assert ("TORCHINDUCTOR_CACHE_DIR" in Path("environment").read_text()) != is_default


def test_sbatch_inherits_no_overriding_or_enclosing_job_variables(cli, monkeypatch):
    removed = {"SBATCH_TIMELIMIT": "5", "SLURM_CPU_BIND": "none"}
    preserved = {"SBATCH_ACCOUNT": "lab", "SLURM_CONF": "c"}
    for name, value in (removed | preserved).items():
        monkeypatch.setenv(name, value)
    cli(*build_bench_command(), *build_slurm_arguments("time=60")).assert_success()
    inherited = {line.partition("=")[0] for line in Path("environment").read_text().splitlines()}
    assert inherited & (removed | preserved).keys() == preserved.keys()


def test_missing_slurm_does_not_fall_back_to_local_launcher(cli, monkeypatch):
    cli(*build_bench_command(), "--slurm", "time=5").assert_refused("--launcher slurm")
    monkeypatch.setenv("PATH", "")
    cli(*build_bench_command(), *SLURM_LAUNCHER).assert_refused("requires SLURM")
    assert not Path("runs").exists()


def test_time_limit_accepts_every_slurm_format():
    expected = {"90": 90, "2:30": 2.5, "1:02:30": 62.5, "1-2": 1560, "1-2:03": 1563, "2-0:0:30": 2880.5}
    assert {text: parse_time_limit(text) for text in expected} == expected


def test_repeated_command_submits_only_missing_runs(cli, run_job):
    row = f"{{model: '{write_fault_model()}', dataset: scenes, steps: 2, crop: [32, 32], scoring_images: 2"
    Path("suite.yaml").write_text(f"runs: [{row}, name: child, init: parent}}, {row}, name: parent}}]")
    command = ("bench", "suite.yaml", *SLURM_LAUNCHER)
    cli(*command, "--dry-run").assert_success()
    assert not Path("runs").exists()
    cli(*command).assert_success()
    assert [read_sbatch_options(job_id).get("dependency") for job_id in (1, 2)] == [None, "afterok:1"]
    output = cli(*command).err
    assert "queued (job 2, Priority)" in output
    assert "Submitted" not in output

    inject_fault("self.training", CLEAR_FAULT + CRASH)
    with pytest.raises(RunIncompleteError, match="ZeroDivisionError"):
        run_job(1)
    assert "failed last time: ZeroDivisionError" in cli(*command).err
    assert Path("calls").read_text() == "cancel 2\n"
    assert read_sbatch_options(4)["dependency"] == "afterok:3"
    run_job(3)
    dequeue_job(4)
    cli(*command).assert_success()
    assert "dependency" not in read_sbatch_options(5)
    assert "not started" in Path("runs/report.md").read_text()
    run_job(5)
    assert "not started" not in Path("runs/report.md").read_text()
    outcome = cli(*command)
    assert "waiting" not in outcome.assert_success()
    assert outcome.err.count(" done") == 2
    assert len(list(Path("scripts").iterdir())) == 5


def test_job_is_requeued_while_it_makes_progress(cli, run_job):
    cli(*build_bench_command(), *SLURM_LAUNCHER).assert_success()
    for step in (1, 2, 3, 4, 8):  # more than submitit's limit of three
        inject_signal(f"self.training and self.global_step == {step - 1}", signal.SIGUSR2)
        with pytest.raises(RunIncompleteError, match="next allocation"):
            run_job(1)
    inject_signal("self.trainer.testing", signal.SIGUSR2)
    with pytest.raises(RunIncompleteError, match="no progress within the time limit"):
        run_job(1)
    assert Path("calls").read_text() == "requeue 1\n" * 5
    run_job(1)
    cli(*build_bench_command(), "--out", "local").assert_success()
    assert_runs_equal("runs", "local")


def test_canceled_job_saves_and_is_not_requeued(cli, run_job):
    cli(*build_bench_command(), *SLURM_LAUNCHER).assert_success()
    inject_signal(AT_STEP_4, signal.SIGTERM)
    with pytest.raises(RunIncompleteError, match="stopped by a signal"):
        run_job(1)
    assert not Path("calls").read_text()
    assert "resumable at step 4" in cli(*build_bench_command(), *SLURM_LAUNCHER).err


def test_job_fails_if_rank_exits_early_with_code_zero(cli, run_job):
    cli(*build_bench_command(checkpoint_every=2), *SLURM_LAUNCHER).assert_success()
    inject_fault(AT_STEP_4, "os._exit(0)")
    with pytest.raises(RunIncompleteError, match="exited before the run was complete"):
        run_job(1)


def test_job_with_missing_gpu_does_not_train_on_cpu(cli, run_job, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    Path("partitions").write_text("main*|4|infinite|gpu:1\n")
    cli(*build_bench_command(), *SLURM_LAUNCHER).assert_success()
    with pytest.raises(RunIncompleteError, match="torch detects 0 of 1 GPUs"):
        run_job(1)


def test_each_model_is_built_once_before_submission_and_fails_independently(cli):
    log_build = "        print(file=open('builds', 'a'), flush=True)\n"
    logging_model = write_tiny(TINY.replace("        stem =", f"{log_build}        stem ="))
    failing_model = write_tiny(TINY.replace("stem =", "stem = 1 / 0 or"), "failing.py")
    outcome = cli(*build_bench_command(failing_model, logging_model), "--seeds", "0,1", *SLURM_LAUNCHER)
    assert outcome.status == 1
    assert "ZeroDivisionError" in outcome.out
    assert Path("builds").read_text() == "\n"
    assert outcome.err.count("Submitted") == 2


@pytest.mark.parametrize("indicator", ["file", "variable"])
def test_slurm_check_rejects_machine_of_a_cluster(monkeypatch, indicator):
    if indicator == "file":
        monkeypatch.setattr(one_node_slurm, "CLUSTER_CONFIG_PATHS", ["partitions"])
    else:
        monkeypatch.setenv("SLURM_CONF", "/cluster/slurm.conf")
    with pytest.raises(SystemExit, match="belong to a cluster"):
        one_node_slurm.check_machine()
