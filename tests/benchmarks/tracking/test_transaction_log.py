from pathlib import Path

import wandb

from benchmarks.tracking.transaction_log import read_records, write_records
from benchmarks.tracking.wandb_internals import Record
from tests.support.fake_wandb import read_log_records, serve_in_process_client


def test_writer_reproduces_a_client_log_that_spans_blocks(monkeypatch):
    with serve_in_process_client(monkeypatch), wandb.init(mode="offline", config={"x": "x" * 100_000}) as run:
        run.log({"train/loss": 1.0})
    (log_file,) = Path().glob("wandb/offline-run-*/*.wandb")
    copy = Path("copy.wandb")
    write_records(copy, read_records(log_file.parent))
    expected = list(read_log_records(log_file))
    assert list(read_records(log_file.parent)) == list(read_log_records(copy)) == expected
    assert copy.stat().st_size == log_file.stat().st_size > 100_000


def test_records_round_trip_when_a_block_has_no_space_for_a_header():
    for length in range(32735, 32755):  # includes remainders of 0 to 7 bytes in the first block
        expected = [Record(uuid="x" * length), Record(num=1)]
        write_records(Path("copy.wandb"), expected)
        assert list(read_log_records(Path("copy.wandb"))) == list(read_records(Path())) == expected
