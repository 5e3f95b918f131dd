"""One-to-one matching with a proven error, and the earth mover's distance that it gives.

Its `saved_indices` and its gradient are those of `knn`, with k = 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vapgn_ops import _C
from vapgn_ops._core.autograd import Derivative, Gradients, apply_reduction
from vapgn_ops._core.checks import REDUCTIONS, parse_choice, to_contiguous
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
from vapgn_ops._core.operators import register_operator
from vapgn_ops.chamfer import BatchReduction
from vapgn_ops.knn import backpropagate_search, compute_distance_surrogates, prepare_search

MIN_TOLERANCE = 1e-9
MAX_BIDS_PER_POINT = 8192  # surfaces need fewer than 100
MAX_ROUNDS = 1_000_000


class Matching(NamedTuple):
    """The result of `match_points`. Without a batch axis in the clouds, the fields have none.

    Attributes:
        dist: `(B, N)`, the distance from each point of `x` to its match. Differentiable.
        index: `(B, N)` int64, the row of `y` that each point of `x` is matched to.
    """

    dist: Tensor
    index: Tensor  # type: ignore[assignment]


def match_points(
    x: Tensor,
    y: Tensor,
    *,
    lengths: Lengths = None,
    metric: Metric = "euclidean",
    tolerance: float = 1e-3,
) -> Matching:
    """Matches the points of two clouds one to one, at a mean distance proven near the least.

    The mean of `dist` is at most `1 + tolerance` times the optimum, to within the dtype's rounding.
    The matching is the same in every run on one device. Rows past a length have distance 0 and
    index -1. A pair that has a NaN or inf, or whose bound cannot be proven within the limits on
    work and precision, has NaN distances and the indices 0, 1, 2 and so on.

    Args:
        x: `(B, N, D)` or `(N, D)`.
        y: The same shape as `x`.
        lengths: `(B,)`, the number of rows in use in both clouds of each pair. By default, all.
        metric: `"euclidean"`, `"squared"` or `"manhattan"`.
        tolerance: The largest relative error, from 1e-9 to 1.

    Returns:
        A `Matching`. Gradients reach both clouds, and hold the matching fixed.

    Example:
        >>> x, y = torch.tensor([[0.0], [3.0]]), torch.tensor([[5.0], [2.0]])
        >>> ops.match_points(x, y, metric="squared")
        Matching(dist=tensor([4., 4.]), index=tensor([1, 0]))
    """
    lengths = to_lengths_tensor(lengths, x)
    dist, index, _ = _call_match_points(x, y, lengths, metric, float(tolerance))
    return Matching(dist, index)


def compute_emd(
    x: Tensor,
    y: Tensor,
    *,
    lengths: Lengths = None,
    metric: Metric = "euclidean",
    tolerance: float = 1e-3,
    batch_reduction: BatchReduction = "mean",
) -> Tensor:
    """Computes the earth mover's distance: the mean distance of `match_points`.

    It is never below the true value, and at most `1 + tolerance` times it. Empty clouds give 0.

    Args:
        x: `(B, N, D)` or `(N, D)`.
        y: The same shape as `x`.
        lengths: `(B,)`, the number of rows in use in both clouds of each pair. By default, all.
        metric: `"euclidean"`, `"squared"` or `"manhattan"`.
        tolerance: The largest relative error, from 1e-9 to 1.
        batch_reduction: `"mean"`, `"sum"` or `"none"`.

    Returns:
        A scalar, or `(B,)` with `batch_reduction="none"`. Differentiable.

    Example:
        >>> x, y = torch.tensor([[0.0, 0.0], [3.0, 0.0]]), torch.tensor([[3.0, 4.0], [0.0, 2.0]])
        >>> ops.compute_emd(x, y)  # (2 + 4) / 2
        tensor(3.)
    """
    parse_choice("batch_reduction", batch_reduction, REDUCTIONS)
    dist, index = match_points(x, y, lengths=lengths, metric=metric, tolerance=tolerance)
    means = dist.sum(-1, dtype=torch.float64) / (index >= 0).sum(-1).clamp(min=1)
    return apply_reduction(means, batch_reduction).to(dist.dtype)


def check_equal_sizes(x_name: str, x: Tensor, y_name: str, y: Tensor) -> None:
    if x.shape[-2] != y.shape[-2]:
        raise ValueError(
            f"{x_name} has {x.shape[-2]} points in a cloud but {y_name} has {y.shape[-2]}; a "
            "one-to-one matching needs equal sizes, so subsample the larger"
        )


def _compute_matching(
    launcher: _C.Launcher,
    x: Tensor,
    y: Tensor,
    lengths: Tensor | None,
    metric: str,
    tolerance: float,
) -> tuple[Tensor, Tensor, Tensor]:
    if not MIN_TOLERANCE <= tolerance <= 1:
        raise ValueError(f"tolerance is {tolerance} but must be from {MIN_TOLERANCE} to 1")
    metric_id = parse_choice("metric", metric, METRICS)
    x, y, _, _, saved_indices = prepare_search(x, y, None, None, 1, 1)
    check_equal_sizes("x", x, "y", y)
    lengths = None if lengths is None else prepare_lengths("lengths", lengths, "x", x)
    dist = x.new_empty(*x.shape[:-1])
    outputs = dist, torch.empty_like(dist, dtype=torch.int64), saved_indices
    launcher.match_points(x, y, lengths, *outputs, metric_id, tolerance, MAX_BIDS_PER_POINT)
    return outputs


def _map_matching(
    x: Tensor, y: Tensor, lengths: Tensor | None, metric: str, tolerance: float
) -> tuple[Tensor, ...]:
    x_batch, y_batch, lengths, _ = flatten_batches(x, y, lengths, None)
    return unflatten_batches(_call_match_points(x_batch, y_batch, lengths, metric, tolerance), x)


def _backward(
    grad_outputs: Gradients,
    needs_input_grad: Sequence[bool],
    x: Tensor,
    y: Tensor,
    saved_indices: Tensor,
    metric: str,
    tolerance: float,
) -> Gradients:
    return backpropagate_search(
        (grad_outputs[0], None), needs_input_grad, x, y, saved_indices, metric, sides=1
    )


def _compute_surrogate(
    x: Tensor, y: Tensor, saved_indices: Tensor, metric: str, tolerance: float
) -> list[Tensor]:
    return compute_distance_surrogates(x, y, saved_indices, metric, sides=1)


_call_match_points = register_operator(
    "match_points(Tensor x, Tensor y, Tensor? lengths, str metric, float tolerance) "
    "-> (Tensor, Tensor, Tensor)",
    _compute_matching,
    derivative=Derivative(2, _backward, _compute_surrogate),
    vmap=_map_matching,
)


def _compute_auction_rounds(
    launcher: _C.Launcher, x: Tensor, y: Tensor, epsilon: float, round_count: int
) -> Tensor:
    """MSN's approximation, for `vapgn_ops.compat.emd`: a row of `y` for each row of `x`."""
    if not epsilon >= 0:
        raise ValueError(f"eps is {epsilon} but must be at least 0")
    if not 1 <= round_count <= MAX_ROUNDS:
        raise ValueError(f"iters is {round_count} but must be from 1 to {MAX_ROUNDS}")
    check_clouds("x", x, "y", y)
    check_equal_sizes("x", x, "y", y)
    index = x.new_empty(*x.shape[:-1], dtype=torch.int64)
    x, y = to_contiguous(x, torch.float32), to_contiguous(y, torch.float32)
    launcher.run_auction_rounds(x, y, index, epsilon, round_count)
    return index


run_auction_rounds = register_operator(
    "run_auction_rounds(Tensor x, Tensor y, float epsilon, int round_count) -> Tensor",
    _compute_auction_rounds,
)
