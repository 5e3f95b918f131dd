"""Recognizes copies of a shape, whatever their names, file formats and triangulations.

A hash of the coordinates would change with the rounding of a text format. A descriptor of surface
integrals changes only as much as the coordinates do, so it can be compared with a tolerance.
"""

import hashlib

import numpy as np
from scipy.spatial import KDTree

DESCRIPTOR_SIZE = 13
"""Three values each for the bounding box's sides, the mean coordinates, their root mean squares and
their mean products (yz, zx, xy), then the square root of the area. All zeros means unknown."""

TOLERANCE = 1e-4
"""The largest difference between two descriptors of the same geometry."""

_CELL_SIZE = 1e-3
_CELL_OFFSET = 0.381966  # keeps round numbers, which are common, away from the cell boundaries


def describe_surface(triangles: np.ndarray) -> np.ndarray:
    """The descriptor of `triangles`, (F, 3, 3), in the canonical frame."""
    edges = np.roll(triangles, 1, 1) - triangles
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1) / 2
    # The edge midpoints integrate a quadratic over a triangle exactly.
    midpoints = (triangles + edges / 2).reshape(-1, 3)
    moments = _compute_moments(midpoints, np.repeat(areas, 3))
    return np.r_[np.ptp(triangles, (0, 1)), moments, np.sqrt(areas.sum())]


def describe_points(points: np.ndarray) -> np.ndarray:
    """The descriptor of `points`, (N, 3), whose area counts as 0."""
    points = points.astype(float)
    return np.r_[np.ptp(points, 0), _compute_moments(points, np.ones(len(points))), 0]


def _compute_moments(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weights = weights / weights.sum()
    second = (points.T * weights) @ points
    return np.r_[weights @ points, np.sqrt(second.diagonal()), second[[1, 2, 0], [2, 0, 1]]]


def _remove_orientation(descriptors: np.ndarray) -> np.ndarray:
    """Makes `descriptors`, (S, DESCRIPTOR_SIZE), invariant to swapping and mirroring axes."""
    triples = np.sort(np.abs(descriptors[:, :-1]).reshape(-1, 4, 3), 2)
    return np.c_[triples.reshape(-1, 12), descriptors[:, -1]].astype(float)


def quantize_descriptor(descriptor: np.ndarray) -> str:
    """A key to hash. Copies have equal keys, unless rounding puts them across a cell boundary."""
    [values] = _remove_orientation(descriptor[None])
    return " ".join(str(int(cell)) for cell in values / _CELL_SIZE + _CELL_OFFSET)


def find_duplicate_pairs(descriptors: np.ndarray) -> np.ndarray:
    """(P, 2) row pairs that connect all copies of each geometry. Unknown ones match nothing."""
    known = np.flatnonzero(descriptors.any(1))
    unique, first, inverse = np.unique(_remove_orientation(descriptors[known]), True, True, axis=0)
    near_pairs = KDTree(unique).query_pairs(TOLERANCE, np.inf, output_type="ndarray")
    return np.r_[np.c_[known, known[first[inverse.ravel()]]], known[first[near_pairs]]]


def make_identities(descriptors: np.ndarray, packed_voxels: np.ndarray) -> np.ndarray:
    """(S, 1 + DESCRIPTOR_SIZE) float64: a 48-bit hash of each voxel grid, then its descriptor."""
    hashes = [int(hashlib.sha256(grid).hexdigest()[:12], 16) for grid in packed_voxels]
    return np.c_[np.array(hashes, float), descriptors.astype(float).round(6)]


def match_identities(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """(len(queries),) bool: whether each identity is that of a shape in `references`.

    Two shapes are compared by their descriptors or, if either has none, by their voxels.
    """
    query_known, reference_known = queries[:, 1:].any(1), references[:, 1:].any(1)
    tree = KDTree(_remove_orientation(references[reference_known, 1:]))
    distances, _ = tree.query(_remove_orientation(queries[:, 1:]), p=np.inf)
    return np.where(
        query_known,
        (distances <= TOLERANCE) | np.isin(queries[:, 0], references[~reference_known, 0]),
        np.isin(queries[:, 0], references[:, 0]),
    )
