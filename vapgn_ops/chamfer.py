"""Nearest-neighbour distances in both directions, and the Chamfer loss that reduces them.

The search, its `saved_indices` and its gradient are those of `knn`, with k = 1.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from vapgn_ops import _C
from vapgn_ops._core.autograd import Derivative, Gradients, apply_reduction
from vapgn_ops._core.checks import REDUCTIONS, parse_choice
from vapgn_ops._core.clouds import (
    METRICS,
    Lengths,
    Metric,
    flatten_batches,
    to_lengths_tensor,
    unflatten_batches,
)
from vapgn_ops._core.launch import settings
from vapgn_ops._core.operators import register_operator
from vapgn_ops.knn import (
    backpropagate_search,
    check_max_distance,
    compute_distance_surrogates,
    prepare_search,
)

PointReduction = Literal["mean", "sum", "max"]
BatchReduction = Literal["mean", "sum", "none"]

_POINT_REDUCTIONS = {name: _C.Reduction[name] for name in ("mean", "sum", "max")}


class ChamferResult(NamedTuple):
    """The result of `chamfer`. Without a batch axis in the clouds, the fields have none.

    Attributes:
        x_dist: `(B, N)`, the distance from each point of `x` to its nearest in `y`. Differentiable.
        y_dist: `(B, M)`, the same from `y` to `x`.
        x_index: `(B, N)` int64, the row of `y` that is nearest to each point of `x`.
        y_index: `(B, M)` int64, the same from `y` to `x`.
    """

    x_dist: Tensor
    y_dist: Tensor
    x_index: Tensor
    y_index: Tensor


def chamfer(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
    metric: Metric = "squared",
) -> ChamferResult:
    """Finds each point's exact nearest neighbour in the other cloud, and the distance to it.

    Ties go to the lowest index. Rows past a cloud's length have distance 0 and index -1.

    Args:
        x: `(B, N, D)` or `(N, D)`.
        y: `(B, M, D)` or `(M, D)`.
        x_lengths: `(B,)`, the number of rows in use in each cloud of `x`. By default, all.
        y_lengths: `(B,)`, the same for `y`.
        metric: `"squared"`, `"euclidean"` or `"manhattan"`.

    Returns:
        A `ChamferResult`.

    Example:
        >>> x, y = torch.tensor([[0.0, 0.0]]), torch.tensor([[3.0, 4.0], [0.0, 2.0]])
        >>> x_dist, y_dist, x_index, y_index = ops.chamfer(x, y, metric="euclidean")
        >>> x_dist, y_dist, x_index
        (tensor([2.]), tensor([5., 2.]), tensor([1]))
    """
    x_lengths, y_lengths = to_lengths_tensor(x_lengths, x), to_lengths_tensor(y_lengths, y)
    x_dist, y_dist, x_index, y_index, _ = _call_chamfer(x, y, x_lengths, y_lengths, metric)
    return ChamferResult(x_dist, y_dist, x_index, y_index)


def _compute_distances(
    launcher: _C.Launcher,
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    metric: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    metric_id = parse_choice("metric", metric, METRICS)
    x, y, x_lengths, y_lengths, saved_indices = prepare_search(x, y, x_lengths, y_lengths, 2, 1)
    x_dist, y_dist = x.new_empty(*x.shape[:-1]), y.new_empty(*y.shape[:-1])
    x_index = torch.empty_like(x_dist, dtype=torch.int64)
    y_index = torch.empty_like(y_dist, dtype=torch.int64)
    outputs = x_dist, y_dist, x_index, y_index, saved_indices
    launcher.chamfer(x, y, x_lengths, y_lengths, *outputs, metric_id, settings.algorithm)
    return outputs


def _map_distances(
    x: Tensor, y: Tensor, x_lengths: Tensor | None, y_lengths: Tensor | None, metric: str
) -> tuple[Tensor, ...]:
    return unflatten_batches(_call_chamfer(*flatten_batches(x, y, x_lengths, y_lengths), metric), x)


_call_chamfer = register_operator(
    "chamfer(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, str metric) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _compute_distances,
    derivative=Derivative(2, backpropagate_search, compute_distance_surrogates),
    vmap=_map_distances,
)


def chamfer_distance(
    x: Tensor,
    y: Tensor,
    *,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
    metric: Metric = "squared",
    point_reduction: PointReduction = "mean",
    batch_reduction: BatchReduction = "mean",
    single_directional: bool = False,
    max_distance: float | None = None,
) -> Tensor:
    """Computes the Chamfer loss: the reduced distances from `x` to `y` plus those back, not halved.

    An empty cloud against a non-empty one has a loss of +inf.

    Args:
        x: `(B, N, D)` or `(N, D)`.
        y: `(B, M, D)` or `(M, D)`.
        x_lengths: `(B,)`, the number of rows in use in each cloud of `x`. By default, all.
        y_lengths: `(B,)`, the same for `y`.
        metric: `"squared"`, `"euclidean"` or `"manhattan"`.
        point_reduction: `"mean"`, `"sum"`, or `"max"` for the largest distance in either direction.
        batch_reduction: `"mean"`, `"sum"` or `"none"`.
        single_directional: Whether to use only the distances from `x` to `y`.
        max_distance: Clamps each term, which then has no gradient. It is a length in every metric,
            never a squared one.

    Returns:
        A scalar, or `(B,)` with `batch_reduction="none"`. Differentiable.

    Example:
        >>> x, y = torch.tensor([[0.0, 0.0]]), torch.tensor([[3.0, 4.0], [0.0, 2.0]])
        >>> ops.chamfer_distance(x, y)  # 4 + (25 + 4) / 2
        tensor(18.5000)
    """
    loss, _ = _call_chamfer_distance(
        x,
        y,
        to_lengths_tensor(x_lengths, x),
        to_lengths_tensor(y_lengths, y),
        metric,
        point_reduction,
        batch_reduction,
        bool(single_directional),
        math.inf if max_distance is None else float(max_distance),
    )
    return loss


def compute_loss(
    launcher: _C.Launcher,
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    metric: str,
    point_reduction: str,
    batch_reduction: str,
    single_directional: bool,
    max_distance: float,
) -> tuple[Tensor, Tensor]:
    check_max_distance(max_distance)
    sides = 1 if single_directional else 2
    x, y, x_lengths, y_lengths, saved_indices = prepare_search(x, y, x_lengths, y_lengths, sides, 1)
    loss = x.new_empty(size=x.shape[:-2] if batch_reduction == "none" else ())
    launcher.chamfer_distance(
        x,
        y,
        x_lengths,
        y_lengths,
        loss,
        saved_indices,
        parse_choice("metric", metric, METRICS),
        sides,
        parse_choice("point_reduction", point_reduction, _POINT_REDUCTIONS),
        parse_choice("batch_reduction", batch_reduction, REDUCTIONS),
        max_distance,
        settings.algorithm,
    )
    return loss, saved_indices


def _map_loss(
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    metric: str,
    point_reduction: str,
    batch_reduction: str,
    single_directional: bool,
    max_distance: float,
) -> tuple[Tensor, Tensor]:
    parse_choice("batch_reduction", batch_reduction, REDUCTIONS)
    clouds = flatten_batches(x, y, x_lengths, y_lengths)
    outputs = _call_chamfer_distance(
        *clouds, metric, point_reduction, "none", single_directional, max_distance
    )
    losses, saved_indices = unflatten_batches(outputs, x)
    if batch_reduction != "none" and losses.dim() == 2:
        losses = losses.mean(1) if batch_reduction == "mean" else losses.sum(1)
    return losses, saved_indices


def _backward_loss(
    grad_outputs: Gradients,
    needs_input_grad: Sequence[bool],
    x: Tensor,
    y: Tensor,
    saved_indices: Tensor,
    metric: str,
    point_reduction: str,
    batch_reduction: str,
    single_directional: bool,
    max_distance: float,
) -> Gradients:
    return backpropagate_search(
        (grad_outputs[0], grad_outputs[0]),
        needs_input_grad,
        x,
        y,
        saved_indices,
        metric,
        sides=1 if single_directional else 2,
        point_reduction=point_reduction,
        batch_reduction=batch_reduction,
    )


def _compute_loss_surrogate(
    x: Tensor,
    y: Tensor,
    saved_indices: Tensor,
    metric: str,
    point_reduction: str,
    batch_reduction: str,
    single_directional: bool,
    max_distance: float,
) -> list[Tensor]:
    sides = compute_distance_surrogates(x, y, saved_indices, metric, 1 if single_directional else 2)
    if point_reduction == "mean":
        lengths = saved_indices[..., _C.HEADER_LENGTHS : _C.HEADER_LENGTHS + 2].clamp(min=1)
        sides = [terms / lengths[..., side, None] for side, terms in enumerate(sides)]
    terms = torch.cat(sides, -1)
    if point_reduction == "max":
        positions = torch.arange(terms.shape[-1], device=x.device)
        terms = terms * (positions == saved_indices[..., _C.HEADER_MAX_POSITION, None])
    return [apply_reduction(terms.sum(-1), batch_reduction)]


_call_chamfer_distance = register_operator(
    "chamfer_distance(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, str metric, "
    "str point_reduction, str batch_reduction, bool single_directional, float max_distance) "
    "-> (Tensor, Tensor)",
    compute_loss,
    derivative=Derivative(2, _backward_loss, _compute_loss_surrogate),
    vmap=_map_loss,
)
