"""The Makefile's choice of interpreter, the constraints file, and the declared dependencies."""

import ast
import json
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks import PACKAGES
from tests.support.helpers import ROOT

REQUIRED_VERSION = (ROOT / ".python-version").read_text().strip()
VERSIONED_NAME = f"python{REQUIRED_VERSION}"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

# It executes `-c` programs as the given version, creates a minimal venv, and logs every other `-m` command.
FAKE_PYTHON = """#!{real_python} -IS
import sys, types
from pathlib import Path

sys.version_info, sys._base_executable, sys.executable = {version}, {path!r}, sys.argv[0]
sys.modules.update((name, types.ModuleType(name)) for name in {modules})
if sys.argv[1] == "-c":
    exec(sys.argv[2])
elif sys.argv[2] == "venv":
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/pyvenv.cfg").write_text({path!r})
    for name in ("python", "pip"):
        Path(".venv/bin", name).symlink_to({path!r})
else:
    with open("commands.log", "a") as log:
        print({path!r}, *sys.argv[2:], file=log)
"""


def write_executable(path, source):
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)
    path.chmod(0o755)
    return path


def write_fake_python(path, version=REQUIRED_VERSION, modules=("ensurepip",)):
    source = FAKE_PYTHON.format(
        real_python=sys.executable,
        version=tuple(map(int, version.split("."))),
        path=str(Path(path).resolve()),
        modules=modules,
    )
    return write_executable(path, source)


@pytest.fixture
def run_make(installed):
    """Run make with a PATH of `first/`, `second bin/` and a few utilities. `python3` is too new."""
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, name)
    Path("utilities").mkdir()
    for name in ("cat", "ls", "make", "rm", "touch"):
        Path("utilities", name).symlink_to(installed(name))
    write_fake_python("first/python3", "3.99")
    search_path = ":".join(str(Path(name).resolve()) for name in ("first", "second bin", "utilities"))

    def run(*arguments, target=".venv/installed"):
        command = ["make", target, *arguments]
        return subprocess.run(command, env={"PATH": search_path}, capture_output=True, text=True)

    return run


def read_commands():
    return Path("commands.log").read_text().splitlines()


def format_install_command(python):
    return f"{python} pip install --constraint constraints.txt --editable ."


@pytest.mark.parametrize("name", [VERSIONED_NAME, "python3"])
def test_make_skips_a_failing_shim_and_installs_once(run_make, name):
    write_executable(f"first/{VERSIONED_NAME}", "#!/bin/sh\necho 'pyenv: command not found' >&2; exit 127")
    write_executable("first/uv", "#!/bin/sh\ntouch uv-was-run")
    python = write_fake_python(f"second bin/{name}")
    assert [run_make().returncode for _ in range(2)] == [0, 0]
    assert read_commands() == [format_install_command(python)]
    assert not Path("uv-was-run").exists()


def test_make_falls_back_to_uv_and_installs_with_pip(run_make):
    python = write_fake_python("downloaded/python")
    expected = f"run --no-project --managed-python --python {REQUIRED_VERSION} python"
    source = f'#!/bin/sh\n[ "$1 $2 $3 $4 $5 $6" = "{expected}" ] && shift 6 && exec "{python}" "$@"'
    write_executable("first/uv", source)
    assert run_make().returncode == 0
    assert read_commands() == [format_install_command(python)]


def test_make_says_how_to_get_a_missing_python(run_make):
    result = run_make()
    assert result.returncode == 2
    assert all(text in result.stderr for text in (f"Python {REQUIRED_VERSION}", "python.org", "install uv"))
    assert not Path(".venv").exists()


@pytest.mark.parametrize("is_interpreter_deleted", [False, True])
def test_make_replaces_a_stale_venv(run_make, is_interpreter_deleted):
    old_python = write_fake_python("old/python", "3.12")
    subprocess.run([old_python, "-m", "venv", ".venv"], check=True)
    Path(".venv/installed").touch()
    if is_interpreter_deleted:
        old_python.unlink()
    assert run_make().returncode == 2
    assert Path(".venv/installed").exists()
    python = write_fake_python(f"first/{VERSIONED_NAME}")
    assert run_make().returncode == 0
    assert read_commands() == [format_install_command(python)]


def test_make_keeps_a_directory_that_is_not_a_venv(run_make):
    write_fake_python(f"first/{VERSIONED_NAME}")
    Path(".venv/conda-meta").mkdir(parents=True)
    assert ".venv is not a venv" in run_make().stderr
    assert Path(".venv/conda-meta").exists()


def test_the_python_variable_overrides_the_search_and_is_validated(run_make):
    default, override = write_fake_python(f"first/{VERSIONED_NAME}"), write_fake_python("other/python")
    assert run_make().returncode == 0
    result = run_make("PYTHON=python3")
    assert (result.returncode, "PYTHON=python3 is not Python" in result.stderr) == (2, True)
    assert [run_make(*arguments).returncode for arguments in ([f"PYTHON={override}"], [])] == [0, 0]
    assert read_commands() == [format_install_command(default), format_install_command(override)]


def test_gpu_check_uses_the_python_of_a_gpu_image(run_make):
    modules = ("cv2", "lazy_loader", "lightning", "psutil", "rich", "timm")
    python = write_fake_python("first/python3", "3.12", modules)
    assert run_make("ARGS=--help", target="gpu-check").returncode == 0
    assert read_commands() == [f"{python} tests.checks.gpu_check --help"]
    assert not Path(".venv").exists()


def test_constraints_omit_the_project_and_platform_specific_versions():
    versions = {"densebench": "1", "torch": "2.11.0+cpu", "nvidia-cublas": "13", "ruamel.yaml": "0.19"}
    packages = [{"metadata": {"name": name, "version": version}} for name, version in versions.items()]
    Path("report.json").write_text(json.dumps({"install": packages}))
    subprocess.run([sys.executable, ROOT / ".ci/write_constraints.py", "report.json", "pins.txt"], check=True)
    assert read_pins(Path("pins.txt")) == {"ruamel-yaml": "0.19", "torch": "2.11.0"}


def read_pins(path):
    return dict(line.split("==") for line in path.read_text().splitlines() if not line.startswith("#"))


def parse_requirements(*extras):
    lines = PROJECT["dependencies"] + [x for extra in extras for x in PROJECT["optional-dependencies"][extra]]
    return {canonicalize_name(x.name): x for x in map(Requirement, lines) if x.name != PROJECT["name"]}


def test_every_requirement_is_pinned_to_a_version_that_satisfies_it():
    pins = read_pins(ROOT / "constraints.txt")
    for name, requirement in parse_requirements("export", "dev").items():
        assert pins[name] in requirement.specifier, f"{requirement}: run `make lock`"


def test_every_imported_library_is_declared():
    modules = set()
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    distributions, declared = metadata.packages_distributions(), parse_requirements("export").keys()
    libraries = modules - sys.stdlib_module_names - set(PACKAGES) - {"triton"}  # torch's CUDA build has it
    assert "torch" in libraries
    assert [x for x in libraries if not declared & set(map(canonicalize_name, distributions[x]))] == []
