"""Parsing and validation of `dataset.yaml`."""

from pathlib import Path

import pytest

from datamodules import IGNORE_INDEX, InputError
from tests.support.datasets.custom import (
    open_custom_dataset,
    read_stripe_classes,
    write_custom_dataset,
    write_dataset_config,
    write_depth_maps,
)

BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 200, 0)


@pytest.mark.parametrize(
    ("values", "text", "classes", "names"),
    [
        ((0, 255), "classes: [skin, mole]", [0, 1], ("skin", "mole")),
        ((0, 1, 2), "classes: [a, b]\nvoid: 0", [IGNORE_INDEX, 0, 1], ("a", "b")),
        ((0, 1, 2), "void: [0]", [IGNORE_INDEX, 0, 1], ("class 1", "class 2")),
        ((0, 1, 255), "void: none", [0, 1, 2], ("class 0", "class 1", "class 255")),
        ((7, 0, 9, 255), "classes: {9: no, 7: 1984, 0: no}", [1, 0, 0, IGNORE_INDEX], ("no", "1984")),
        (
            (RED, GREEN, BLACK, WHITE),
            "classes:\n  255,0,0: a\n  '#00c800': b\n  [0, 0, 0]: c\nvoid: 255, 255, 255",
            [0, 1, 2, IGNORE_INDEX],
            ("a", "b", "c"),
        ),
        ((0, 3, 250, 255), "threshold: 128", [0, 0, 1, 1], ("background", "foreground")),
    ],
)
def test_config_overrides_class_inference(values, text, classes, names):
    write_custom_dataset(values)
    write_dataset_config(text)
    assert (read_stripe_classes(len(values)), open_custom_dataset().info.classes) == (classes, names)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("file", ["dataset.yaml", "Dataset.yml", "dataset.yaml.txt"])
def test_config_accepts_other_encodings_and_file_names(file, encoding):
    write_custom_dataset((0, 1))
    Path("own", file).write_bytes("classes: \r\n\t0:\u00a0pré\r\n\t1: forêt\r\n\r\n".encode(encoding))
    assert open_custom_dataset().info.classes == ("pré", "forêt")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clases: [a, b]", "Did you mean 'classes'"),
        ("classes: a, b", "two or more names"),
        ("classes: [a, a]", "listed once"),
        ("classes: {0: a, red: b}", "got 'red'"),
        ("classes: {0: a, 1: b}\nvoid: 1", "both a class and void"),
        ("units_per_metre: 1,000", "valid number"),
        ("units_per_metre: true", "valid number"),
        ("max_depth: .inf", "finite number"),
        ("max_depth: 0", "greater than"),
        ("threshold: 256", "less than 256"),
        ("classes: [a]", "at least 2"),
        ("classes: [a, [b]]", "valid string"),
        ("classes: {0: a, '0,0,0': b, 1: c}", "listed once"),
        ("videos: maybe", "valid boolean"),
        ("path: elsewhere", "'path'"),
        ("void:0", "a space after"),
        ("void: 0\nvoid: 1", "duplicate key"),
        ("masks: truth", "no such directory"),
        ("classes: !!python/object/apply:os.mkdir [ran]", "not valid YAML"),
    ],
)
def test_invalid_config_error_names_file_and_cause(text, message):
    write_custom_dataset((0, 1))
    write_dataset_config(text)
    with pytest.raises(InputError, match=rf"(?s)dataset\.yaml.*{message}"):
        open_custom_dataset()
    assert not Path("ran").exists()


def test_fingerprint_strings_of_the_config_are_stable():
    write_custom_dataset()
    write_depth_maps()
    write_dataset_config("classes: [a, b]\nthreshold: 128\nunits_per_metre: 1000\nmax_depth: '5'")
    assert open_custom_dataset().decoding_signature == (
        "(Classes(names={0: 'a', 255: 'b'}, void=(), by_colour=False), 128.0)"
        "(Scale(units_per_metre=1000.0, are_floats=False), 5.0)"
    )
