"""The solids that shapes are assembled from, as triangles of shape (F, 3 corners, 3)."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import TypeVar

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

T = TypeVar("T")
Triangles = np.ndarray
Interval = float | tuple[float, float]
"""The low and high bounds along an axis. A number h stands for (-h, h)."""


class Material(IntEnum):
    BODY = 0
    FRAME = 1
    ACCENT = 2
    DARK = 3
    LIGHT = 4


BODY, FRAME, ACCENT, DARK, LIGHT = Material
Parts = Iterator[tuple[Material, Triangles]]


def choose_option(rng: Generator, *options: T) -> T:
    """A uniform choice. Repeat an option to make it more likely."""
    return options[rng.integers(len(options))]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def split_interval(low: float, high: float, count: int, gap: float = 0) -> list[Interval]:
    """`count` equal intervals that are `gap` apart."""
    step = (high - low + gap) / count
    return [(low + index * step, low + (index + 1) * step - gap) for index in range(count)]


def get_bounds(interval: Interval) -> tuple[float, float]:
    return interval if isinstance(interval, tuple) else (-interval, interval)


def create_loft(rings: np.ndarray, capped: bool = True) -> Triangles:
    """The surface through `rings`, (R, sides, 3), each of which is a convex polygon."""
    shifted = np.roll(rings, -1, 1)
    faces = [
        np.stack([rings[:-1], rings[1:], shifted[1:]], 2),
        np.stack([rings[:-1], shifted[1:], shifted[:-1]], 2),
    ]
    if capped:
        faces.append(rings[[0, -1]][:, [(0, i, i + 1) for i in range(1, rings.shape[1] - 1)]])
    return np.concatenate([block.reshape(-1, 3, 3) for block in faces])


def _create_outline(sides: int, exponent: float) -> tuple[np.ndarray, np.ndarray]:
    """A superellipse that spans -1 to 1. Exponent 2 is a circle, and 4 `sides` are a square."""
    angles = (np.arange(sides) + 0.5) * (2 * np.pi / sides)
    u, v = (np.sign(c) * np.abs(c) ** (2 / exponent) for c in (np.cos(angles), np.sin(angles)))
    return u / np.abs(u).max(), v / np.abs(v).max()


def _stack_coordinates(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(x, y, z), -1)


def create_box(x: Interval, y: Interval, z: Interval, bevel: float = 0) -> Triangles:
    """`bevel` cuts back every edge by that length."""
    bounds = np.array([get_bounds(interval) for interval in (x, y, z)], float)
    half = np.abs(bounds[:, 1] - bounds[:, 0]) / 2
    bevel = min(bevel, 0.7 * half.min())
    u, v = _create_outline(4, 2)
    if not bevel:
        rings = _stack_coordinates(u, np.array([[-1], [1]]), v) * half
    else:
        insets, side = bevel * np.array([[1], [0], [0], [1]]), np.array([[-1], [-1], [1], [1]])
        cut = bevel * np.array([0, 1, 1, 0, 0, 1, 1, 0])
        rings = _stack_coordinates(
            u.repeat(2) * (half[0] - np.maximum(insets, cut)),
            side * (half[1] - bevel + insets),
            v.repeat(2) * (half[2] - np.maximum(insets, bevel - cut)),
        )
    return create_loft(rings + bounds.mean(1))


def create_lathe(
    profile: ArrayLike, sides: int = 12, exponent: float = 2, capped: bool = True
) -> Triangles:
    """Revolves `profile`, rows of (radius, y), about the Y axis."""
    radii, heights = np.asarray(profile, float).T[..., None]
    u, v = _create_outline(sides, exponent)
    return create_loft(_stack_coordinates(radii * u, heights, radii * v), capped)


def create_body(
    sections: ArrayLike, sides: int = 4, exponent: float = 2, taper: float = 0
) -> Triangles:
    """A solid along X through `sections`, rows of (x, y low, y high, half width).

    A positive `taper` narrows the top by that fraction, and a negative one the bottom.
    """
    x, low, high, half_width = np.asarray(sections, float).T[..., None]
    u, v = _create_outline(sides, exponent)
    scale = 1 - abs(taper) * (1 + np.sign(taper) * u) / 2
    y = low + (high - low) * (1 + u) / 2
    return create_loft(_stack_coordinates(x, y, half_width * scale * v))


def create_tube(path: ArrayLike, radius: ArrayLike, sides: int = 6) -> Triangles:
    """A tube through the points of `path`, with one `radius` or one for each point."""
    points = np.asarray(path, float)
    tangents = np.gradient(points, axis=0) + 1e-9
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    normals = np.cross(tangents, np.eye(3)[np.abs(tangents).max(0).argmin()])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    u, v = _create_outline(sides, 2)
    offsets = normals[:, None] * u[:, None] + np.cross(tangents, normals)[:, None] * v[:, None]
    return create_loft(points[:, None] + offsets * np.reshape(radius, (-1, 1, 1)))


def create_curve(control_points: ArrayLike, count: int = 6) -> np.ndarray:
    """`count` points of a Bezier curve."""
    points = np.asarray(control_points, float)[:, None]
    fractions = np.linspace(0, 1, count)[:, None]
    while len(points) > 1:
        points = points[:-1] * (1 - fractions) + points[1:] * fractions
    return np.asarray(points[0])


def rotate_part(
    triangles: Triangles, axis: str, degrees: float, pivot: Sequence[float] = (0, 0, 0)
) -> Triangles:
    """Rotates counterclockwise about `axis`. About "z", a positive angle leans a part backwards."""
    first, second = {"x": (1, 2), "y": (2, 0), "z": (0, 1)}[axis]
    rotation, angle = np.eye(3), np.radians(degrees)
    rotation[first, first] = rotation[second, second] = np.cos(angle)
    rotation[first, second], rotation[second, first] = np.sin(angle), -np.sin(angle)
    return np.asarray((triangles - pivot) @ rotation + pivot)


def mirror_part(triangles: Triangles, axes: str = "z") -> Triangles:
    """The part together with its mirror images along each of `axes`."""
    for axis in axes:
        triangles = np.r_[triangles, triangles * [-1 if name == axis else 1 for name in "xyz"]]
    return triangles


def repeat_radially(triangles: Triangles, count: int, start: float = 0) -> Triangles:
    """`count` copies around the Y axis, the first of them at `start` degrees."""
    angles = start + 360 * np.arange(count) / count
    return np.concatenate([rotate_part(triangles, "y", angle) for angle in angles])
