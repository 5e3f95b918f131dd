"""The k nearest neighbours, and their gradient. The Chamfer ops reduce the same search.

A search has one side, from x to y, or two. Its last output, `saved_indices`, holds all that
backward needs, so the caller may edit the other outputs in place. For each pair of clouds it has
a header, then the neighbour index of each result of each side, or -1 where there is no gradient.
"""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vapgn_ops import _C
from vapgn_ops._core.autograd import Derivative, Gradients, to_surrogate
from vapgn_ops._core.bvh import get_bvh_shape, supports_bvh
from vapgn_ops._core.checks import (
    FLOATING_DTYPES,
    REDUCTIONS,
    check_dtype,
    check_same_device,
    get_compute_dtype,
    parse_choice,
    to_contiguous,
)
from vapgn_ops._core.clouds import (
    METRICS,
    Lengths,
    Metric,
    check_clouds,
    flatten_batches,
    prepare_lengths,
    to_lengths_tensor,
    unflatten_batches,
)
from vapgn_ops._core.gather import create_length_mask, gather_rows
from vapgn_ops._core.launch import get_launcher, settings
from vapgn_ops._core.operators import register_operator

_ALL_REDUCTIONS = dict(_C.Reduction.__members__)


class Neighbors(NamedTuple):
    """The result of `knn` and `PointIndex.query`.

    Attributes:
        dist: The distance to each neighbour. Differentiable.
        index: Each neighbour's row in `y`, as int64, or -1 where there is none.
    """

    dist: Tensor
    index: Tensor  # type: ignore[assignment]


def knn(
    x: Tensor,
    y: Tensor,
    k: int = 1,
    *,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
    metric: Metric = "squared",
    max_distance: float | None = None,
) -> Neighbors:
    """Finds the exact `k` nearest points of `y` to each point of `x`, nearest first.

    Ties go to the lowest index. Where `y` has fewer than `k` points within `max_distance`, the
    remaining slots have distance +inf, index -1 and no gradient. Rows past the length of `x` have
    distance 0 and index -1.

    Args:
        x: The queries, `(B, N, D)` or `(N, D)`.
        y: The targets, `(B, M, D)` or `(M, D)`.
        k: The number of neighbours, at least 1.
        x_lengths: `(B,)`, the number of rows in use in each cloud of `x`. By default, all.
        y_lengths: `(B,)`, the same for `y`.
        metric: `"squared"`, `"euclidean"` or `"manhattan"`.
        max_distance: Excludes points farther than this, which also shortens the search. It is a
            length in every metric, never a squared one.

    Returns:
        `Neighbors`, whose fields are `(B, N, k)` or `(N, k)`.

    Example:
        >>> x, y = torch.tensor([[0.0, 0.0]]), torch.tensor([[3.0, 4.0], [0.0, 1.0], [9.0, 9.0]])
        >>> ops.knn(x, y, 2, metric="euclidean")
        Neighbors(dist=tensor([[1., 5.]]), index=tensor([[1, 0]]))
        >>> ops.knn(x, y, 2, max_distance=2.0)
        Neighbors(dist=tensor([[1., inf]]), index=tensor([[ 1, -1]]))
    """
    x_lengths, y_lengths = to_lengths_tensor(x_lengths, x), to_lengths_tensor(y_lengths, y)
    max_distance = None if max_distance is None else float(max_distance)
    dist, index, _ = call_knn(
        x, y, x_lengths, y_lengths, None, metric, to_integer(k), True, max_distance
    )
    return Neighbors(dist, index)


def to_integer(k: int) -> int:
    """Converts a NumPy or tensor scalar, and keeps a symbolic integer symbolic."""
    return k if isinstance(k, (int, torch.SymInt)) else operator.index(k)


# Forward


def prepare_search(
    x: Tensor, y: Tensor, x_lengths: Tensor | None, y_lengths: Tensor | None, sides: int, k: int
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor]:
    """Checks the tensors, and returns them as a kernel reads them, with a new `saved_indices`."""
    x_shape, y_shape = check_clouds("x", x, "y", y, k)
    dtype = get_compute_dtype(x, y)
    return (
        to_contiguous(x, dtype),
        to_contiguous(y, dtype),
        None if x_lengths is None else prepare_lengths("x_lengths", x_lengths, "x", x),
        None if y_lengths is None else prepare_lengths("y_lengths", y_lengths, "y", y),
        x.new_empty(*_get_saved_shape(x_shape, y_shape, sides, k), dtype=torch.int32),
    )


def check_max_distance(max_distance: float) -> None:
    if not max_distance >= 0:
        raise ValueError(f"max_distance is {max_distance} but must be at least 0")


def _get_saved_shape(
    x_shape: torch.Size, y_shape: torch.Size, sides: int, k: int
) -> tuple[int, ...]:
    size = _C.HEADER_WORDS + x_shape[-2] * k + (y_shape[-2] if sides == 2 else 0)
    return (x_shape[0], size) if len(x_shape) == 3 else (size,)


def _compute_neighbors(
    launcher: _C.Launcher,
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    y_bvh: Tensor | None,
    metric: str,
    k: int,
    keepdim: bool = True,
    max_distance: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Without `keepdim`, the results for k = 1 have no axis for k."""
    if k < 1:
        raise ValueError(f"k is {k} but must be at least 1")
    if max_distance is not None:
        check_max_distance(max_distance)
    metric_id = parse_choice("metric", metric, METRICS)
    x, y, x_lengths, y_lengths, saved_indices = prepare_search(x, y, x_lengths, y_lengths, 1, k)
    dist = x.new_empty(*x.shape[:-1], k) if keepdim or k > 1 else x.new_empty(*x.shape[:-1])
    index = torch.empty_like(dist, dtype=torch.int64)
    launcher.knn(
        x,
        y,
        x_lengths,
        y_lengths,
        y_bvh,
        dist,
        index,
        saved_indices,
        metric_id,
        k,
        math.inf if max_distance is None else max_distance,
        settings.algorithm,
    )
    return dist, index, saved_indices


def _check_bvh(
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    y_bvh: Tensor | None,
    metric: str,
    k: int,
    keepdim: bool = True,
    max_distance: float | None = None,
) -> None:
    if y_bvh is None:
        return
    check_clouds("x", x, "y", y)
    check_same_device("y_trees", y_bvh, "y", y)
    is_buffer = y_bvh.dtype is torch.uint8 and y_bvh.is_contiguous() and y_bvh.data_ptr() % 64 == 0
    expected_shape = get_bvh_shape(get_launcher(y), y, get_compute_dtype(x, y))
    if not (is_buffer and supports_bvh(y) and y_bvh.shape == expected_shape):
        raise ValueError("y_trees was not built from y by this build, on this device")


def _map_neighbors(
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    y_bvh: Tensor | None,
    metric: str,
    k: int,
    keepdim: bool = True,
    max_distance: float | None = None,
) -> tuple[Tensor, ...]:
    outputs = call_knn(
        *flatten_batches(x, y, x_lengths, y_lengths), None, metric, k, keepdim, max_distance
    )
    return unflatten_batches(outputs, x)


# Backward


def _backward(
    grad_outputs: Gradients,
    needs_input_grad: Sequence[bool],
    x: Tensor,
    y: Tensor,
    saved_indices: Tensor,
    metric: str,
    k: int,
    keepdim: bool = True,
    max_distance: float | None = None,
) -> Gradients:
    return backpropagate_search(
        (grad_outputs[0], None), needs_input_grad, x, y, saved_indices, metric, sides=1, k=k
    )


def backpropagate_search(
    grad_outputs: Gradients,
    needs_input_grad: Sequence[bool],
    x: Tensor,
    y: Tensor,
    saved_indices: Tensor,
    metric: str,
    *,
    sides: int = 2,
    k: int = 1,
    point_reduction: str = "none",
    batch_reduction: str = "none",
) -> Gradients:
    """Returns the gradients of x and y, given those of each side's distances or reduced loss."""
    x_needs_grad, y_needs_grad = needs_input_grad
    x_grad, y_grad = _call_search_backward(
        grad_outputs[0],
        grad_outputs[1],
        x_needs_grad,
        y_needs_grad,
        x,
        y,
        saved_indices,
        metric,
        sides,
        k,
        point_reduction,
        batch_reduction,
    )
    return x_grad if x_needs_grad else None, y_grad if y_needs_grad else None


def _compute_gradients(
    launcher: _C.Launcher,
    x_grad_output: Tensor | None,
    y_grad_output: Tensor | None,
    x_needs_grad: bool,
    y_needs_grad: bool,
    x: Tensor,
    y: Tensor,
    saved_indices: Tensor,
    metric: str,
    sides: int,
    k: int,
    point_reduction: str,
    batch_reduction: str,
) -> tuple[Tensor | None, Tensor | None]:
    dtype = get_compute_dtype(x, y)
    x_points, y_points = to_contiguous(x, dtype), to_contiguous(y, dtype)
    x_grad = torch.empty_like(x_points) if x_needs_grad else None
    y_grad = torch.empty_like(y_points) if y_needs_grad else None
    launcher.knn_backward(
        x_points,
        y_points,
        saved_indices.contiguous(),
        None if x_grad_output is None else to_contiguous(x_grad_output, dtype),
        None if y_grad_output is None else to_contiguous(y_grad_output, dtype),
        x_grad,
        y_grad,
        parse_choice("metric", metric, METRICS),
        sides,
        k,
        parse_choice("point_reduction", point_reduction, _ALL_REDUCTIONS),
        parse_choice("batch_reduction", batch_reduction, REDUCTIONS),
    )
    return (
        None if x_grad is None else to_contiguous(x_grad, x.dtype),
        None if y_grad is None else to_contiguous(y_grad, y.dtype),
    )


def _check_backward_inputs(
    x_grad_output: Tensor | None,
    y_grad_output: Tensor | None,
    x_needs_grad: bool,
    y_needs_grad: bool,
    x: Tensor,
    y: Tensor,
    saved_indices: Tensor,
    metric: str,
    sides: int,
    k: int,
    point_reduction: str,
    batch_reduction: str,
) -> None:
    if not (sides == 1 and k >= 1) and (sides, k) != (2, 1):
        raise ValueError(f"sides is {sides} and k is {k}, but must be 1 and k >= 1, or 2 and 1")
    check_clouds("x", x, "y", y, k)
    axis_end = -1 if point_reduction == "none" else -2 if batch_reduction == "none" else 0
    for name, tensor, dtypes, shape in [
        ("trace", saved_indices, (torch.int32,), _get_saved_shape(x.shape, y.shape, sides, k)),
        ("x_upstream", x_grad_output, FLOATING_DTYPES, (*x.shape[:axis_end], k)),
        ("y_upstream", y_grad_output, FLOATING_DTYPES, y.shape[:axis_end]),
    ]:
        if tensor is not None:
            check_dtype(name, tensor, dtypes)
            check_same_device(name, tensor, "x", x)
            if tensor.numel() != math.prod(shape):
                raise ValueError(f"{name} has shape {tuple(tensor.shape)}, not {tuple(shape)}")


def _compute_surrogate(
    x: Tensor,
    y: Tensor,
    saved_indices: Tensor,
    metric: str,
    k: int,
    keepdim: bool = True,
    max_distance: float | None = None,
) -> list[Tensor]:
    [surrogate] = compute_distance_surrogates(x, y, saved_indices, metric, 1, k)
    return [surrogate.unflatten(-1, (x.shape[-2], k)) if keepdim or k > 1 else surrogate]


def compute_distance_surrogates(
    x: Tensor, y: Tensor, saved_indices: Tensor, metric: str, sides: int = 2, k: int = 1
) -> list[Tensor]:
    """The gradient surrogates of each side's distances: (..., N * k) and (..., M)."""
    dtype = get_compute_dtype(x, y)
    x, y = x.to(dtype), y.to(dtype)
    invalid_pair_term = _compute_invalid_pair_term(x, y, saved_indices)
    surrogates, start = [], _C.HEADER_WORDS
    for queries, targets in [(x, y), (y, x)][:sides]:
        end = start + queries.shape[-2] * k
        index, start = saved_indices[..., start:end].long(), end
        repeated = queries.unsqueeze(-2).expand(*queries.shape[:-1], k, -1).flatten(-3, -2)
        difference = torch.where(index[..., None] >= 0, repeated - gather_rows(targets, index), 0)
        distance = (difference.abs() if metric == "manhattan" else difference.square()).sum(-1)
        if metric == "euclidean":
            distance = torch.where(distance > 0, distance, 1).sqrt()
        surrogates.append(to_surrogate(distance) + invalid_pair_term[..., None])
    return surrogates


def _compute_invalid_pair_term(x: Tensor, y: Tensor, saved_indices: Tensor) -> Tensor:
    """0 for each pair, with a NaN gradient at the used rows of a pair that has a NaN or inf."""
    is_invalid = saved_indices[..., _C.HEADER_IS_INVALID]
    sums = []
    for side, cloud in enumerate([x, y]):
        is_used = create_length_mask(cloud, saved_indices[..., _C.HEADER_LENGTHS + side])
        factor = torch.where(is_used & (is_invalid[..., None] != 0), torch.nan, 0).to(cloud.dtype)
        sums.append((cloud * factor[..., None]).sum((-2, -1)))
    return torch.where(is_invalid < 0, sums[0] + sums[1], 0)  # the flag is never negative


call_knn = register_operator(
    "knn(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, Tensor? y_trees, str metric, "
    "SymInt k, bool keepdim=True, float? max_distance=None) -> (Tensor, Tensor, Tensor)",
    _compute_neighbors,
    derivative=Derivative(2, _backward, _compute_surrogate),
    vmap=_map_neighbors,
    check=_check_bvh,
)
_call_search_backward = register_operator(
    "chamfer_backward(Tensor? x_upstream, Tensor? y_upstream, bool x_wanted, bool y_wanted, "
    "Tensor x, Tensor y, Tensor trace, str metric, int sides, SymInt k, "
    "str point_reduction, str batch_reduction) -> (Tensor, Tensor)",
    _compute_gradients,
    check=_check_backward_inputs,
)
