"""Triangulation of polygons, which may be concave."""

import mapbox_earcut
import numpy as np


def expand_ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every integer in each [start, start + count): the index of its range, and its value."""
    range_indices = np.repeat(np.arange(len(counts)), counts)
    offsets = starts + counts - counts.cumsum()
    return range_indices, np.arange(len(range_indices)) + offsets[range_indices]


def triangulate_polygons(corners: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Splits polygons into triangles with the same winding.

    A polygon with fewer than 3 corners gives no triangle. One with a NaN or infinite corner gives
    a single triangle that has that corner, so that callers can count such faces.

    Args:
        corners: (C, 3), the positions of every polygon's corners, concatenated.
        sizes: (P,), the number of corners in each polygon.

    Returns:
        (T, 3) indices into `corners`, and (T,) indices of the triangles' polygons.
    """
    starts = sizes.cumsum() - sizes
    polygons, second_corners = expand_ranges(starts + 1, np.maximum(sizes - 2, 0))
    triangles = np.stack([starts[polygons], second_corners, second_corners + 1], 1)
    if sizes.max(initial=0) <= 3:
        return triangles, polygons

    # A fan is correct unless one of its triangles faces against the polygon's normal.
    a, b, c = corners[triangles.T]
    with np.errstate(invalid="ignore"):
        fan_normals = np.cross(b - a, c - a)
        normals = np.stack([np.bincount(polygons, n, len(sizes)) for n in fan_normals.T], 1)
        is_valid = np.einsum("ij,ij->i", fan_normals, normals[polygons]) >= 0
    invalid_polygons = np.unique(polygons[~is_valid])
    replacements = [
        starts[p] + _clip_ears(corners[starts[p] : starts[p] + sizes[p]], normals[p])
        for p in invalid_polygons
    ]
    is_kept = ~np.isin(polygons, invalid_polygons)
    replaced_polygons = np.repeat(invalid_polygons, [len(r) for r in replacements])
    return (
        np.concatenate([triangles[is_kept], *replacements]),
        np.concatenate([polygons[is_kept], replaced_polygons]),
    )


def _clip_ears(corners: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """(T, 3) indices into one polygon's `corners`."""
    if not (is_finite := np.isfinite(corners).all(1)).all():
        return np.full((1, 3), is_finite.argmin())
    axis = np.abs(normal).argmax()
    projected = np.ascontiguousarray((corners - corners[0])[:, [(axis + 1) % 3, (axis + 2) % 3]])
    indices = mapbox_earcut.triangulate_float64(projected, np.array([len(corners)], np.uint32))
    triangles = indices.astype(int).reshape(-1, 3)  # always counter-clockwise
    return triangles if normal[axis] > 0 else triangles[:, ::-1]
