"""The manual's commands, files and links. Its Python examples run in the tests of their subjects."""

import re
import shlex
from pathlib import Path

import pytest

from benchmarks.cli.parser import build_parser
from benchmarks.config.models import discover_built_in_models
from benchmarks.config.overrides import ConstructorSettings
from benchmarks.planning.suite import Suite
from benchmarks.runs.recipe import Recipe, RunOptions
from datamodules import own_folder
from tests.support.datasets.custom import write_custom_dataset
from tests.support.helpers import ROOT, build_overrides, list_runs, read_examples, read_result_json

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
TESTED_EXAMPLE_COUNTS = {
    "README.md": 1,
    "docs/custom-models.md": 4,
    "docs/custom-data.md": 1,
    "docs/inference.md": 2,
}


def read_commands(page):
    lines = (line for block in read_examples(page, "sh") for line in block.replace("\\\n", "").splitlines())
    return [tokens for line in lines if (tokens := shlex.split(line, comments=True))]


def test_every_python_example_has_a_test():
    assert {page: len(read_examples(page)) for page in PAGES if read_examples(page)} == TESTED_EXAMPLE_COUNTS


@pytest.mark.parametrize("page", PAGES)
def test_documented_commands_parse(page):
    targets = re.search(r"\.PHONY:(.*)", (ROOT / "Makefile").read_text())[1].split()
    for program, *tokens in read_commands(page):
        if program == "make":
            assert tokens[0] in targets
        elif program != "pip":
            assert program == "densebench"
            arguments = build_parser().parse_args(tokens)
            if getattr(arguments, "rows", None):
                assert {*arguments.rows} <= {row.name for row in Suite.load(arguments.suite).experiments}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_resolve_to_files_and_headings(page):
    for target in re.findall(r"\]\((?!http)([^)\s]+)\)", (ROOT / page).read_text()):
        file, _, anchor = target.partition("#")
        path = (ROOT / page).parent / file if file else ROOT / page
        assert path.is_file(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings], target


def test_every_setting_and_model_argument_is_documented():
    groups = [("suites", ConstructorSettings(Recipe)), ("suites", ConstructorSettings(RunOptions))]
    for name, model in discover_built_in_models().items():
        groups.append((re.sub("-[sml]$", "", name), ConstructorSettings(model.cls, "model.")))
    for page, group in groups:
        text = (ROOT / f"docs/{page}.md").read_text()
        assert [p.name for p in group.parameters.values() if f"`{p.name}`" not in text] == []


def test_documented_suite_runs(cli):
    Path("mine.yaml").write_text(*read_examples("docs/suites.md", "yaml"))
    cli(
        "bench", "mine.yaml", *build_overrides(steps=1, batch_size=2, validations=0, scoring_images=2)
    ).assert_success()
    assert {read_result_json(run)["name"] for run in list_runs()} == {"small", "small+dappm"}


def test_documented_dataset_yaml_loads():
    write_custom_dataset((0, 1, 2, 255))
    Path("own/dataset.yaml").write_text(*read_examples("docs/custom-data.md", "yaml"))
    assert own_folder("own").info.classes == ("background", "cat", "dog")
