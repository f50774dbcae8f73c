import numpy as np

from benchmarks.inference.video_reader import read_frames
from tests.support.video_files import write_video


def test_display_rotation_is_applied():
    stored_frame = np.zeros((16, 32, 3), np.uint8)
    stored_frame[:, :16] = 255  # the stored left half is displayed at the top
    (frame,) = read_frames(write_video("phone.mov", [stored_frame], rotation=-90))
    assert frame.shape == (32, 16, 3)
    assert frame[:14].min() > 240 > 15 > frame[18:].max()
