"""Reads a mesh file of any supported format."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from vapgn.errors import EmptyGeometryError, UserError, check_limit, wrap_read_errors
from vapgn.geometry.axes import compute_rotation
from vapgn.geometry.cloud import Cloud
from vapgn.geometry.mesh import Mesh, normalize_mesh
from vapgn.io.limits import MAX_MESH_BYTES
from vapgn.io.mesh_formats.assets import AssetLoader
from vapgn.io.mesh_formats.gltf import read_glb
from vapgn.io.mesh_formats.obj import read_obj
from vapgn.io.mesh_formats.off import read_off
from vapgn.io.mesh_formats.ply import read_ply
from vapgn.io.mesh_formats.stl import read_stl

_READERS: dict[str, Callable[[Path, AssetLoader], Mesh | Cloud]] = {
    ".obj": read_obj,
    ".ply": read_ply,
    ".stl": lambda path, _: read_stl(path),
    ".off": lambda path, _: read_off(path),
    ".glb": read_glb,
}
MESH_SUFFIXES = tuple(_READERS)


def read_mesh_file(
    path: Path, root: Path | None = None, load_materials: bool = False
) -> Mesh | Cloud:
    """The file's faces in its own coordinates or, if it has none, its vertices.

    `root` and `load_materials` are those of `AssetLoader`.
    """
    assets = AssetLoader(path, root, load_materials)
    with wrap_read_errors(path):
        check_limit(path.stat().st_size, MAX_MESH_BYTES, "bytes")
        geometry = _READERS[path.suffix.lower()](path, assets)
    if isinstance(geometry, Cloud):
        return geometry
    return replace(geometry, textures=tuple(assets.textures), warnings=tuple(assets.warnings))


def load_mesh(
    path: Path, up: str = "y", front: str | None = None, root: Path | None = None
) -> Mesh:
    """The mesh in the canonical frame, with the materials and textures found below `root`."""
    mesh = read_mesh_file(path, root, load_materials=True)
    if isinstance(mesh, Cloud) or not len(mesh.triangles):
        raise UserError(f"{path} has no faces")
    if not np.isfinite(mesh.triangles).all():
        raise UserError(f"{path} has a vertex that is NaN or infinite")
    mesh = normalize_mesh(mesh, compute_rotation(up, front))
    check_surface(mesh, path)
    return mesh


def check_surface(mesh: Mesh, path: Path) -> None:
    if not (mesh.areas > 0).any():
        raise EmptyGeometryError(f"{path} has no surface: all its faces are lines or points")
