"""Reads any cloud or mesh file in float64, in the file's own coordinates."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from vapgn.errors import EmptyGeometryError, UserError, wrap_read_errors
from vapgn.geometry.cloud import Cloud
from vapgn.geometry.mesh import Mesh, create_mesh
from vapgn.io.cloud_formats.las import read_las
from vapgn.io.cloud_formats.npy import read_npy, read_npz
from vapgn.io.cloud_formats.pcd import read_pcd
from vapgn.io.cloud_formats.text_clouds import read_text_cloud
from vapgn.io.mesh_files import MESH_SUFFIXES, check_surface, read_mesh_file

_READERS: dict[str, Callable[[Path], Mesh | Cloud]] = {
    **dict.fromkeys(MESH_SUFFIXES, read_mesh_file),
    ".npy": read_npy,
    ".npz": read_npz,
    ".pcd": read_pcd,
    **dict.fromkeys([".las", ".laz"], read_las),
    **dict.fromkeys([".xyz", ".csv", ".tsv", ".txt", ".pts", ".asc"], read_text_cloud),
}
GEOMETRY_SUFFIXES = tuple(_READERS)


def read_geometry(path: Path) -> Cloud | Mesh:
    """The file's finite faces that have an area or, if it has no faces, its finite points."""
    if not path.is_file():
        raise UserError(f"{path} is not a file")
    if not (reader := _READERS.get(path.suffix.lower())):
        raise UserError(f"{path} has no known suffix; those are {', '.join(_READERS)}")
    if not path.stat().st_size:
        raise EmptyGeometryError(f"{path} is empty")
    with wrap_read_errors(path):
        geometry = reader(path)
        if isinstance(geometry, Mesh):
            return _select_surface_faces(geometry, path)
        return _select_finite_points(geometry, path)


def _select_surface_faces(mesh: Mesh, path: Path) -> Mesh:
    is_finite = np.isfinite(mesh.areas)
    if not is_finite.any():
        raise EmptyGeometryError(f"{path} has no faces with finite vertices")
    # No sample falls on a face without area, so no distance is measured to one either.
    mesh = create_mesh(mesh.triangles[is_finite & (mesh.areas > 0)])
    check_surface(mesh, path)
    dropped = int((~is_finite).sum())
    warnings = (f"dropped {dropped} faces with NaN or inf",) if dropped else ()
    return replace(mesh, dropped=dropped, warnings=warnings)


def _select_finite_points(cloud: Cloud, path: Path) -> Cloud:
    points = np.asarray(cloud.points, np.float64)
    is_finite = np.isfinite(points).all(1)
    if not is_finite.any():
        raise EmptyGeometryError(f"{path} has no finite points")
    normals = None if cloud.normals is None else np.asarray(cloud.normals[is_finite], np.float64)
    if normals is not None and not (np.isfinite(normals).all() and normals.any()):
        normals = None
    cloud = cloud._replace(points=points[is_finite], normals=normals)
    return cloud.record_dropped(int((~is_finite).sum()), "rows with NaN or inf")
