"""Computes one shape's views, points and voxels from its files."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL.Image import Image

from vapgn.config import GRID, PrepareConfig, Split
from vapgn.data.identity import describe_points, describe_surface
from vapgn.data.store import Sample
from vapgn.errors import UserError
from vapgn.geometry.appearance import render_varied_view
from vapgn.geometry.camera import compute_camera_axes, sample_cameras, sample_varied_cameras
from vapgn.geometry.mesh import Mesh
from vapgn.geometry.render import render_mesh
from vapgn.geometry.voxels import are_aligned, voxelize
from vapgn.io.binvox import read_binvox
from vapgn.io.cameras import read_cameras
from vapgn.io.files import list_visible_files
from vapgn.io.images import pad_to_white_square, read_image
from vapgn.io.mesh_files import load_mesh

TRAIN_OR_VAL: tuple[Split, ...] = "train", "val"
"""The splits of a training shape whose data set has no validation split."""

OVERSAMPLING = 1.25  # of the rendering, for antialiasing
CHECKED_POINT_COUNT = 10_000


@dataclass(frozen=True)
class Source:
    """A shape's files. Views and voxels that it lacks are computed from its mesh."""

    name: str
    category: str
    splits: tuple[Split, ...]  # those that its data set allows; the seed chooses among several
    surface: Path  # a mesh, or Occupancy Networks' pointcloud.npz
    group: str = ""  # shapes with the same non-empty group share a seeded split
    up: str = "y"
    front: str | None = None
    images: Path | None = None  # a directory
    voxels: Path | None = None
    root: Path | None = None  # the directory within which the mesh's textures are looked up

    def list_image_files(self) -> list[Path]:
        files = list_visible_files(self.images) if self.images else []
        return [file for file in files if file.suffix in (".png", ".jpg") and file.stem.isdigit()]

    def read_points(self) -> np.ndarray | None:
        if self.surface.suffix != ".npz":
            return None
        with np.load(self.surface) as arrays:
            points = arrays["points"]
        if points.shape[1:] != (3,) or not np.isfinite(points).all():
            raise UserError(f"{self.surface} does not hold finite points of shape (N, 3)")
        return np.asarray(points)

    def read_geometry(self) -> Mesh | np.ndarray:
        """The mesh or, if the data set has none, its points."""
        if not self.surface.is_file():
            raise UserError(f"there is no {self.surface}")
        points = self.read_points()
        return self.read_mesh() if points is None else points

    def read_mesh(self) -> Mesh:
        return load_mesh(self.surface, self.up, self.front, self.root)


class MisalignedError(UserError):
    """A shape's points and voxels are not in the same coordinate frame."""


def describe_geometry(geometry: Mesh | np.ndarray) -> np.ndarray:
    if isinstance(geometry, Mesh):
        return describe_surface(np.asarray(geometry.surface.triangles))
    return describe_points(geometry)


def make_sample(source: Source, geometry: Mesh | np.ndarray, config: PrepareConfig) -> Sample:
    # Seeded by name, so that a shape does not depend on the others or on its worker.
    rng = np.random.default_rng([config.seed, zlib.crc32(source.name.encode(errors="replace"))])
    if isinstance(geometry, Mesh):
        mesh = geometry
        points = mesh.sample_points(
            max(config.points, CHECKED_POINT_COUNT), int(rng.integers(2**32))
        )
    else:
        points = geometry[rng.permutation(len(geometry))]
    if len(points) < config.points:
        raise UserError(f"{source.surface} has {len(points)} points, not {config.points}")

    if source.images:
        files = source.list_image_files()
        if len(files) < config.views:
            raise UserError(f"{source.images} has {len(files)} views, not {config.views}")
        views = [read_image(file) for file in files[: config.views]]
        cameras = read_cameras(files[: config.views])
    else:
        views, cameras = _render_views(mesh, config, rng)
    images = np.stack([pad_to_white_square(view, config.image_size) for view in views])
    voxels = _read_voxels(source.voxels, points) if source.voxels else voxelize(mesh)
    return Sample(images, points[: config.points], voxels, cameras)


def _render_views(
    mesh: Mesh, config: PrepareConfig, rng: np.random.Generator
) -> tuple[list[Image], np.ndarray]:
    size = round(config.image_size * OVERSAMPLING)
    if config.varied_views:
        cameras = sample_varied_cameras(config.views, rng)
        return [render_varied_view(mesh, camera, size, rng) for camera in cameras], cameras
    cameras = sample_cameras(config.views, rng)
    return [render_mesh(mesh, compute_camera_axes(*angles), size) for angles in cameras], cameras


def _read_voxels(path: Path, points: np.ndarray) -> np.ndarray:
    voxels = read_binvox(path)
    if voxels.shape != (GRID,) * 3 or not voxels.any():
        raise UserError(f"{path} has {voxels.sum()} voxels of {voxels.shape}, not a {GRID}^3 shape")
    if not are_aligned(points[:CHECKED_POINT_COUNT], voxels):
        raise MisalignedError(f"{path} is not aligned with the shape's points")
    return voxels
