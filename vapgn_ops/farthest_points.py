"""Exact farthest point sampling."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vapgn_ops import _C
from vapgn_ops._core.checks import get_compute_dtype, to_contiguous
from vapgn_ops._core.clouds import (
    MAX_POINTS,
    Lengths,
    check_cloud,
    prepare_lengths,
    to_lengths_tensor,
)
from vapgn_ops._core.launch import settings
from vapgn_ops._core.operators import register_operator
from vapgn_ops.knn import to_integer


def sample_farthest_points(
    x: Tensor,
    k: int,
    *,
    lengths: Lengths = None,
    start: Tensor | np.ndarray | Sequence[int] | int = 0,
) -> Tensor:
    """Selects `k` rows of each cloud, each the farthest from those selected before it.

    It is exact, ties go to the lowest row, and no row is selected twice. Slots past a cloud's
    length are -1. A cloud with a NaN or inf in a used row gets rows 0, 1, 2 and so on.

    Args:
        x: The points, `(B, N, D)` or `(N, D)`.
        k: The number of samples, at least 0.
        lengths: `(B,)`, the number of rows in use in each cloud. By default, all.
        start: The first sample: one row for every cloud, or `(B,)`. It must be within the length
            of each cloud that is not empty.

    Returns:
        The rows in the order of their selection, as int64 `(B, k)` or `(k,)`.

    Example:
        >>> x = torch.tensor([[0.0, 0.0], [1.0, 0.0], [4.0, 0.0], [9.0, 0.0]])
        >>> ops.sample_farthest_points(x, 3)
        tensor([0, 3, 2])
    """
    lengths, k = to_lengths_tensor(lengths, x), to_integer(k)
    if isinstance(start, (Tensor, np.ndarray, Sequence)):
        return _call_sample(x, lengths, to_lengths_tensor(start, x), k, 0)
    return _call_sample(x, lengths, None, k, to_integer(start))


def _compute_samples(
    launcher: _C.Launcher,
    x: Tensor,
    lengths: Tensor | None,
    start: Tensor | None,
    k: int,
    default_start: int,
) -> Tensor:
    """Every cloud starts at `default_start` if `start` is None."""
    shape = check_cloud("x", x)
    # A symbolic k is compared with the limit when the kernel runs, so that it adds no guard.
    if k < 0 or (type(k) is int and k > MAX_POINTS):
        raise ValueError(f"k is {k} but must be from 0 to {MAX_POINTS}")
    if default_start < 0 or (default_start > 0 and default_start >= shape[-2]):
        raise ValueError(f"start is {default_start} but must be from 0 to {shape[-2] - 1}")
    if start is not None and start.dim() == 0:
        start = start.expand(shape[:-2])
    samples = x.new_empty(*shape[:-2], k, dtype=torch.int64)
    launcher.sample_farthest_points(
        to_contiguous(x, get_compute_dtype(x, x)),
        None if lengths is None else prepare_lengths("lengths", lengths, "x", x),
        None if start is None else prepare_lengths("start", start, "x", x),
        samples,
        default_start,
        settings.algorithm,
    )
    return samples


def _map_samples(
    x: Tensor, lengths: Tensor | None, start: Tensor | None, k: int, default_start: int
) -> Tensor:
    if x.dim() not in (3, 4):
        check_cloud("x", x[0])  # raises, with the shape that the caller sees
    if start is not None and start.dim() == 1 and x.dim() == 4:
        start = start[:, None].expand(x.shape[:2])
    lengths, start = (None if values is None else values.flatten() for values in (lengths, start))
    return _call_sample(x.flatten(0, -3), lengths, start, k, default_start).unflatten(
        0, x.shape[:-2]
    )


_call_sample = register_operator(
    "sample_farthest_points(Tensor x, Tensor? lengths, Tensor? start, SymInt k, "
    "SymInt default_start) -> Tensor",
    _compute_samples,
    vmap=_map_samples,
)
