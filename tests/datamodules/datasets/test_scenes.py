import numpy as np

from datamodules import Scenes, ScenesVideo
from datamodules.datasets.rendering import Room


def test_images_are_deterministic_distinct_and_cover_all_classes():
    scenes = Scenes()
    samples = [scenes.read(item, scenes.info.fields) for item in scenes.items("val+test")]
    assert len({sample["image"].tobytes() for sample in samples}) == 64
    assert np.unique([sample["label"] for sample in samples]).tolist() == list(range(6))
    assert all(sample["depth"].min() > 0.5 and sample["depth"].max() < 10 for sample in samples)
    seed = scenes.items("val")[0].seed
    assert np.array_equal(
        Room.from_rng(np.random.default_rng(seed)).render_image(96, 128)[0], samples[0]["image"]
    )
    assert not {item.seed for item in scenes.items("train")} & {
        item.seed for item in scenes.items("val+test")
    }


def test_video_objects_cross_and_one_appears_late():
    dataset = ScenesVideo()
    for video in dataset.items("test"):
        (first, pair), (later, late) = sorted(dataset.find_first_appearances(video).items())
        assert (first, len(pair), len(late)) == ("00000", 2, 1)
        assert "00002" <= later <= "00005"
        masks = [dataset.read_mask(video, frame) for frame in video.frames]
        masks = [mask for mask in masks if np.isin(pair, mask).all()]
        offsets = [np.subtract(*(np.nonzero(mask == n)[1].mean() for n in pair)) for mask in masks]
        assert offsets[0] * offsets[-1] < 0
