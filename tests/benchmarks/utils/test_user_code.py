"""Importing, tracking and trusting a user's Python files."""

import json
import py_compile
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest
import torch

from benchmarks import Predictor
from benchmarks.utils.hashing import hash_source
from benchmarks.utils.user_code.loading import clear_projects, load_project
from datamodules import InputError
from tests.support.datasets.custom import write_custom_dataset, write_unique_image
from tests.support.helpers import TINY, build_overrides, get_only_run, list_runs, read_examples, write_tiny

pytestmark = pytest.mark.usefixtures("empty_trust_directory")
MARK_EXECUTED = "open('executed', 'w').close()\n"
VALUE_FROM = "{}\ndef get_value():\n    return {}\n".format
VALUE_IN_FUNCTION = "import importlib\ndef get_value():\n    {}\n    return {}\n".format
ADD_TO_PATH = "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parents[1] / 'lib'))\n"

LAYOUTS = {  # the entry's source, the module that holds VALUE, and further files
    "neighbor": (VALUE_FROM("import layers", "layers.VALUE"), "models/layers.py", {}),
    "absolute": (VALUE_FROM("from models.layers import VALUE", "VALUE"), "models/layers.py", {}),
    "dotted": (VALUE_FROM("import common.a.b", "common.a.b.VALUE"), "common/a/b.py", {}),
    "submodule": (
        VALUE_FROM("from common import b as c", "c.VALUE"),
        "common/b.py",
        {"common/__init__.py": ""},
    ),
    "relative": (VALUE_FROM("from .layers import VALUE", "VALUE"), "models/layers.py", {}),
    "relative in package": (
        VALUE_FROM("from . import layers", "layers.VALUE"),
        "models/layers.py",
        {"models/__init__.py": "from .net import get_value"},
    ),
    "parent": (VALUE_FROM("from ..common.b import VALUE", "VALUE"), "common/b.py", {}),
    "transitive": (
        VALUE_FROM("from common import *", "VALUE"),
        "common/b.py",
        {"common/__init__.py": "from .b import VALUE"},
    ),
    "in function": (VALUE_IN_FUNCTION("from common.b import VALUE", "VALUE"), "common/b.py", {}),
    "importlib": (VALUE_IN_FUNCTION("", "importlib.import_module('common.b').VALUE"), "common/b.py", {}),
    "computed name": (
        VALUE_IN_FUNCTION("name = 'b'", "importlib.import_module(f'common.{name}').VALUE"),
        "common/b.py",
        {},
    ),
    "sys.path": (VALUE_FROM(ADD_TO_PATH + "import helper", "helper.VALUE"), "lib/helper.py", {}),
    "sys.path, in function": (
        ADD_TO_PATH + VALUE_IN_FUNCTION("import helper", "helper.VALUE"),
        "lib/helper.py",
        {},
    ),
    "hides a library": (VALUE_FROM("from rich import VALUE", "VALUE"), "rich/__init__.py", {}),
    "name of the entry": (VALUE_FROM("from net import VALUE", "VALUE"), "net.py", {"models/__init__.py": ""}),
}


def write_files(root, files):
    for name, content in files.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_bytes(content.encode() if isinstance(content, str) else content)


def reload_project(path, **options):
    clear_projects()
    return load_project(Path(path).resolve(), **options)


def clear_trust():
    shutil.rmtree(".state")
    clear_projects()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_local_module_is_imported_tracked_and_copied(layout):
    source, value_file, other_files = LAYOUTS[layout]
    write_files("project", {"models/net.py": source, value_file: "VALUE = 1", "train.py": ""} | other_files)
    sys_path = list(sys.path)
    with chdir("project"):
        first = reload_project("models/net.py")
        assert first.module.get_value() == 1
        write_files(".", {"train.py": "UNRELATED = 1", value_file: "VALUE = 1  # A comment"})
        assert reload_project("models/net.py").fingerprint == first.fingerprint
        write_files(".", {value_file: "VALUE = 2"})
        edited = reload_project("models/net.py")
    assert (edited.module.get_value(), edited.fingerprint != first.fingerprint) == (2, True)
    assert sys.path == sys_path

    shutil.move("project", "moved")
    with chdir("moved"):
        assert reload_project("models/net.py").fingerprint == edited.fingerprint
    shutil.rmtree("moved")
    write_files("run", {name: file.content for name, file in first.copied_files.items()})
    copy = reload_project(f"run/{first.entry_file}", is_trusted=False, copy_root=Path("run").resolve())
    assert copy.module.get_value() == 1


def test_projects_with_equal_module_names_stay_separate():
    for value in (1, 2):
        source = VALUE_IN_FUNCTION("from layers import VALUE", "VALUE")
        write_files(str(value), {"net.py": source, "layers.py": f"VALUE = {value}"})
    projects = [load_project(Path(name, "net.py").resolve()) for name in ("1", "2")]
    assert [project.module.get_value() for project in projects] == [1, 2]
    assert "layers" not in sys.modules


def test_fingerprint_does_not_depend_on_the_working_directory():
    source, value_file, _ = LAYOUTS["dotted"]
    write_files("project", {"models/net.py": source, value_file: "VALUE = 1", "pyproject.toml": ""})
    outside = reload_project("project/models/net.py").fingerprint
    with chdir("project/models"):
        assert reload_project("net.py").fingerprint == outside


def test_script_block_and_plain_directory_are_not_imported():
    source = "import timm\nif __name__ == '__main__':\n    import train\n"
    write_files(".", {"net.py": source, "train.py": "", "timm/notes.py": ""})
    project = reload_project("net.py")
    assert list(project.copied_files) == ["net.py"]
    assert project.module.timm is sys.modules["timm"]


def test_package_on_pythonpath_is_tracked_but_not_copied(monkeypatch):
    write_files("src", {"editable_kit/__init__.py": "from .b import VALUE", "editable_kit/b.py": "VALUE = 1"})
    write_files("project", {"net.py": VALUE_IN_FUNCTION("from editable_kit import VALUE", "VALUE")})
    monkeypatch.syspath_prepend("src")
    first = reload_project("project/net.py")
    write_files("src", {"editable_kit/b.py": "VALUE = 2"})
    assert reload_project("project/net.py").fingerprint != first.fingerprint
    assert list(first.copied_files) == ["net.py"]


def test_untrackable_import_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    statement = f"import sys; sys.path.append({str(Path('lib').resolve())!r}); import late_helper"
    write_files(".", {"net.py": VALUE_IN_FUNCTION(statement, "1"), "lib/late_helper.py": ""})
    with pytest.raises(InputError, match=r"late_helper\.py.*top level of net\.py"):
        reload_project("net.py").module.get_value()


def test_error_names_the_line_in_the_imported_module():
    write_files(".", {"net.py": "import layers", "layers.py": "\n1 / 0"})
    with pytest.raises(InputError, match=r"layers\.py, line 2: ZeroDivisionError"):
        reload_project("net.py")


def test_function_with_a_local_import_compiles_as_one_graph():
    source = "def scale(x):\n    from layers import VALUE\n    return x * VALUE * len(x)\n"
    write_files(".", {"net.py": source, "layers.py": "VALUE = 3"})
    compiled = torch.compile(reload_project("net.py").module.scale, fullgraph=True, backend="eager")
    assert compiled(torch.ones(2)).tolist() == [6, 6]


def test_source_digest_is_the_same_in_every_python_version():
    """Python 3.12.1, 3.13, 3.14 and 3.15 gave this value. If it changes, users' runs train again."""
    source = b"import os\ndef f[T](a, /, *, b=None):\n    return f\"{a['k']:>{b}} \\u00e9\", [*a], {**b}\n"
    assert hash_source(source)[:16] == "910715832f1ee4bd"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x = 0", "x = False"),
        ("x = 1", "x = 1.0"),
        ("x = None", "x = ''"),
        ("f(a, b)", "f(a)(b)"),
        ("x[a:]", "x[:a]"),
    ],
)
def test_source_digest_distinguishes_similar_code(first, second):
    assert hash_source(first.encode()) != hash_source(second.encode())


def test_model_in_a_project_trains_and_runs_from_run_directory_only(cli):
    source = TINY.replace(
        "        stem =", "        from ..common.sizes import WIDTH as width\n        stem ="
    )
    write_files("project", {"models/tiny.py": source, "common/sizes.py": "WIDTH = 5"})
    cli("bench", "smoke", "--models", "project/models/tiny.py:Tiny").assert_success()
    shutil.rmtree("project")
    clear_projects()
    assert Predictor(get_only_run()).model.head.in_channels == 5
    cli("bench", "smoke", *build_overrides(init=get_only_run())).assert_success()
    assert len(list_runs()) == 2


@pytest.mark.parametrize("header", ["from __future__ import annotations\n", ""])
def test_annotation_may_name_a_type_that_only_a_type_checker_imports(cli, header):
    if not header and sys.version_info < (3, 14):
        pytest.skip("annotations are evaluated at once before Python 3.14")
    header += "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from datamodules import DatasetInfo\n"
    command = ("bench", "smoke", "--models", write_tiny(header + TINY.replace("data,", "data: DatasetInfo,")))
    cli(*command, *build_overrides(model__width="wide")).assert_refused("model.width", "integer")
    cli(*command, *build_overrides(model__width=3)).assert_success()
    assert Predictor(get_only_run()).model.head.in_channels == 3
    write_tiny(header + TINY.replace("width: int", "width: DatasetInfo"))
    cli(*command).assert_refused("width", "DatasetInfo", "TYPE_CHECKING")


@pytest.fixture
def received_run(cli):
    """A run whose code this user has never named. It creates the file `executed` when it is imported."""
    Path("layers.py").write_text(MARK_EXECUTED)
    cli("bench", "smoke", "--models", write_tiny("import layers\n" + TINY)).assert_success()
    Path("executed").unlink()
    write_unique_image("image.png")
    clear_trust()
    return get_only_run().rename("received")


def test_every_command_refuses_untrusted_code_until_it_is_trusted(cli, received_run):
    commands = [
        ("evaluate", received_run),
        ("predict", received_run, "image.png", "--out", "predictions"),
        ("export", received_run, "--size", "32,32"),
        ("speed", received_run, "--size", "32,32"),
        ("bench", "smoke", *build_overrides(init=received_run), "--dry-run"),
    ]
    for command in commands:
        cli(*command).assert_refused("tiny.py", "--trust-code")
    with pytest.raises(InputError, match="trust_code=True"):
        Predictor(received_run)
    cli("report", ".").assert_success()
    assert not Path("executed").exists()
    for command in commands:
        cli(*command, "--trust-code").assert_success()
        clear_trust()
    Predictor(received_run, trust_code=True)
    cli(*commands[0]).assert_success()


def test_naming_a_file_trusts_its_copy_but_no_other_content(cli, received_run):
    cli("bench", "smoke", "--models", "tiny.py:Tiny", "--dry-run").assert_success()
    cli("evaluate", received_run).assert_success()
    Path("executed").unlink()
    (received_run / "layers.py").write_text(MARK_EXECUTED + "EDITED = True\n")
    cli("evaluate", received_run).assert_refused("layers.py", "--trust-code")
    assert not Path("executed").exists()


def test_bench_does_not_resume_with_an_untrusted_copy(cli):
    command = ("bench", "smoke", "--models", write_tiny())
    cli(*command).assert_success()
    (get_only_run() / "result.json").unlink()
    (get_only_run() / "tiny.py").write_text(MARK_EXECUTED + TINY)
    cli(*command).assert_refused("tiny.py", "--trust-code")
    assert not Path("executed").exists()


@pytest.mark.parametrize("file", ["__pycache__/layers.{}.pyc", "layers/__init__.pyc", "torch.py"])
def test_file_beside_a_trusted_copy_is_not_executed(file):
    write_files("run", {"net.py": "import layers, torch", "layers.py": ""})
    reload_project("run/net.py")
    Path("other.py").write_text(MARK_EXECUTED)
    target = "run/" + file.format(sys.implementation.cache_tag)
    if file.endswith(".py"):
        shutil.copy("other.py", target)
    else:
        py_compile.compile(
            "other.py", target, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH
        )
    try:
        reload_project("run/net.py", is_trusted=False, copy_root=Path("run").resolve())
    except InputError as error:
        assert "--trust-code" in str(error)
    assert not Path("executed").exists()


def test_dataset_file_that_only_the_run_names_needs_trust(cli):
    cli("bench", "smoke", "--models", write_tiny(), "--datasets", write_custom_dataset()).assert_success()
    Path("discs.py").write_text(MARK_EXECUTED + read_examples("docs/custom-data.md")[0])
    record_path = get_only_run() / "run.json"
    record_path.write_text(
        json.dumps(json.loads(record_path.read_text()) | {"references": {"own": "discs.py:Discs"}})
    )
    cli("evaluate", get_only_run()).assert_refused("discs.py", "--trust-code")
    assert not Path("executed").exists()
