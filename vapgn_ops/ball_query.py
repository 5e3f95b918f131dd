"""The first neighbours within a radius. Its saved indices and its gradient are those of `knn`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vapgn_ops import _C
from vapgn_ops._core.autograd import Derivative, Gradients
from vapgn_ops._core.clouds import Lengths, flatten_batches, to_lengths_tensor, unflatten_batches
from vapgn_ops._core.launch import settings
from vapgn_ops._core.operators import register_operator
from vapgn_ops.knn import (
    Neighbors,
    backpropagate_search,
    compute_distance_surrogates,
    prepare_search,
    to_integer,
)


def query_ball(
    x: Tensor,
    y: Tensor,
    radius: float,
    k: int,
    *,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
) -> Neighbors:
    """Finds the first `k` rows of `y` that are strictly within `radius` of each point of `x`.

    They are in row order, as in PointNet++. For the nearest ones, use `knn`. Unused slots have
    distance +inf and index -1. Rows past the length of `x` have distance 0 and index -1.

    Args:
        x: The queries, `(B, N, D)` or `(N, D)`.
        y: The targets, `(B, M, D)` or `(M, D)`.
        radius: A Euclidean length, at least 0.
        k: The number of slots for each query, at least 1.
        x_lengths: `(B,)`, the number of rows in use in each cloud of `x`. By default, all.
        y_lengths: `(B,)`, the same for `y`.

    Returns:
        `Neighbors`, whose fields are `(B, N, k)` or `(N, k)`. The distances are squared.

    Example:
        >>> x, y = torch.tensor([[0.0, 0.0]]), torch.tensor([[0.0, 2.0], [3.0, 4.0], [1.0, 0.0]])
        >>> ops.query_ball(x, y, 5.0, 3)
        Neighbors(dist=tensor([[4., 1., inf]]), index=tensor([[ 0,  2, -1]]))
    """
    x_lengths, y_lengths = to_lengths_tensor(x_lengths, x), to_lengths_tensor(y_lengths, y)
    dist, index, _ = _call_query_ball(x, y, x_lengths, y_lengths, float(radius), to_integer(k))
    return Neighbors(dist, index)


def _compute_neighbors(
    launcher: _C.Launcher,
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    radius: float,
    k: int,
) -> tuple[Tensor, Tensor, Tensor]:
    if not radius >= 0:
        raise ValueError(f"radius is {radius} but must be at least 0")
    if k < 1:
        raise ValueError(f"k is {k} but must be at least 1")
    x, y, x_lengths, y_lengths, saved_indices = prepare_search(x, y, x_lengths, y_lengths, 1, k)
    dist = x.new_empty(*x.shape[:-1], k)
    index = torch.empty_like(dist, dtype=torch.int64)
    launcher.query_ball(
        x, y, x_lengths, y_lengths, dist, index, saved_indices, radius, k, settings.algorithm
    )
    return dist, index, saved_indices


def _map_neighbors(
    x: Tensor, y: Tensor, x_lengths: Tensor | None, y_lengths: Tensor | None, radius: float, k: int
) -> tuple[Tensor, ...]:
    outputs = _call_query_ball(*flatten_batches(x, y, x_lengths, y_lengths), radius, k)
    return unflatten_batches(outputs, x)


def _backward(
    grad_outputs: Gradients,
    needs_input_grad: Sequence[bool],
    x: Tensor,
    y: Tensor,
    saved_indices: Tensor,
    radius: float,
    k: int,
) -> Gradients:
    return backpropagate_search(
        (grad_outputs[0], None), needs_input_grad, x, y, saved_indices, "squared", sides=1, k=k
    )


def _compute_surrogate(
    x: Tensor, y: Tensor, saved_indices: Tensor, radius: float, k: int
) -> list[Tensor]:
    [surrogate] = compute_distance_surrogates(x, y, saved_indices, "squared", 1, k)
    return [surrogate.unflatten(-1, (x.shape[-2], k))]


_call_query_ball = register_operator(
    "query_ball(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, float radius, SymInt k) "
    "-> (Tensor, Tensor, Tensor)",
    _compute_neighbors,
    derivative=Derivative(2, _backward, _compute_surrogate),
    vmap=_map_neighbors,
)
