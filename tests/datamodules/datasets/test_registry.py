from pathlib import Path

from tests.support.datasets import segmentation

DATA = Path("data")


def test_data_list_reports_counts_errors_and_download_sources(cli):
    segmentation.write_camvid_segnet(DATA)
    listed = cli("data", "list").assert_success()
    assert "train 4, val 2, test 2" in listed
    assert "4 train images instead of 367" in listed
    assert "cityscapes-dataset.com" in listed
    (DATA / "camvid/valannot/0016E5_07959.png").unlink()
    outcome = cli("data", "list", "camvid")
    assert outcome.status == 2
    assert "0016E5_07959" in outcome.out
    cli("data", "list", "camvd").assert_refused("Did you mean 'camvid'")
    cli("data", "list", "--data", "nowhere").assert_refused("nowhere")
