"""Synthetic videos of solids that move, cross and appear late. They need no download."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from .rendering import Room
from .video import Video, VideoDataset, create_video_info

FRAME_NAMES = tuple(f"{n:05d}" for n in range(10))
TRACKS = ((4.4, 1.25), (3.4, 0.8), (2.7, 0.55))
"""Each solid's distance in meters and its scale. Nearer solids are smaller, so full occlusion is rare."""
REVISION = 1
"""Increment it when a seed's video changes, so that runs on the old videos are not reused."""


@dataclass(frozen=True)
class SceneVideo(Video):
    """A video that is rendered from `seed`."""

    seed: int

    def signature(self) -> str:
        return f"{self.seed} {REVISION}"


class ScenesVideo(VideoDataset[SceneVideo]):
    """Videos of ten 128x96 frames, rendered on first use and cached in memory."""

    name = "scenes-video"
    official_counts = {"train": 32, "val": 4, "test": 8}
    is_synthetic = True
    info = create_video_info(name)

    def list_split(self, split: str) -> list[SceneVideo]:
        first_seed = 1_000_000 * list(self.official_counts).index(split)
        return [
            SceneVideo(f"{split}_{n:02d}", FRAME_NAMES, FRAME_NAMES, first_seed + n)
            for n in range(self.official_counts[split])
        ]

    def read_image(self, video: SceneVideo, frame: str) -> np.ndarray:
        return _render_frame(video.seed, int(frame))[0].copy()

    def read_mask(self, video: SceneVideo, frame: str) -> np.ndarray:
        return _render_frame(video.seed, int(frame))[1].copy()


@cache
def _render_frame(seed: int, frame_index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the image and mask. Three solids cross the room on separate tracks; the nearest appears late."""
    rng = np.random.default_rng([seed, 1])
    room = Room.from_rng(rng)
    appearance_index = rng.integers(2, 6)
    object_ids = np.append(0, 1 + rng.permutation(9)[:3]).astype(np.uint8)
    start_xs = rng.choice([-1, 1]) * np.array([1, -1, 1]) * rng.uniform([0.9, 0.6, 0.1], [1.4, 1.1, 0.6])
    time = frame_index / (len(FRAME_NAMES) - 1)
    tracks = TRACKS if frame_index >= appearance_index else TRACKS[:2]
    solids = room.solids[:1]
    for solid, start_x, (z, scale) in zip(room.solids[1:], start_xs, tracks, strict=False):
        radii = scale * solid.radii
        center = np.array([start_x * (1 - 2 * time), radii[1], z])
        solids.append(replace(solid, center=center, radii=radii, angle=solid.angle + time))
    rendering = replace(room, solids=solids).render_image(height=96, width=128)
    return rendering.image, object_ids[rendering.solid_index]
