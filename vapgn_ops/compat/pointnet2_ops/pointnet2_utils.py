"""Sampling, grouping and interpolation. Points are (B, N, 3), features (B, C, N), indices int32."""

import torch
from torch import Tensor, nn

import vapgn_ops as ops
from vapgn_ops._core.checks import check_tensors

_MIN_SQUARED_NORM = 1e-3


def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """(B, npoint) rows, from row 0. No later one is near the origin, which counts as padding.

    Once every distinct point is selected, the first row that is not padding repeats.
    """
    check_tensors(xyz=xyz)
    xyz = xyz.detach()
    is_candidate = (xyz * xyz).sum(2, keepdim=True) > _MIN_SQUARED_NORM
    points = torch.where(is_candidate, xyz, xyz[:, :1])  # a copy of a sample is never the farthest
    rows = ops.sample_farthest_points(points, npoint).clamp(min=0)
    samples = points.gather(1, rows[..., None].expand(-1, -1, points.shape[2]))
    # Repeats come last. The CPU can test for one, where CUDA would have to synchronize.
    if xyz.is_cpu and not (samples[:, :-1] == samples[:, -1:]).all(2).any():
        return rows.int()
    is_new = ops.knn(samples, samples).index[..., 0] == torch.arange(npoint, device=xyz.device)
    return torch.where(is_new, rows, is_candidate.byte().argmax(1)).int()


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """(B, C, N) at (B, M) gives (B, C, M)."""
    check_tensors(features=features, idx=idx)
    return features.gather(2, idx.long()[:, None].expand(-1, features.shape[1], -1))


def grouping_operation(features: Tensor, idx: Tensor) -> Tensor:
    """(B, C, N) at (B, M, K) gives (B, C, M, K)."""
    check_tensors(idx=idx)
    return gather_operation(features, idx.flatten(1)).unflatten(2, idx.shape[1:])


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """(B, M, nsample): the first rows of xyz within `radius` of each row of new_xyz.

    Unused slots repeat the first row found, or are 0 if there is none.
    """
    check_tensors(xyz=xyz, new_xyz=new_xyz)
    index = ops.query_ball(new_xyz.detach(), xyz.detach(), radius, nsample).index.int()
    return torch.where(index >= 0, index, index[..., :1].clamp(min=0))


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Euclidean distances and rows of `known`, each (B, n, 3). Unused slots are inf and 0."""
    check_tensors(unknown=unknown, known=known)
    dist, index = ops.knn(unknown.detach(), known.detach(), 3, metric="euclidean")
    return dist, index.clamp(min=0).int()


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """(B, C, n): the weighted sums of features at idx, (B, n, 3). `weight` gets no gradient."""
    check_tensors(weight=weight)
    return (grouping_operation(features, idx) * weight.detach()[:, None]).sum(3)


def _join_features(coordinates: Tensor, features: Tensor | None, use_xyz: bool) -> Tensor:
    if features is None:
        return coordinates
    return torch.cat([coordinates, features], 1) if use_xyz else features


class QueryAndGroup(nn.Module):
    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = radius, nsample, use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        """(B, 3 + C, M, nsample): each neighbour's offset from its centre, then its features."""
        if features is None and not self.use_xyz:
            raise ValueError("features is None and use_xyz is False, so there is nothing to group")
        idx = ball_query(self.radius, self.nsample, xyz, new_xyz)
        offsets = grouping_operation(xyz.mT, idx) - new_xyz.mT[..., None]
        grouped = None if features is None else grouping_operation(features, idx)
        return _join_features(offsets, grouped, self.use_xyz)


class GroupAll(nn.Module):
    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(self, xyz: Tensor, new_xyz: object, features: Tensor | None = None) -> Tensor:
        """(B, 3 + C, 1, N): one group of all points, which are not centred."""
        check_tensors(xyz=xyz, features=features)
        return _join_features(xyz.mT, features, self.use_xyz)[:, :, None]
