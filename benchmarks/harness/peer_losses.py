"""Other libraries' Chamfer losses, each as the mean squared distance in both directions."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness.peer_searches import BatchSearch, CloudSearch, Neighbors, search_batches
from benchmarks.harness.workloads import Loss


class _LossFromNeighbors(torch.autograd.Function):
    """The loss for a library that returns only neighbours. The gradient is computed by torch."""

    @staticmethod
    def forward(ctx: Any, search: Callable[..., Sequence[Neighbors]], x: Tensor, y: Tensor) -> Any:
        x, y = x.detach(), y.detach()
        (x_dist, x_index), (y_dist, y_index) = search([(x, y), (y, x)])
        ctx.save_for_backward(x, y, x_index, y_index)
        return x_dist.mean() + y_dist.mean()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[None, Tensor, None]:
        x, y, *indices = ctx.saved_tensors
        x_index, y_index = (index.long().expand(-1, -1, 3) for index in indices)
        query_terms = (x - y.gather(1, x_index)) * (6 * grad_output / x.numel())
        target_terms = (x.gather(1, y_index) - y) * (6 * grad_output / y.numel())
        return None, query_terms.scatter_add_(1, y_index, target_terms), None


def make_cloud_search_loss(search: CloudSearch, use_pool: bool = False) -> Loss:
    return partial(_LossFromNeighbors.apply, partial(search_batches, search, use_pool, k=1))


def make_batch_search_loss(search: BatchSearch) -> Loss:
    return partial(_LossFromNeighbors.apply, lambda batches: [search(q, t, 1) for q, t in batches])


class _Chamfer3D(torch.autograd.Function):
    """ChamferDistancePytorch's kernels. Its own wrapper is slower: it allocates on the host."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        import chamfer_3D

        x_dist, y_dist = x.new_empty(x.shape[:2]), y.new_empty(y.shape[:2])
        indices = [torch.empty_like(dist, dtype=torch.int32) for dist in (x_dist, y_dist)]
        chamfer_3D.forward(x, y, x_dist, y_dist, *indices)
        ctx.save_for_backward(x, y, *indices)
        return x_dist, y_dist

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, Tensor]:
        import chamfer_3D

        x, y, *indices = ctx.saved_tensors
        gradients = torch.zeros_like(x), torch.zeros_like(y)
        chamfer_3D.backward(x, y, *gradients, *(g.contiguous() for g in grad_outputs), *indices)
        return gradients


def compute_chamfer3d_loss(x: Tensor, y: Tensor) -> Any:
    x_dist, y_dist = _Chamfer3D.apply(x, y)
    return x_dist.mean() + y_dist.mean()


def compute_kaolin_loss(x: Tensor, y: Tensor) -> Any:
    from kaolin.metrics.pointcloud import chamfer_distance

    return chamfer_distance(x, y).mean()


def compute_pytorch3d_loss(x: Tensor, y: Tensor) -> Any:
    from pytorch3d.loss import chamfer_distance

    return chamfer_distance(x, y)[0]


def compute_chamferdist_loss(x: Tensor, y: Tensor) -> Any:
    from chamferdist import ChamferDistance

    return ChamferDistance()(x, y, bidirectional=True, point_reduction="mean")


def compute_cdist_loss(x: Tensor, y: Tensor) -> Tensor:
    distances = torch.cdist(x, y)
    return distances.min(2).values.square().mean() + distances.min(1).values.square().mean()


@cache
def _compile_cdist_loss() -> Loss:
    return torch.compile(compute_cdist_loss, dynamic=True)


def compute_compiled_cdist_loss(x: Tensor, y: Tensor) -> Any:
    return _compile_cdist_loss()(x, y)
