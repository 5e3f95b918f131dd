"""Cameras. The standard ones are 3D-R2N2's: any azimuth, 25 to 30 degrees above the horizon."""

import math
from types import ModuleType
from typing import Any

import numpy as np

FIELD_OF_VIEW = 49.13  # degrees
ELEVATION = 27.5  # the middle of its range


def compute_camera_axes(azimuth: Any, elevation: Any, xp: ModuleType = np) -> Any:
    """(..., 3, 3), with rows rightwards, upwards and towards a camera at these angles in degrees.

    `xp` is numpy, or torch for tensors.
    """
    a, e = azimuth * (math.pi / 180), elevation * (math.pi / 180)
    right = xp.sin(a), 0 * a, -xp.cos(a)
    up = -xp.sin(e) * xp.cos(a), xp.cos(e), -xp.sin(e) * xp.sin(a)
    towards = xp.cos(e) * xp.cos(a), xp.sin(e), xp.cos(e) * xp.sin(a)
    return xp.stack([xp.stack(row, -1) for row in (right, up, towards)], -2)


def compute_fitting_distance(
    radius: Any, field_of_view: Any = FIELD_OF_VIEW, xp: ModuleType = math
) -> Any:
    """The camera distance at which a sphere of `radius` just fills `field_of_view` degrees."""
    return radius / xp.sin(field_of_view / 2 * (math.pi / 180))


def sample_cameras(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 2) angles: one in each of `count` equal sectors of azimuth, in random order."""
    azimuths = (rng.permutation(count) + rng.random(count)) * 360 / count
    return np.stack([azimuths, rng.uniform(25, 30, count)], 1)


def sample_varied_cameras(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 3): azimuths, elevations and fields of view. Some keep the standard values."""
    azimuths, elevations = sample_cameras(count, rng).T
    elevations = np.where(rng.random(count) < 0.3, elevations, rng.uniform(0, 50, count))
    fields = np.where(rng.random(count) < 0.65, FIELD_OF_VIEW, rng.uniform(15, 65, count))
    return np.stack([azimuths, elevations, fields], 1)
