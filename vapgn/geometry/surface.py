"""Surface reconstruction by Open3D's ball pivoting (Bernardini et al., 1999)."""

import numpy as np
import open3d
import trimesh
from scipy.spatial import KDTree

from vapgn.geometry.mesh import create_mesh
from vapgn.geometry.render import render_mesh

_NORMAL_NEIGHBOR_COUNT = 16
_ORIENTATION_NEIGHBOR_COUNT = 64
_RADII = np.array([3, 4.5, 7])  # in units of the points' spacing


def reconstruct_surface(points: np.ndarray) -> trimesh.Trimesh:
    """A mesh on `points`, with holes where they are too sparse for the largest ball."""
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points.astype(float)))
    cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(_NORMAL_NEIGHBOR_COUNT))
    # Orients normals away from the local centroid. Consistent ones would make a slab one-sided.
    neighbors = KDTree(points).query(points, _ORIENTATION_NEIGHBOR_COUNT)[1]
    normals = np.asarray(cloud.normals)
    outward = points - points[neighbors].mean(1)
    normals *= np.copysign(1, (normals * outward).sum(1, keepdims=True))
    radii = _RADII * np.asarray(cloud.compute_nearest_neighbor_distance()).mean()
    mesh = open3d.geometry.TriangleMesh.create_from_point_cloud_ball_pivoting(
        cloud, open3d.utility.DoubleVector(radii)
    )
    return trimesh.Trimesh(points, np.asarray(mesh.triangles), process=False)


def render_surface(surface: trimesh.Trimesh, axes: np.ndarray, size: int) -> np.ndarray:
    """A grey RGBA image, (size, size, 4)."""
    if not len(surface.faces):
        return np.zeros((size, size, 4), np.uint8)
    return np.asarray(render_mesh(create_mesh(surface.triangles, colors=210), axes, size))
