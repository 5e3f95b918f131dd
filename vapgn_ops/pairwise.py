"""The Chamfer distance between every cloud of one set and every cloud of another."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from vapgn_ops import _C
from vapgn_ops._core.autograd import Derivative, Gradients, to_surrogate
from vapgn_ops._core.bvh import build_bvh, supports_bvh
from vapgn_ops._core.checks import check_grad_output, get_compute_dtype, parse_choice, to_contiguous
from vapgn_ops._core.clouds import METRICS, Metric, check_clouds
from vapgn_ops._core.launch import NULL_LAUNCHER
from vapgn_ops._core.operators import register_operator
from vapgn_ops.chamfer import chamfer_distance, compute_loss
from vapgn_ops.knn import backpropagate_search

_POINTS_PER_TASK = 4096


def pairwise_chamfer(xs: Tensor, ys: Tensor, *, metric: Metric = "squared") -> Tensor:
    """Computes the Chamfer loss between every cloud of `xs` and every cloud of `ys`.

    In up to three dimensions each cloud's BVH is built once. Backward repeats the search one row
    of the result at a time, so memory does not grow with the number of pairs times the points.

    Args:
        xs: `(A, N, D)`.
        ys: `(B, M, D)`.
        metric: `"squared"`, `"euclidean"` or `"manhattan"`.

    Returns:
        `(A, B)`, where entry `[a, b]` is `chamfer_distance(xs[a], ys[b], metric=metric)`.
        Differentiable.

    Example:
        >>> ops.pairwise_chamfer(torch.rand(4, 100, 3), torch.rand(5, 200, 3)).shape
        torch.Size([4, 5])
    """
    return _call_pairwise_chamfer(xs, ys, metric)


def _compute_losses(launcher: _C.Launcher, xs: Tensor, ys: Tensor, metric: str) -> Tensor:
    for name, clouds in ("xs", xs), ("ys", ys):
        if clouds.dim() != 3:
            raise ValueError(f"{name} has shape {tuple(clouds.shape)} but must be (clouds, N, D)")
    check_clouds("xs", xs, "ys", ys, is_paired=False)
    metric_id, dtype = parse_choice("metric", metric, METRICS), get_compute_dtype(xs, ys)
    (x_count, x_size, _), (y_count, y_size, _) = xs.shape, ys.shape
    if launcher is NULL_LAUNCHER:
        return xs.new_empty(x_count, y_count, dtype=dtype)
    if not supports_bvh(xs):
        losses = xs.new_empty(x_count, y_count, dtype=dtype)
        for row in range(x_count):
            losses[row], _ = _search_row(launcher, xs[row].expand(y_count, -1, -1), ys, metric)
        return losses
    point_sets = [to_contiguous(clouds, dtype) for clouds in ((xs,) if ys is xs else (xs, ys))]
    scale = _compute_scale(point_sets) if metric == "euclidean" else None
    bvhs = [build_bvh(launcher, p if scale is None else p * scale, None) for p in point_sets]
    task_count = 1 + max(x_size, y_size) // _POINTS_PER_TASK
    partial_losses = xs.new_empty(x_count, y_count, task_count, dtype=torch.float64)
    is_float64 = dtype is torch.float64
    launcher.pairwise_chamfer(
        bvhs[0], bvhs[-1], partial_losses, x_size, y_size, is_float64, metric_id
    )
    losses = partial_losses.sum(2)
    return (losses if scale is None else losses / scale).to(dtype)


def _compute_scale(point_sets: list[Tensor]) -> Tensor:
    """Returns a power of two that brings the largest squared distance close to overflow.

    The kernel keeps no indices, so it cannot search again where a square overflows or underflows.
    Scaling prevents both, and changes no bit of any other result.
    """
    magnitudes = [p.abs().nan_to_num(0, 0).amax() if p.numel() else p.sum() for p in point_sets]
    max_power = 2.0 ** (math.frexp(torch.finfo(point_sets[0].dtype).max)[1] - 2)
    target = math.sqrt(max_power) / 8
    magnitude = torch.stack(magnitudes).amax().clamp(target / max_power, max_power)
    return target / (magnitude / magnitude.frexp().mantissa)


def _search_row(
    launcher: _C.Launcher, repeated_x: Tensor, ys: Tensor, metric: str
) -> tuple[Tensor, Tensor]:
    """Returns the losses of one cloud against each of `ys`, and their `saved_indices`."""
    return compute_loss(
        launcher, repeated_x, ys, None, None, metric, "mean", "none", False, math.inf
    )


def _backward(
    grad_outputs: Gradients, needs_input_grad: Sequence[bool], xs: Tensor, ys: Tensor, metric: str
) -> Gradients:
    [grad_output], (xs_needs_grad, ys_needs_grad) = grad_outputs, needs_input_grad
    if grad_output is None:
        return None, None
    return _call_pairwise_backward(grad_output, xs, ys, metric, xs_needs_grad, ys_needs_grad)


def _compute_gradients(
    launcher: _C.Launcher,
    grad_output: Tensor,
    xs: Tensor,
    ys: Tensor,
    metric: str,
    xs_needs_grad: bool = True,
    ys_needs_grad: bool = True,
) -> tuple[Tensor | None, Tensor | None]:
    dtype = get_compute_dtype(xs, ys)
    x_points, y_points = to_contiguous(xs, dtype), to_contiguous(ys, dtype)
    xs_grad = torch.empty_like(x_points) if xs_needs_grad else None
    ys_grad = torch.zeros_like(y_points) if ys_needs_grad else None
    for row in range(0 if launcher is NULL_LAUNCHER else xs.shape[0]):
        repeated_x = x_points[row].expand(ys.shape[0], -1, -1).contiguous()
        _, saved_indices = _search_row(launcher, repeated_x, y_points, metric)
        x_grad, y_grad = backpropagate_search(
            (grad_output[row],) * 2,
            (xs_needs_grad, ys_needs_grad),
            repeated_x,
            y_points,
            saved_indices,
            metric,
            point_reduction="mean",
        )
        if xs_grad is not None and x_grad is not None:
            torch.sum(x_grad, 0, out=xs_grad[row])
        if ys_grad is not None and y_grad is not None:
            ys_grad += y_grad
    return (
        None if xs_grad is None else to_contiguous(xs_grad, xs.dtype),
        None if ys_grad is None else to_contiguous(ys_grad, ys.dtype),
    )


def _check_backward_inputs(
    grad_output: Tensor,
    xs: Tensor,
    ys: Tensor,
    metric: str,
    xs_needs_grad: bool = True,
    ys_needs_grad: bool = True,
) -> None:
    check_grad_output("upstream", grad_output, _compute_losses(NULL_LAUNCHER, xs, ys, metric))


def _compute_surrogate(xs: Tensor, ys: Tensor, metric: Metric) -> list[Tensor]:
    shape = xs.shape[0], ys.shape[0], -1, -1
    x, y = xs[:, None].expand(shape).flatten(0, 1), ys[None].expand(shape).flatten(0, 1)
    losses = chamfer_distance(x, y, metric=metric, batch_reduction="none")
    return [to_surrogate(losses).view(shape[:2])]


_call_pairwise_chamfer = register_operator(
    "pairwise_chamfer(Tensor xs, Tensor ys, str metric) -> Tensor",
    _compute_losses,
    derivative=Derivative(2, _backward, _compute_surrogate),
)
_call_pairwise_backward = register_operator(
    "pairwise_chamfer_backward(Tensor upstream, Tensor xs, Tensor ys, str metric, "
    "bool xs_needs_grad=True, bool ys_needs_grad=True) -> (Tensor, Tensor)",
    _compute_gradients,
    check=_check_backward_inputs,
)
