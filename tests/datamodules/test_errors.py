"""Error codes and the error collector."""

import pickle

import pytest

from datamodules.contract import InputError
from datamodules.errors import FAIL_FAST, DataError, ErrorCollector, raise_collected_errors


def test_summary_groups_by_code_not_by_wording():
    errors = ErrorCollector()
    errors.report_error("a is empty. Fix it.", "empty")
    errors.report_error("b is too large. Fix it.", "size")
    errors.report_error("c has no pixels. Remove it.", "empty")
    assert errors.format_summary(max_per_code=1) == [
        "a is empty. Fix it.",
        "... and 1 more [empty].",
        "b is too large. Fix it.",
    ]


def test_repeated_message_is_recorded_once():
    errors = ErrorCollector()
    errors.report_errors(["a", "b", "a"], "No mask for {}.".format, "unpaired")
    assert errors.code_by_message == {"No mask for a.": "unpaired", "No mask for b.": "unpaired"}


def test_fail_fast_raises_one_error_for_all_names():
    FAIL_FAST.report_errors([], "No mask for {}.".format, "unpaired")
    with pytest.raises(DataError, match="No mask for a, b") as error:
        FAIL_FAST.report_errors(["a", "b"], "No mask for {}.".format, "unpaired")
    assert error.value.code == "unpaired"
    assert not FAIL_FAST.code_by_message


def test_raised_summary_includes_the_error_that_ended_the_block():
    def report_then_raise():
        with raise_collected_errors() as errors:
            with errors.catch_errors():
                raise DataError("first", "size")
            raise InputError("second")

    with pytest.raises(InputError, match=r"^first\nsecond$"):
        report_then_raise()


def test_code_survives_pickling():
    assert pickle.loads(pickle.dumps(DataError("message", "size"))).code == "size"
