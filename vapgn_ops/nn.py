"""The losses as modules."""

from typing import Any

import torch
from torch import Tensor

from vapgn_ops._core.clouds import Lengths, Metric
from vapgn_ops.chamfer import BatchReduction, PointReduction, chamfer_distance
from vapgn_ops.emd import compute_emd
from vapgn_ops.voxel_bce import Reduction, voxel_bce


class ChamferLoss(torch.nn.Module):
    """`chamfer_distance` as a module, called as `(x, y, x_lengths=None, y_lengths=None)`.

    Args:
        metric: `"squared"`, `"euclidean"` or `"manhattan"`.
        point_reduction: `"mean"`, `"sum"` or `"max"`.
        batch_reduction: `"mean"`, `"sum"` or `"none"`.
        single_directional: Whether to use only the distances from `x` to `y`.
        max_distance: The length at which each term is clamped.

    Example:
        >>> loss_function = ops.nn.ChamferLoss(metric="euclidean")
        >>> loss_function(torch.zeros(1, 2), torch.tensor([[3.0, 4.0]]))
        tensor(10.)
    """

    def __init__(
        self,
        *,
        metric: Metric = "squared",
        point_reduction: PointReduction = "mean",
        batch_reduction: BatchReduction = "mean",
        single_directional: bool = False,
        max_distance: float | None = None,
    ) -> None:
        super().__init__()
        self.options: dict[str, Any] = {
            "metric": metric,
            "point_reduction": point_reduction,
            "batch_reduction": batch_reduction,
            "single_directional": single_directional,
            "max_distance": max_distance,
        }

    def forward(
        self, x: Tensor, y: Tensor, x_lengths: Lengths = None, y_lengths: Lengths = None
    ) -> Tensor:
        return chamfer_distance(x, y, x_lengths=x_lengths, y_lengths=y_lengths, **self.options)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.options.items())


class EMDLoss(torch.nn.Module):
    """`compute_emd` as a module, called as `(x, y, lengths=None)`.

    Args:
        metric: `"euclidean"`, `"squared"` or `"manhattan"`.
        tolerance: The largest relative error, from 1e-9 to 1.
        batch_reduction: `"mean"`, `"sum"` or `"none"`.

    Example:
        >>> loss_function = ops.nn.EMDLoss(tolerance=0.01)
        >>> loss_function(torch.zeros(1, 2), torch.tensor([[3.0, 4.0]]))
        tensor(5.)
    """

    def __init__(
        self,
        *,
        metric: Metric = "euclidean",
        tolerance: float = 1e-3,
        batch_reduction: BatchReduction = "mean",
    ) -> None:
        super().__init__()
        self.options: dict[str, Any] = {
            "metric": metric,
            "tolerance": tolerance,
            "batch_reduction": batch_reduction,
        }

    def forward(self, x: Tensor, y: Tensor, lengths: Lengths = None) -> Tensor:
        return compute_emd(x, y, lengths=lengths, **self.options)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.options.items())


class VoxelBCELoss(torch.nn.Module):
    """`voxel_bce` as a module, called as `(logits, target)`.

    Args:
        pos_weight: One number, which multiplies the loss of occupied voxels. A tensor moves between
            devices with the module.
        reduction: `"mean"`, `"sum"` or `"none"`.

    Example:
        >>> loss_function = ops.nn.VoxelBCELoss(pos_weight=2.0)
        >>> loss_function(torch.zeros(8), torch.ones(8))
        tensor(1.3863)
    """

    def __init__(
        self, *, pos_weight: float | Tensor | None = None, reduction: Reduction = "mean"
    ) -> None:
        super().__init__()
        if isinstance(pos_weight, Tensor) and not pos_weight.requires_grad:
            self.register_buffer("pos_weight", pos_weight.detach())
        else:
            self.pos_weight = pos_weight
        self.reduction = reduction

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return voxel_bce(logits, target, pos_weight=self.pos_weight, reduction=self.reduction)

    def extra_repr(self) -> str:
        return f"pos_weight={self.pos_weight}, reduction={self.reduction!r}"
