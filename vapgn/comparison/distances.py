"""Samples meshes, and measures each point's distance to the other shape, in float64."""

import numpy as np
import torch
from torch import Tensor

import vapgn_ops as ops
from vapgn.comparison.metrics import Direction, TargetKind
from vapgn.config import CompareConfig
from vapgn.errors import UserError
from vapgn.geometry.cloud import Cloud
from vapgn.geometry.mesh import Mesh


def measure_distances(
    prediction: Cloud | Mesh, reference: Cloud | Mesh, config: CompareConfig
) -> list[Direction]:
    """The distances from the prediction, then those from the reference."""
    # One stream makes the two samplings independent. The reference comes first, so that every
    # prediction is scored against the same points.
    rng = np.random.default_rng(config.seed)
    y, x = (_to_cloud(shape, config.samples, rng) for shape in (reference, prediction))
    if config.sampled or (x is prediction and y is reference):
        result = ops.chamfer(*(torch.from_numpy(c.points) for c in (x, y)), metric="euclidean")
        return [
            _create_direction(x, y, result.x_dist, result.x_index),
            _create_direction(y, x, result.y_dist, result.y_index),
        ]
    return [_measure_direction(x, reference), _measure_direction(y, prediction)]


def measure_emd(x: np.ndarray, y: np.ndarray, config: CompareConfig) -> float:
    """The earth mover's distance between random subsets of equal size."""
    count = min(len(x), len(y), config.emd_points)
    # Clouds of one size get the same rows, so that a file scores 0 against itself.
    x, y = (
        points[np.random.default_rng(config.seed).choice(len(points), count, replace=False)]
        for points in (x, y)
    )
    distance = ops.compute_emd(torch.from_numpy(x), torch.from_numpy(y)).item()
    if np.isnan(distance):
        raise UserError(f"--emd exceeded its work limit on {count} points; lower --emd-points")
    return distance


def _to_cloud(shape: Cloud | Mesh, sample_count: int, rng: np.random.Generator) -> Cloud:
    """A mesh gives uniform samples in the order of its faces.

    That order is several times faster to draw than the random one of `ops.sample_surface`, which
    would take longer than the search.
    """
    if isinstance(shape, Cloud):
        return shape
    counts = rng.multinomial(sample_count, shape.areas / shape.areas.sum())
    barycentric = rng.dirichlet(np.ones(3), sample_count)
    points = np.einsum("ij,ijk->ik", barycentric, shape.triangles.repeat(counts, 0))
    return Cloud(points, shape.normals.repeat(counts, 0))


def _measure_direction(source: Cloud, target: Cloud | Mesh) -> Direction:
    points = torch.from_numpy(source.points)
    if isinstance(target, Cloud):
        distances, indices = ops.knn(points, torch.from_numpy(target.points), metric="euclidean")
    else:
        vertices = torch.from_numpy(target.triangles).reshape(-1, 3)
        faces = torch.arange(len(vertices)).reshape(-1, 3)
        distances, indices, _ = ops.compute_point_mesh_distance(
            points, vertices, faces, metric="euclidean"
        )
    return _create_direction(source, target, distances.flatten(), indices.flatten())


def _create_direction(
    source: Cloud, target: Cloud | Mesh, distances: Tensor, indices: Tensor
) -> Direction:
    """`indices` has the point or face of `target` that is nearest to each point of `source`."""
    cosines = None
    if source.normals is not None and target.normals is not None:
        a, b = source.normals, target.normals.take(indices.numpy(), 0)
        norms = np.sqrt(np.einsum("ij,ij->i", a, a)) * np.sqrt(np.einsum("ij,ij->i", b, b))
        cosines = np.einsum("ij,ij->i", a, b) / np.where(norms > 0, norms, 1)
    target_kind: TargetKind = "triangles" if isinstance(target, Mesh) else "points"
    return Direction(source.points, distances.numpy(), cosines, target_kind)
