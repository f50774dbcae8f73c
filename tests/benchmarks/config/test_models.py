import pytest

from tests.support.helpers import TINY, write_tiny


@pytest.mark.parametrize(
    ("source", "fragments"),
    [
        ("class Tiny(:", ["tiny.py", "SyntaxError", "line 1"]),
        ("\nimport no_such_thing", ["tiny.py, line 2", "no_such_thing"]),
        ("class Tiny: ...", ["not a subclass"]),
        (TINY.replace("Tiny", "Tinny"), ["Did you mean 'Tinny'"]),
        (TINY.replace(" = 8", ""), ["needs a value for model.width"]),
    ],
)
def test_model_file_errors_name_the_cause(cli, source, fragments):
    cli("bench", "--models", write_tiny(source)).assert_refused(*fragments)
