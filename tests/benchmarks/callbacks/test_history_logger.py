"""`history.csv` as a Lightning Logger."""

from tests.support.fault_injection import AT_STEP_4, build_bench_command, inject_fault, read_history_rows
from tests.support.helpers import get_only_run


def test_history_has_values_from_self_log_and_from_the_logger(cli):
    inject_fault(AT_STEP_4, "self.log('train/extra', 2.0); self.logger.log_metrics({'direct': 3.0})")
    cli(*build_bench_command()).assert_success()
    rows = read_history_rows(get_only_run())
    assert [row["step"] for row in rows] == [str(step) for step in range(1, 9)]
    assert [row["train/extra"] for row in rows[2:4]] == ["", "2.0"]
    assert [row["step"] for row in rows if row["direct"]] == ["4"]
    assert "epoch" not in rows[0]
