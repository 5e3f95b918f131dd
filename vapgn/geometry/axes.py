"""Rotations from a file's axes into the canonical frame."""

import numpy as np

from vapgn.errors import UserError


def compute_rotation(up: str = "y", front: str | None = None) -> np.ndarray:
    """The (3, 3) rotation that takes the axis `up` to +Y and `front` to +X, such as "z" and "-y".

    `front` defaults to "x", or to "-y" if `up` is "x".
    """
    front = front or ("-y" if up == "x" else "x")
    if front[-1] == up[-1]:
        raise UserError(f"--front {front} must be perpendicular to the up axis, {up}; see --up")
    front_vector, up_vector = (
        np.eye(3, dtype=int)["xyz".index(axis[-1])] * (-1 if axis[0] == "-" else 1)
        for axis in (front, up)
    )
    return np.stack([front_vector, up_vector, np.cross(front_vector, up_vector)])
