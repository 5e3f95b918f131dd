"""The meshes and queries that the point-to-mesh search is timed on."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import vapgn_ops as ops
from benchmarks.harness.cases import read_mesh_files

QUERY_COUNT = 100_000
NOISE = 0.01  # of the mesh's largest side
ARTIST_MESHES = {
    "airplane": "airplane/quat-planes__CommercialAirplane.ply",
    "table": "table/sh3d-KatorLegaz__cafe-table.ply",
    "chair": "chair/sh3d-BlendSwap-CC-0__relaxChair.ply",
    "chandelier": "lamp/sh3d-Scopia__chandelier-lamp.ply",
}
SUBDIVIDED_MESH = "car/sh3d-BlendSwap-CC-BY__fordFocus.ply"


class Mesh(NamedTuple):
    vertices: np.ndarray  # (V, 3) float32
    faces: np.ndarray  # (F, 3) int64


@dataclass
class MeshGenerator:
    """Meshes are tori, unless `data_directory` has meshes.tar.xz."""

    data_directory: Path | None
    is_quick: bool = False

    def list_meshes(self) -> dict[str, Callable[[], Mesh]]:
        if not self.data_directory:
            sides = (5, 12) if self.is_quick else (25, 258, 707)
            return {f"torus, {2 * side**2:,} faces": partial(make_torus, side) for side in sides}
        meshes: dict[str, Callable[[], Mesh]]
        meshes = {name: partial(self._load_mesh, path) for name, path in ARTIST_MESHES.items()}
        meshes["subdivided car"] = lambda: subdivide(subdivide(self._load_mesh(SUBDIVIDED_MESH)))
        return meshes | {"scene": self._combine_scene}

    def make_queries(self, mesh: Mesh, distribution: str, seed: int) -> np.ndarray:
        """Noisy samples of the surface if "near", else uniform in twice the mesh's box."""
        generator = torch.Generator().manual_seed(seed)
        count = 50 if self.is_quick else QUERY_COUNT
        vertices, faces = map(torch.from_numpy, mesh)
        low, high = vertices.aminmax(dim=0)
        if distribution == "near":
            samples = ops.sample_surface(vertices, faces, count, generator=generator).points
            noise = NOISE * (high - low).max() * torch.randn(count, 3, generator=generator)
            return (samples + noise).numpy()
        offsets = 2 * torch.rand(count, 3, generator=generator) - 1
        return ((low + high) / 2 + offsets * (high - low)).numpy()

    def _combine_scene(self) -> Mesh:
        """Every second mesh, on a grid, up to the one that reaches a million faces."""
        parts = [self._load_mesh(path) for path in sorted(self._files)[::2]]
        face_totals = np.cumsum([len(part.faces) for part in parts])
        parts = parts[: face_totals.searchsorted(10**6) + 1]
        cells = np.stack(np.unravel_index(range(len(parts)), (10, 3, 10)), 1).astype(np.float32)
        return concatenate([Mesh(v + cell, f) for (v, f), cell in zip(parts, cells, strict=True)])

    def _load_mesh(self, path: str) -> Mesh:
        import trimesh

        mesh = trimesh.load_mesh(io.BytesIO(self._files[path]), "ply", process=False)
        return Mesh(np.array(mesh.vertices, np.float32), np.array(mesh.faces, np.int64))

    @cached_property
    def _files(self) -> dict[str, bytes]:
        assert self.data_directory
        return read_mesh_files(self.data_directory)


def make_torus(side: int) -> Mesh:
    """A grid of side x side quadrilaterals, each cut in two."""
    i, j = np.indices((side, side)).reshape(2, -1)
    u, v = 2 * np.pi * i / side, 2 * np.pi * j / side
    radius = 0.35 + 0.15 * np.cos(v)
    vertices = np.stack([radius * np.cos(u), radius * np.sin(u), 0.15 * np.sin(v)], 1)
    a, b, c, d = ((i + di) % side * side + (j + dj) % side for di in (0, 1) for dj in (0, 1))
    faces = np.concatenate([np.stack([a, c, d], 1), np.stack([a, d, b], 1)])
    return Mesh(vertices.astype(np.float32), faces)


def subdivide(mesh: Mesh) -> Mesh:
    import trimesh

    vertices, faces = trimesh.remesh.subdivide(*mesh)[:2]
    return Mesh(np.asarray(vertices, np.float32), np.asarray(faces, np.int64))


def concatenate(meshes: Sequence[Mesh]) -> Mesh:
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    faces = [mesh.faces + start for mesh, start in zip(meshes, starts, strict=False)]
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))
