"""New shapes from existing ones: two of a class are cut, joined and deformed."""

import numpy as np
from numpy.random import Generator

from vapgn.geometry.mesh import Mesh, create_mesh, normalize_mesh

_CUT_ATTEMPTS = 3
_MAX_JOINT_SCALE = 1.25  # of the second part, to fit the first at the cut
_MAX_AXIS_STRETCH, _MAX_SEGMENT_STRETCH = 1.2, 1.3
_SEGMENT_COUNT = 3


def recombine_meshes(first: Mesh, second: Mesh, rng: Generator) -> Mesh:
    """Joins the lower or rear part of `first` to the rest of `second`, then deforms the result.

    Both are in the canonical frame. Pass one mesh twice to deform it only. Textures are dropped.
    """
    # Each corner carries its colour, so that a cut interpolates both.
    lower, upper = (np.concatenate([mesh.triangles, mesh.colors], 2) for mesh in (first, second))
    corners = lower if first is second else _join_at_plane(lower, upper, rng)
    colors = corners[..., 3:] * rng.uniform(0.7, 1.3)
    return normalize_mesh(create_mesh(_deform_triangles(corners[..., :3], rng), colors), np.eye(3))


def _join_at_plane(lower: np.ndarray, upper: np.ndarray, rng: Generator) -> np.ndarray:
    """Tries random cuts until the two sections fit each other. If none does, returns `lower`.

    `lower` and `upper` are (F, 3 corners, 6). No cut is across Z, so symmetry is preserved.
    """
    extents = np.ptp(lower[..., :3], (0, 1)), np.ptp(upper[..., :3], (0, 1))
    axis = 0 if extents[0][0] > 1.5 * extents[0][1:].max() else 1
    for fraction in rng.uniform(-0.3, 0.3, _CUT_ATTEMPTS):
        kept, section = clip_triangles(lower, axis, fraction * extents[0][axis], 1)
        added, added_section = clip_triangles(upper, axis, fraction * extents[1][axis], -1)
        if not (len(section) and len(added_section)):
            continue
        bounds = [np.stack([cut.min(0), cut.max(0)])[:, :3] for cut in (section, added_section)]
        # The margin lets thin sections, such as two poles, fit without scaling.
        scale = (np.ptp(bounds[0], 0) + 0.1) / (np.ptp(bounds[1], 0) + 0.1)
        if np.maximum(scale, 1 / scale).max() <= _MAX_JOINT_SCALE:
            added[..., :3] = (added[..., :3] - bounds[1].mean(0)) * scale + bounds[0].mean(0)
            return np.r_[kept, added]
    return lower


def clip_triangles(
    corners: np.ndarray, axis: int, position: float, sign: int
) -> tuple[np.ndarray, np.ndarray]:
    """Keeps the parts of triangles where `sign` * (coordinate - `position`) <= 0.

    `corners` is (F, 3, C), coordinates first. Returns those parts and the new corners, (N, C).
    """
    is_kept = sign * (corners[..., axis] - position) <= 0
    counts = is_kept.sum(1)
    is_cut = (counts == 1) | (counts == 2)
    # Rotates each cut triangle so that corner `a` is alone on its side of the plane.
    is_tip = counts[is_cut] == 1
    alone = (is_kept[is_cut] == is_tip[:, None]).argmax(1)
    order = (alone[:, None] + np.arange(3)) % 3
    a, b, c = np.take_along_axis(corners[is_cut], order[..., None], 1).swapaxes(0, 1)
    ab, ac = (
        a + (end - a) * ((position - a[:, axis]) / (end[:, axis] - a[:, axis]))[:, None]
        for end in (b, c)
    )
    pieces = [
        corners[counts == 3],
        np.stack([a, ab, ac], 1)[is_tip],
        np.stack([ab, b, c], 1)[~is_tip],
        np.stack([ab, c, ac], 1)[~is_tip],
    ]
    return np.concatenate(pieces), np.r_[ab, ac]


def _deform_triangles(triangles: np.ndarray, rng: Generator) -> np.ndarray:
    """Stretches segments of each axis separately, and those of Z symmetrically."""
    deformed = np.empty_like(triangles)
    for axis in range(3):
        values = triangles[..., axis]
        lengths = _MAX_SEGMENT_STRETCH ** rng.uniform(-1, 1, _SEGMENT_COUNT)
        lengths *= _MAX_AXIS_STRETCH ** rng.uniform(-1, 1)
        if axis == 2:
            lengths[-1] = lengths[0]
        knots = np.linspace(values.min(), values.max(), _SEGMENT_COUNT + 1)
        deformed[..., axis] = np.interp(
            values, knots, np.r_[0, lengths.cumsum()] * (knots[1] - knots[0])
        )
    return deformed
