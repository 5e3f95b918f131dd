"""Solid voxels of meshes that need not be watertight."""

import numpy as np
from scipy import ndimage

from vapgn.config import GRID
from vapgn.geometry.mesh import Mesh

# At this density the sampled shell has no gap through which the flood fill could leak.
_SAMPLES_PER_VOXEL_FACE = 40
_MAX_SAMPLES = 4_000_000


def voxelize(mesh: Mesh) -> np.ndarray:
    """The voxels that the surface passes through, and all that those enclose. (GRID,) * 3 bool."""
    count = min(int(mesh.surface.area * GRID**2 * _SAMPLES_PER_VOXEL_FACE) + 1, _MAX_SAMPLES)
    points = np.concatenate([mesh.sample_points(count, seed=0), mesh.surface.vertices])
    shell = np.zeros((GRID,) * 3, bool)
    shell[tuple(_to_voxel_indices(points).T)] = True
    return np.asarray(ndimage.binary_fill_holes(shell))


def are_aligned(points: np.ndarray, voxels: np.ndarray) -> bool:
    """Whether most `points` are within one cell of `voxels`, and their bounding boxes agree."""
    cells, occupied = _to_voxel_indices(points), np.argwhere(voxels)
    is_covered = ndimage.maximum_filter(voxels, 3)[tuple(cells.T)] & (np.abs(points) < 0.55).all(1)
    overhang = np.maximum(cells.min(0) - occupied.min(0), occupied.max(0) - cells.max(0))
    return bool(is_covered.mean() >= 0.85 and overhang.max() <= 2)


def _to_voxel_indices(points: np.ndarray) -> np.ndarray:
    return np.clip(np.floor((points.astype(float) + 0.5) * GRID), 0, GRID - 1).astype(int)
