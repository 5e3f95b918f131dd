"""Bounding volume hierarchies that outlive one search, as opaque byte tensors."""

import torch
from torch import Tensor

from vapgn_ops import _C


def supports_bvh(points: Tensor) -> bool:
    return points.shape[-1] <= _C.MAX_BVH_DIM


def get_bvh_shape(launcher: _C.Launcher, points: Tensor, dtype: torch.dtype) -> tuple[int, ...]:
    *batch_shape, size, _ = points.shape
    return *batch_shape, launcher.get_bvh_bytes(size, dtype is torch.float64)


def build_bvh(launcher: _C.Launcher, points: Tensor, lengths: Tensor | None) -> Tensor:
    """Builds one BVH for each checked, contiguous cloud, in the layout of this back end."""
    bvh = points.new_empty(*get_bvh_shape(launcher, points, points.dtype), dtype=torch.uint8)
    launcher.build_bvh(points, lengths, bvh)
    return bvh
