"""A ray caster for the synthetic datasets. Lengths are meters; x points right, y up and z forward."""

import colorsys
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

SURFACES = ("floor", "wall", "ceiling", "ball", "box", "cylinder")
FLOOR, WALL, CEILING, BALL, BOX, CYLINDER = range(6)
MEAN_HUES = (0.08, 0.13, 0.55, 0.98, 0.36, 0.64)
"""By surface. Hue is a noisy cue to the class, in addition to shape and shading."""
FOCAL_LENGTH = 0.8
"""In image widths."""


def _create_rotation(angle: float, first_axis: int, second_axis: int) -> np.ndarray:
    matrix = np.eye(3)
    axes = [first_axis, second_axis]
    matrix[np.ix_(axes, axes)] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return matrix


def _intersect_unit_ball(
    origin: np.ndarray, rays: np.ndarray, axes: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return where `rays` enter and exit the unit ball of `axes`, or NaN. One axis gives a slab."""
    if len(axes) == 1:
        first, second = ((side - origin[axes[0]]) / rays[axes[0]] for side in (-1, 1))
        return np.minimum(first, second), np.maximum(first, second)
    a, b, c = (rays[axes] ** 2).sum(0), origin[axes] @ rays[axes], origin[axes] @ origin[axes] - 1
    root = np.sqrt(b * b - a * c)
    return (-b - root) / a, (-b + root) / a


@dataclass(frozen=True)
class Solid:
    """A unit ball, cube or cylinder, scaled by `radii`, rotated about y by `angle` radians, at `center`."""

    surface: int
    center: np.ndarray
    radii: np.ndarray
    angle: float = 0.0

    def intersect_rays(self, origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For `rays` (3, P) from `origin`, return the distances (P,), inf for a miss, and normals (3, P)."""
        to_unit = _create_rotation(self.angle, 0, 2) / self.radii[:, None]
        origin, rays = to_unit @ (origin - self.center), to_unit @ rays
        axis_groups = {BALL: [[0, 1, 2]], CYLINDER: [[0, 2], [1]]}.get(self.surface, [[0], [1], [2]])
        intervals = [_intersect_unit_ball(origin, rays, axes) for axes in axis_groups]
        entries, exits = np.array(intervals).swapaxes(0, 1)
        if self.surface == WALL:  # the camera is inside the room
            distance, face, sign = exits.min(0), exits.argmin(0), -1
        else:
            distance, face, sign = entries.max(0), entries.argmax(0), 1
            distance = np.where((distance > 0) & (distance < exits.min(0)), distance, np.inf)
        is_face_axis = np.array([[axis in axes for axes in axis_groups] for axis in range(3)])[:, face]
        normal = to_unit.T @ (sign * is_face_axis * (origin[:, None] + distance * rays))
        return distance, normal / np.linalg.norm(normal, axis=0)


class Rendering(NamedTuple):
    """`image` is (H, W, 3) uint8. `label` and `solid_index` are (H, W) uint8; `depth` is float32 meters."""

    image: np.ndarray
    label: np.ndarray
    depth: np.ndarray
    solid_index: np.ndarray


@dataclass(frozen=True)
class Room:
    """`solids` starts with the room, a box of surface WALL. `colors` is RGB in 0..1, in SURFACES' order
    for the floor, walls and ceiling, then one row for each further solid."""

    solids: list[Solid]
    colors: np.ndarray
    camera_position: np.ndarray
    camera_rotation: np.ndarray
    light_position: np.ndarray

    @classmethod
    def from_rng(cls, rng: np.random.Generator) -> Self:
        """Sample a room with three or four solids."""
        radii = rng.uniform([2.2, 1.3, 3.0], [3.2, 1.5, 4.5])
        solids = [Solid(WALL, np.array([0, radii[1], radii[2] - 0.5]), radii)]
        for x in rng.permutation([-1.25, -0.4, 0.4, 1.25])[: rng.integers(3, 5)]:
            surface = int(rng.choice([BALL, BOX, CYLINDER]))
            size = rng.uniform(0.32, 0.55) * np.array([1, 1 if surface == BALL else rng.uniform(0.9, 1.6), 1])
            z = rng.uniform(2.2, 4.2)
            solids.append(Solid(surface, np.array([x * z / 3, size[1], z]), size, rng.uniform(0, np.pi)))
        colors = []
        for surface in (FLOOR, WALL, CEILING, *(solid.surface for solid in solids[1:])):
            saturation = rng.uniform(0.1, 0.4) if surface <= CEILING else rng.uniform(0.5, 0.9)
            hue = (MEAN_HUES[surface] + rng.normal(0, 0.05)) % 1
            colors.append(colorsys.hsv_to_rgb(hue, saturation, rng.uniform(0.7, 1)))
        yaw = _create_rotation(rng.uniform(-0.25, 0.25), 0, 2)
        pitch = _create_rotation(rng.uniform(0.0, 0.14), 1, 2)
        camera_position = rng.uniform([-0.4, 1.1, 0], [0.4, 1.6, 0])
        light_position = rng.uniform([-1.5, 1.9, 0.5], [1.5, 2.2, 2.5])
        return cls(solids, np.array(colors), camera_position, yaw @ pitch, light_position)

    def render_image(self, height: int, width: int) -> Rendering:
        """Render `height` by `width` pixels. Depth is measured along the optical axis."""
        rows, columns = np.indices((height, width)).reshape(2, -1) + 0.5
        focal_pixels = FOCAL_LENGTH * width
        image_plane = np.stack([columns - width / 2, height / 2 - rows, np.full_like(rows, focal_pixels)])
        rays = self.camera_rotation @ (image_plane / focal_pixels)  # a unit along a ray is a meter of depth
        with np.errstate(divide="ignore", invalid="ignore"):
            intersections = [solid.intersect_rays(self.camera_position, rays) for solid in self.solids]
        distances, normals = zip(*intersections, strict=True)
        nearest, depth = np.argmin(distances, 0), np.min(distances, 0)
        normal = np.take_along_axis(np.array(normals), nearest[None, None], 0)[0]
        room_surface = np.select([normal[1] > 0.5, normal[1] < -0.5], [FLOOR, CEILING], WALL)
        label = np.where(nearest, np.array([solid.surface for solid in self.solids])[nearest], room_surface)

        point = self.camera_position[:, None] + depth * rays
        to_light = self.light_position[:, None] - point
        light_distance = np.linalg.norm(to_light, axis=0)
        diffuse = (normal * to_light / light_distance).sum(0).clip(0)
        intensity = 0.35 + 0.75 * diffuse / (1 + 0.02 * light_distance**2)
        is_dark_tile = (label == FLOOR) & (np.floor(2 * point[[0, 2]]).sum(0) % 2 == 0)
        albedo = self.colors[np.where(nearest, nearest + CEILING, room_surface)]
        color = albedo * (intensity - 0.12 * is_dark_tile)[:, None]
        return Rendering(
            (255 * color.clip(0, 1)).round().astype(np.uint8).reshape(height, width, 3),
            label.astype(np.uint8).reshape(height, width),
            depth.astype(np.float32).reshape(height, width),
            nearest.astype(np.uint8).reshape(height, width),
        )
