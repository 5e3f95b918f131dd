"""A triangle mesh in memory, and its normalization into the canonical frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from vapgn.geometry.texture import Texture

if TYPE_CHECKING:
    import trimesh

DEFAULT_COLOR = (170, 170, 170)
WHITE = (255, 255, 255)
NO_TEXTURE = -1


@dataclass(frozen=True)
class Mesh:
    """F independent triangles. A point's colour is its interpolated colour times its texel."""

    triangles: np.ndarray  # (F, 3 corners, 3) float64
    colors: np.ndarray  # (F, 3 corners, 3) uint8
    uv: np.ndarray  # (F, 3 corners, 2) float32
    texture_indices: np.ndarray  # (F,) indices into `textures`, or NO_TEXTURE
    textures: tuple[Texture, ...] = ()
    warnings: tuple[str, ...] = ()  # for the user, about materials and textures that were not read
    dropped: int = 0  # the number of the file's faces that were excluded

    @cached_property
    def normals(self) -> np.ndarray:
        """(F, 3). The length of each is twice its face's area."""
        first, second, third = self.triangles.swapaxes(0, 1)
        return np.cross(second - first, third - first)

    @cached_property
    def areas(self) -> np.ndarray:
        """(F,). It is not finite for a face with a NaN or inf."""
        with np.errstate(all="ignore"):
            return np.asarray(np.linalg.norm(self.normals, axis=1) / 2)

    @cached_property
    def surface(self) -> "trimesh.Trimesh":
        import trimesh  # which takes longer to import than most meshes take to read

        faces = np.arange(3 * len(self.triangles)).reshape(-1, 3)
        return trimesh.Trimesh(self.triangles.reshape(-1, 3), faces, process=False)

    @cached_property
    def has_varying_colors(self) -> bool:
        """Whether the colour varies within any face."""
        return bool(self.textures or (self.colors != self.colors[:, :1]).any())

    def to_trimesh(self) -> "trimesh.Trimesh":
        """A copy with vertex colours, and with the corners that are alike merged into vertices."""
        import trimesh

        corners = np.concatenate([self.triangles, self.colors], 2).reshape(-1, 6)
        vertices, indices = np.unique(corners, axis=0, return_inverse=True)
        colors = vertices[:, 3:].astype(np.uint8)
        return trimesh.Trimesh(
            vertices[:, :3], indices.reshape(-1, 3), vertex_colors=colors, process=False
        )

    def sample_points(self, count: int, seed: int) -> np.ndarray:
        """`count` points, distributed uniformly by area, in random order."""
        from trimesh.sample import sample_surface

        return np.asarray(sample_surface(self.surface, count, seed=seed)[0])


def create_mesh(
    triangles: np.ndarray,
    colors: ArrayLike = DEFAULT_COLOR,
    uv: ArrayLike = 0,
    texture_indices: ArrayLike = NO_TEXTURE,
) -> Mesh:
    """Broadcasts each attribute to its shape in `Mesh`. `colors` range from 0 to 255."""
    face_count = len(triangles)
    colors = np.nan_to_num(colors).clip(0, 255).round().astype(np.uint8)
    return Mesh(
        np.asarray(triangles, np.float64),
        np.broadcast_to(colors, (face_count, 3, 3)),
        np.broadcast_to(
            np.nan_to_num(uv, posinf=0, neginf=0).astype(np.float32), (face_count, 3, 2)
        ),
        np.broadcast_to(texture_indices, face_count),
    )


def concatenate_meshes(meshes: Sequence[Mesh]) -> Mesh:
    """The `texture_indices` of all `meshes` must refer to one list of textures."""
    attributes = zip(
        *((m.triangles, m.colors, m.uv, m.texture_indices) for m in meshes), strict=True
    )
    triangles, colors, uv, texture_indices = map(np.concatenate, attributes)
    return Mesh(triangles, colors, uv, texture_indices)


def normalize_mesh(mesh: Mesh, rotation: np.ndarray) -> Mesh:
    """Applies `rotation`, then centres the bounding box and scales its longest side to 1."""
    corners = mesh.triangles.reshape(-1, 3) @ rotation.T
    low, high = corners.min(0), corners.max(0)
    corners = (corners - (low + high) / 2) / ((high - low).max() or 1)
    return replace(mesh, triangles=corners.reshape(-1, 3, 3))
