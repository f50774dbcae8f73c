from pathlib import Path

import pytest

from tests.support.planning import (
    SUITE,
    create_plan,
    list_run_names,
)


def test_variant_inherits_evaluations_without_published_values():
    Path("mine.yaml").write_text(
        SUITE + "    score: [{split: val, window: [40, 50], published: {miou: 1}}]\n"
    )
    (evaluation,) = create_plan("mine.yaml").runs[1].spec.evaluations
    assert (evaluation.directory_name, evaluation.published) == ("val-sliding-50x40", {})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_suite_is_independent_of_file_encoding(encoding):
    Path("mine.yaml").write_text(SUITE, encoding=encoding, newline="\r\n")
    plan = create_plan("mine.yaml")
    assert list_run_names(plan)[:2] == ["pidnet-s_scenes", "pidnet-s_scenes+dappm"]
    assert {"pidnet-l_scenes", "tcd_scenes"} < set(list_run_names(plan))
    assert [plan.runs[1].spec.config[key] for key in ("lr", "model.pyramid")] == [0.001, "dappm"]


@pytest.mark.parametrize(
    ("text", "fragments"),
    [
        ("", ["a suite"]),
        (SUITE.replace("runs", "run"), ["Did you mean 'runs'"]),
        (SUITE.replace("steps", "stpes"), ["Did you mean 'steps'"]),
        (SUITE.replace("steps: 2", "steps: 2, steps: 3"), ["duplicate key"]),
        (SUITE.replace("  - model", "\t- model"), ["line 4"]),
        (SUITE.replace("    dataset: scenes\n", ""), ["dataset"]),
        (SUITE.replace("steps: 2", "model.ohem: false"), ["belongs in a row"]),
        (SUITE + "  - {model: pidnet-s, dataset: scenes}\n", ["several rows"]),
        (SUITE + "    score: [{split: test, publshed: {miou: 1}}]\n", ["publshed"]),
        (SUITE + "    name: !!python/object/apply:os.getcwd []\n", ["python/object"]),
        (
            "a: &a ["
            + "1," * 9
            + "]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefghi", "bcdefghij", strict=True)),
            ["values"],
        ),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_suite_errors_name_the_file(cli, text, fragments):
    Path("mine.yaml").write_text(text)
    cli("bench", "mine.yaml").assert_refused("mine.yaml", *fragments)
