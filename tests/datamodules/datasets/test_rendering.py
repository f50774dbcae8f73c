import numpy as np
import pytest

from datamodules.datasets.rendering import BALL, BOX, CYLINDER, FLOOR, FOCAL_LENGTH, WALL, Room, Solid


@pytest.mark.parametrize(
    ("surface", "angle", "expected_depth"),
    [(BALL, 0, 2.5), (CYLINDER, 1, 2.5), (BOX, np.pi / 4, 3 - 0.5**0.5)],
)
def test_depth_is_distance_along_the_optical_axis(surface, angle, expected_depth):
    """A camera 1 m above the floor looks at a solid 3 m away, of radius 0.5 m, and a wall 6 m away."""
    solids = [
        Solid(WALL, np.array([0, 2, 2.0]), np.array([9, 2, 4.0])),
        Solid(surface, np.array([0, 1, 3.0]), np.full(3, 0.5), angle),
    ]
    camera_position = np.array([0, 1.0, 0])
    _, label, depth, _ = Room(
        solids, np.ones((4, 3)), camera_position, np.eye(3), camera_position
    ).render_image(101, 101)
    assert (label[50, 50], depth[50, 50]) == (surface, pytest.approx(expected_depth))
    assert depth[label == WALL] == pytest.approx(6)
    assert (label[100, 0], depth[100, 0]) == (FLOOR, pytest.approx(FOCAL_LENGTH * 101 / 50))
