from tests.support.helpers import build_overrides, write_tiny


def test_piped_output_has_the_table_once(cli):
    overrides = build_overrides(steps=2, scoring_images=2, validations=0)
    result = cli("bench", "smoke", "--models", write_tiny(), "--seeds", "0,1", *overrides)
    assert (result.assert_success() + result.err).count("95% interval") == 1
