"""The README's examples and checks, run as it describes them."""

import os
import subprocess
import sys
from pathlib import Path

from tests.checks import gpu_check
from tests.support.helpers import ROOT, get_only_run, read_examples, read_result_json, run_densebench


def test_readme_model_runs_from_wheel_despite_local_packages_with_same_names(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"],
        cwd=ROOT,
        check=True,
    )
    install = ["install", "--quiet", "--no-index", "--no-deps", "--target", "site", *Path("dist").iterdir()]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    (source,) = read_examples("README.md")
    assert len(source.splitlines()) <= 15
    Path("mine.py").write_text(source)
    for package in ("benchmarks", "backbones"):
        Path(package).mkdir()
        Path(package, "__init__.py").write_text("raise ImportError('the wrong package')")

    arguments = ("bench", "smoke", "--models", "mine.py:Fcn", "--set", "model.backbone=resnet18@random")
    process = run_densebench(
        *arguments, program="site/bin/densebench", env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    )
    assert process.returncode == 0, process.stderr
    assert (get_only_run() / "mine.py").read_text() == source
    result = read_result_json(get_only_run())
    assert (result["model"], result["environment"]["commit"]) == ("mine.py:Fcn", None)  # not the checkout's


def test_shadowing_package_is_named_in_error(tmp_path):
    Path("backbones").mkdir()
    Path("backbones/__init__.py").touch()
    process = run_densebench("data", "list", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert process.returncode == 2
    assert str(tmp_path / "backbones") in process.stderr


def test_plain_lightning_example_runs():
    (source,) = [example for example in read_examples("docs/custom-models.md") if "Trainer(" in example]
    names = {}
    exec(source.replace("max_steps=100", "max_steps=2"), names)
    assert names["classes"].shape == (1, 96, 128)


def test_gpu_check_compares_both_precisions(capsys):
    assert gpu_check.main(["--models", "pidnet-s"]) == 0
    output = capsys.readouterr().out
    assert all(text in output for text in ("32-true", "16-mixed", "Images/s", "Peak MB", "agrees"))


def test_gpu_check_fails_when_precisions_disagree(capsys, monkeypatch):
    reference = gpu_check.Trial([1.0], 1, 1, {"rmse": 0.5}, {"rmse": 0.5})
    trials = iter([reference, gpu_check.Trial([2.0, float("nan")], 1, 1, {"rmse": 0.6}, {"rmse": 0.5})])
    monkeypatch.setattr(gpu_check, "run_trial", lambda *arguments: next(trials))
    assert gpu_check.main(["--models", "pidnet-s"]) == 1
    assert capsys.readouterr().out.count("pidnet-s: ") == 3


def test_gpu_check_starts_without_command_line_dependencies():
    absent = ("wandb", "pydantic", "ruamel", "albumentations", "av", "pooch", "pycocotools")
    program = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
    program += "from tests.checks import gpu_check; gpu_check.main(['--help'])"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
