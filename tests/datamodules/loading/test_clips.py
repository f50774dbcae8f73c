import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datamodules import Augmentation
from datamodules.datasets.video import Video, VideoDataset
from datamodules.loading.clips import sample_clip
from tests.support.datasets.video import create_moving_mask


class ColorCodedVideos(VideoDataset):
    """Red is the object id, green the frame index. Object 9 is tiny and in frame 0; 4 appears in frame 3."""

    name = "color-coded"
    video = Video("v", "012345", "012345")

    def list_split(self, split):
        return [self.video]

    def read_mask(self, video, frame):
        mask = create_moving_mask([7, 4 * (frame >= "3")], int(frame))
        mask[-3:, :3], mask[0, :] = 9 * (frame == "0"), 255
        return mask

    def read_image(self, video, frame):
        mask = self.read_mask(video, frame)
        return np.stack([mask, np.full_like(mask, int(frame)), mask * 0], -1)


@given(st.integers(0, 2**32))
def test_clip_has_valid_reference_and_consecutive_frames_with_its_ids(seed):
    augmentation = Augmentation(crop=(50, 64), pad_colour=(255, 0, 0))
    clip = sample_clip(ColorCodedVideos(), ColorCodedVideos.video, augmentation, np.random.default_rng(seed))
    reference, previous, current = clip["image"][:, 0, 0, 1]
    assert reference != 0
    assert current == previous + 1
    expected_ids = {0: 0, 9: 0, 255: 255} | ({4: 1, 7: 2} if reference >= 3 else {4: 0, 7: 1})
    assert np.array_equal(
        [*clip["given"], clip["objects"]], np.vectorize(expected_ids.get)(clip["image"][..., 0])
    )


def test_consecutive_frames_share_a_transform_that_differs_from_the_reference():
    dataset, video = ColorCodedVideos(), Video("v", "1", "1")
    augmentation = Augmentation(crop=(40, 40), scale=(1, 1.3), colour_jitter=0.3)
    clips = [sample_clip(dataset, video, augmentation, np.random.default_rng(n))["image"] for n in range(8)]
    assert all(np.array_equal(previous, current) for _, previous, current in clips)
    assert not any(np.array_equal(reference, current) for reference, _, current in clips)


def test_reference_sampling_terminates_without_objects():
    class EmptyVideos(ColorCodedVideos):
        def read_mask(self, video, frame):
            return create_moving_mask([], 0)

    clip = sample_clip(EmptyVideos(), EmptyVideos.video, Augmentation(crop=(8, 8)), np.random.default_rng(0))
    assert not clip["given"].any()
