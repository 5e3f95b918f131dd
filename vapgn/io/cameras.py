"""The cameras of the images that come with a data set."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np


def read_cameras(images: Sequence[Path]) -> np.ndarray:
    """(views, 2): the azimuth and elevation of a directory's numbered images. NaN if absent."""
    directory, angles = images[0].parent, {}
    if (path := directory / "rendering_metadata.txt").is_file():  # 3D-R2N2's
        lines = path.read_text("utf-8-sig").split("\n")
        angles = dict(enumerate(line.split()[:2] for line in lines if line.strip()))
    elif (path := directory / "cameras.npz").is_file():  # Occupancy Networks'
        with np.load(path) as arrays:
            names = {int(image.stem): f"world_mat_{int(image.stem)}" for image in images}
            angles = {n: _to_angles(arrays[name]) for n, name in names.items() if name in arrays}
    return np.array([angles.get(int(image.stem), [np.nan] * 2) for image in images], float)


def _to_angles(world_to_camera: np.ndarray) -> list:
    x, y, z = -world_to_camera[:3, :3].T @ world_to_camera[:3, 3]
    return list(np.degrees([np.arctan2(z, x), np.arctan2(y, np.hypot(x, z))]))
