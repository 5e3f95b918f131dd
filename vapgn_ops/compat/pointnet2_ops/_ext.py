"""The compiled module, for repositories that include their own copy of pointnet2_utils."""

from torch import Tensor

import vapgn_ops as ops
from vapgn_ops.compat.pointnet2_ops import pointnet2_utils

furthest_point_sampling = pointnet2_utils.furthest_point_sample
gather_points = pointnet2_utils.gather_operation
three_interpolate = pointnet2_utils.three_interpolate


def group_points(points: Tensor, idx: Tensor) -> Tensor:
    """The result is no view, because autograd forbids editing a custom function's view in place."""
    return pointnet2_utils.grouping_operation(points, idx).clone()


def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int) -> Tensor:
    return pointnet2_utils.ball_query(radius, nsample, xyz, new_xyz)


def three_nn(unknowns: Tensor, knows: Tensor) -> tuple[Tensor, Tensor]:
    """The distances are squared."""
    dist, index = ops.knn(unknowns.detach(), knows.detach(), 3)
    return dist, index.clamp(min=0).int()


def gather_points_grad(grad_out: Tensor, idx: Tensor, n: int) -> Tensor:
    """(B, C, n): the sums of grad_out, (B, C, ...), at idx, (B, ...)."""
    terms = grad_out.flatten(2)
    rows = idx.long().flatten(1)[:, None].expand_as(terms)
    return terms.new_zeros(*terms.shape[:2], n).scatter_add_(2, rows, terms)


group_points_grad = gather_points_grad


def three_interpolate_grad(grad_out: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    return gather_points_grad(grad_out[..., None] * weight[:, None], idx, m)
