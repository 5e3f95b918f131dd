"""An index for repeated nearest-neighbour queries. Its pickles store this module's name."""

from typing import Any

import torch
from torch import Tensor

from vapgn_ops._core.bvh import build_bvh, supports_bvh
from vapgn_ops._core.checks import check_tensor, get_compute_dtype, is_plain
from vapgn_ops._core.clouds import (
    Lengths,
    Metric,
    check_cloud,
    prepare_lengths,
    to_lengths_tensor,
)
from vapgn_ops._core.launch import get_launcher
from vapgn_ops._core.torch_internals import is_eager_mode
from vapgn_ops.knn import Neighbors, call_knn, to_integer


class PointIndex:
    """Target clouds whose BVH is built once, for many queries.

    The index holds a copy, so later changes to `y` do not affect it. Gradients do reach `y`.

    Args:
        y: The targets, `(B, M, D)` or `(M, D)`.
        lengths: `(B,)`, the number of rows in use in each cloud. By default, all.

    Example:
        >>> index = ops.PointIndex(torch.rand(100_000, 3))
        >>> index.query(torch.rand(50, 3), k=4).dist.shape
        torch.Size([50, 4])
    """

    def __init__(self, y: Tensor, lengths: Lengths = None) -> None:
        check_tensor("y", y)
        check_cloud("y", y)
        self._lengths = to_lengths_tensor(lengths, y)
        if self._lengths is not None:
            check_tensor("lengths", self._lengths)
            self._lengths = prepare_lengths("lengths", self._lengths, "y", y).clone()
        dtype = get_compute_dtype(y, y)
        self._points = y.to(dtype, copy=True, memory_format=torch.contiguous_format)
        self._targets_by_dtype: dict[torch.dtype, tuple[Tensor, Tensor | None]] = {}
        self._get_targets(dtype)

    def query(
        self,
        x: Tensor,
        k: int | None = None,
        *,
        x_lengths: Lengths = None,
        metric: Metric = "squared",
        max_distance: float | None = None,
    ) -> Neighbors:
        """Finds the nearest targets to each point of `x`, as `knn` does.

        The first float64 query of a float32 index builds and keeps a float64 copy of it.

        Args:
            x: The queries, `(B, N, D)`, or `(N, D)` if the index has no batch axis.
            k: The number of neighbours. By default, one, without an axis for it.
            x_lengths: `(B,)`, the number of rows in use in each cloud of `x`. By default, all.
            metric: `"squared"`, `"euclidean"` or `"manhattan"`.
            max_distance: Excludes targets farther than this length, as in `knn`.

        Returns:
            `Neighbors`, whose fields are `(B, N)` or `(N,)`, with one more axis if `k` is given.

        Example:
            >>> index = ops.PointIndex(torch.tensor([[3.0, 4.0], [0.0, 2.0]]))
            >>> index.query(torch.tensor([[0.0, 0.0], [3.0, 3.0]]))
            Neighbors(dist=tensor([4., 1.]), index=tensor([1, 0]))
        """
        is_float64 = isinstance(x, Tensor) and x.dtype is torch.float64
        y, y_bvh = self._get_targets(torch.float64 if is_float64 else self._points.dtype)
        x_lengths, count = to_lengths_tensor(x_lengths, x), 1 if k is None else to_integer(k)
        max_distance = None if max_distance is None else float(max_distance)
        dist, index, _ = call_knn(
            x, y, x_lengths, self._lengths, y_bvh, metric, count, k is not None, max_distance
        )
        return Neighbors(dist, index)

    def _get_targets(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        """Returns the points to search in `dtype`, and their BVH if they can have one."""
        if dtype not in self._targets_by_dtype:
            if not (is_eager_mode() and is_plain(self._points)):
                return self._points, None
            with torch.inference_mode(False), torch.enable_grad():  # later queries may need both
                points = self._points.to(dtype)
            launcher = get_launcher(points)
            bvh = build_bvh(launcher, points, self._lengths) if supports_bvh(points) else None
            self._targets_by_dtype[dtype] = points, bvh
        return self._targets_by_dtype[dtype]

    def __reduce__(self) -> tuple[Any, ...]:
        """The layout of a BVH depends on the machine, so a pickle holds only the points."""
        return type(self), (self._points.detach(), self._lengths)
