"""A drop-in replacement for kaolin.metrics: pointcloud, trianglemesh and voxelgrid."""

from typing import Any

import torch
from torch import Tensor

import vapgn_ops as ops
from vapgn_ops._core.checks import check_tensors


def sided_distance(p1: Tensor, p2: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distance from each point of p1 to p2, in p1's dtype, and its neighbour."""
    check_tensors(p1=p1, p2=p2)
    _check_shapes(p1, p2)
    if p1.is_floating_point():
        dist, index = ops.knn(p1, p2)
    else:  # float64 is exact for squared distances up to 2^53
        dist, index = ops.knn(p1.double(), p2.double())
        dist = dist.long()
    return dist.squeeze(-1).to(p1.dtype), index.squeeze(-1)


def chamfer_distance(
    p1: Tensor, p2: Tensor, w1: float = 1.0, w2: float = 1.0, squared: bool = True
) -> Tensor:
    """(B,): w1 times the mean distance from p1 to p2, plus w2 times that from p2 to p1."""
    check_tensors(p1=p1, p2=p2)
    _check_shapes(p1, p2)
    metric: Any = "squared" if squared else "euclidean"
    if w1 == w2 == 1:
        return ops.chamfer_distance(p1, p2, metric=metric, batch_reduction="none").to(p1.dtype)
    dist1, dist2, _, _ = ops.chamfer(p1, p2, metric=metric)
    return (w1 * dist1.mean(-1) + w2 * dist2.mean(-1)).to(p1.dtype)


def f_score(
    gt_points: Tensor, pred_points: Tensor, radius: float = 0.01, eps: float = 1e-8
) -> Tensor:
    """(B,). Kaolin's recall counts its hits on the prediction, so this is not the usual F-score."""
    check_tensors(gt_points=gt_points, pred_points=pred_points)
    _check_shapes(gt_points, pred_points)
    from_gt, from_pred, _, _ = ops.chamfer(gt_points, pred_points, metric="euclidean")
    hits = (from_pred <= radius).sum(1).to(from_pred.dtype)
    precision, recall = hits / pred_points.shape[1], hits / (hits + (from_gt > radius).sum(1))
    return (2 * precision * recall / (precision + recall + eps)).to(gt_points.dtype)


def iou(pred: Tensor, gt: Tensor) -> Tensor:
    """(B,) float32. Any nonzero value is occupied, and an empty union gives NaN."""
    check_tensors(pred=pred, gt=gt)
    pred, gt = pred.bool(), gt.bool()
    scores = ops.voxel_iou(pred, gt)
    # A score of 1 with no occupied voxel in gt means an empty union.
    return torch.where((scores == 1) & ~gt.flatten(1).any(1), torch.nan, scores)


def point_to_mesh_distance(
    pointclouds: Tensor, face_vertices: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The squared distance from (B, N, 3) points to (B, F, 3, 3) triangles, the face, and a region.

    The region is int32: 0 inside the face, 1 to 3 at a vertex, and 4 to 6 on the edge that starts
    at that vertex.
    """
    check_tensors(pointclouds=pointclouds, face_vertices=face_vertices)
    if face_vertices.dim() != 4 or face_vertices.shape[2:] != (3, 3):
        shape = tuple(face_vertices.shape)
        raise ValueError(f"face_vertices has shape {shape} but must be (B, F, 3, 3)")
    vertices = face_vertices.flatten(1, 2)
    faces = torch.arange(vertices.shape[1], device=vertices.device).view(-1, 3)
    dist, face, barycentric = ops.compute_point_mesh_distance(pointclouds, vertices, faces)
    is_used = barycentric > 0
    used_count = is_used.sum(-1)
    at_vertex = 1 + is_used.int().argmax(-1)
    on_edge = 4 + (is_used.int().argmin(-1) + 1) % 3  # it starts after the unused vertex
    region = torch.where(used_count == 1, at_vertex, torch.where(used_count == 2, on_edge, 0))
    return dist.to(pointclouds.dtype), face, region.int()


def _check_shapes(p1: Tensor, p2: Tensor) -> None:
    """Programs written for Kaolin, its tests among them, expect these errors."""
    context = "(while checking arguments for sided_distance_forward_cuda)"
    arguments = ("argument #1 'p1'", p1), ("argument #2 'p2'", p2)
    for name, cloud in arguments:
        if cloud.dim() != 3:
            actual = f"{cloud.dim()}-dimensional tensor for {name}"
            raise RuntimeError(f"Expected 3-dimensional tensor, but got {actual} {context}")
    dim = p1.shape[2] if p1.shape[2] == p2.shape[2] else 3
    for name, cloud in arguments:
        if list(cloud.shape) != (expected := [p1.shape[0], cloud.shape[1], dim]):
            actual = f"tensor of size {list(cloud.shape)} for {name}"
            raise RuntimeError(f"Expected tensor of size {expected}, but got {actual} {context}")
