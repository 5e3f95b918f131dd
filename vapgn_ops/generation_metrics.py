"""The scores of a set of generated clouds against a set of references, as PointFlow defines them.

All three depend only on each cloud's nearest other cloud. So an earth mover's distance is computed
only where a cheap lower bound leaves it a chance of being the nearest.
"""

import math
import sys
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vapgn_ops._core.arrays import TensorOrArray, convert_array, find_device
from vapgn_ops._core.checks import check_tensor, get_compute_dtype, parse_choice
from vapgn_ops._core.clouds import check_clouds
from vapgn_ops.emd import check_equal_sizes, compute_emd
from vapgn_ops.pairwise import pairwise_chamfer

_PROGRESS_INTERVAL_SECONDS = 10.0
_ROWS_PER_BLOCK = 32  # of a distance matrix
_BOUND_MARGIN = 1e-4  # relative; above the rounding of a bound and of a distance
_CUDA_POINTS_PER_BATCH = 1 << 20
_CPU_PAIRS_PER_THREAD = 16


class GenerationMetrics(NamedTuple):
    """The result of `compute_generation_metrics`. Each field is a scalar.

    Attributes:
        mmd: The mean over the references of the distance to the nearest sample. Lower is better.
        coverage: The fraction of the references that are some sample's nearest. Higher is better.
        one_nna: The fraction of all clouds whose nearest other cloud is in their own set. For sets
            of equal size, 0.5 is best.
    """

    mmd: Tensor
    coverage: Tensor
    one_nna: Tensor


def compute_generation_metrics(
    samples: TensorOrArray,
    references: TensorOrArray,
    *,
    distance: Literal["chamfer", "emd"] = "chamfer",
) -> GenerationMetrics:
    """Computes minimum matching distance, coverage and 1-nearest-neighbour accuracy.

    Ties go to a reference before a sample, and then to the lowest index. A NaN or inf in any cloud
    makes all three NaN. This function synchronizes with the device and has no gradient. On a long
    run it prints its progress to standard error every 10 seconds.

    Args:
        samples: `(S, N, D)`, the generated clouds.
        references: `(R, M, D)`. The earth mover's distance needs M equal to N.
        distance: `"chamfer"` for `chamfer_distance` or `"emd"` for `compute_emd`, each with its
            default options.

    Returns:
        `GenerationMetrics`.

    Example:
        >>> samples, references = torch.tensor([[[0.0]], [[1.0]]]), torch.tensor([[[3.0]], [[7.0]]])
        >>> ops.compute_generation_metrics(samples, references, distance="emd")
        GenerationMetrics(mmd=tensor(4.), coverage=tensor(0.5000), one_nna=tensor(0.7500))
    """
    compute_distances = parse_choice(
        "distance", distance, {"chamfer": _compute_chamfer_matrix, "emd": _compute_emd_matrix}
    )
    device = find_device(samples, references)
    samples = _prepare_set("samples", samples, device)
    references = _prepare_set("references", references, device)
    check_clouds("samples", samples, "references", references, is_paired=False)
    if distance == "emd":
        check_equal_sizes("samples", samples, "references", references)
    dtype = get_compute_dtype(samples, references)
    scores = torch.full((3,), math.nan, dtype=dtype, device=device)
    if samples.isfinite().all() and references.isfinite().all():
        distances = compute_distances(references.to(dtype), samples.to(dtype), _Progress())
        if not distances.isnan().any():
            scores = _compute_scores(distances, len(references)).to(dtype)
    return GenerationMetrics(*scores)


def _prepare_set(name: str, clouds: TensorOrArray, device: torch.device) -> Tensor:
    clouds = convert_array(name, clouds, device) if isinstance(clouds, np.ndarray) else clouds
    check_tensor(name, clouds)
    if clouds.dim() != 3 or clouds.numel() == 0:
        raise ValueError(
            f"{name} has shape {tuple(clouds.shape)} but must be (clouds, N, D), and not empty"
        )
    return clouds.detach()


def _compute_scores(distances: Tensor, reference_count: int) -> Tensor:
    """`distances` is between all clouds, the references first, with +inf on its diagonal."""
    between_sets = distances[:reference_count, reference_count:]
    is_reference = torch.arange(len(distances), device=distances.device) < reference_count
    is_covered = torch.bincount(between_sets.argmin(0), minlength=reference_count) > 0
    is_classified = is_reference[distances.argmin(1)] == is_reference
    return torch.stack(
        [v.double().mean() for v in (between_sets.amin(1), is_covered, is_classified)]
    )


class _Progress:
    def __init__(self) -> None:
        self.last_time = time.monotonic()

    def report(self, message: str) -> None:
        if time.monotonic() - self.last_time >= _PROGRESS_INTERVAL_SECONDS:
            print(f"compute_generation_metrics: {message}", file=sys.stderr, flush=True)
            self.last_time = time.monotonic()


def _compute_matrix(
    compute_block: Callable[[Tensor, Tensor], Tensor],
    references: Tensor,
    samples: Tensor,
    progress: _Progress,
) -> Tensor:
    """Evaluates a symmetric function of two clouds above the diagonal, and mirrors it."""
    reference_count, count = len(references), len(references) + len(samples)
    matrix = references.new_full((count, count), math.inf)
    for row_offset, rows, column_offset, columns in [
        (0, references, 0, references),
        (0, references, reference_count, samples),
        (reference_count, samples, reference_count, samples),
    ]:
        for start in range(0, len(rows), _ROWS_PER_BLOCK):
            first = start if row_offset == column_offset else 0
            block = compute_block(rows[start : start + _ROWS_PER_BLOCK], columns[first:])
            view = matrix[row_offset + start :, column_offset + first :]
            view[: block.shape[0], : block.shape[1]] = block
            pair_count = int(matrix.isfinite().triu(1).sum())
            progress.report(f"{pair_count:,} of {math.comb(count, 2):,} Chamfer distances")
    return (matrix.triu(1) + matrix.triu(1).T).fill_diagonal_(math.inf)


def _compute_chamfer_matrix(references: Tensor, samples: Tensor, progress: _Progress) -> Tensor:
    return _compute_matrix(pairwise_chamfer, references, samples, progress)


def _compute_emd_bounds(xs: Tensor, ys: Tensor) -> Tensor:
    """Returns (A, B) lower bounds on the earth mover's distances, the larger of two.

    A point's match is no nearer than its nearest neighbour. And on each axis, no matching moves the
    points less than that of the sorted coordinates.
    """
    x_axes, y_axes = (clouds.permute(2, 0, 1).sort().values.double() for clouds in (xs, ys))
    axis_distances = torch.cdist(x_axes, y_axes, p=1) / xs.shape[1]
    projection_bounds = torch.linalg.vector_norm(axis_distances, dim=0).nan_to_num(posinf=0)
    chamfer_bounds = pairwise_chamfer(xs, ys, metric="euclidean") / 2
    return (1 - _BOUND_MARGIN) * torch.maximum(chamfer_bounds, projection_bounds)


def _compute_emd_matrix(references: Tensor, samples: Tensor, progress: _Progress) -> Tensor:
    """The distances that can change a score, and +inf for the others."""
    bounds = _compute_matrix(_compute_emd_bounds, references, samples, progress)
    distances = torch.full_like(bounds, math.inf)
    clouds = torch.cat([references, samples])
    is_reference = torch.arange(len(clouds), device=clouds.device) < len(references)
    is_same_set = is_reference[:, None] == is_reference
    batch_size = _choose_batch_size(clouds)
    pair_count = 0
    while True:
        # A cloud first needs its nearest in the other set, then any nearer one in its own.
        other_nearest = distances.masked_fill(is_same_set, math.inf).amin(1, keepdim=True)
        is_needed = (bounds <= other_nearest) & bounds.isfinite()
        needs_other_set = (is_needed & ~is_same_set).any(1, keepdim=True)
        has_nearer = distances.amin(1, keepdim=True) < other_nearest
        is_needed &= torch.where(needs_other_set, ~is_same_set, ~has_nearer)
        [rows] = is_needed.any(1).nonzero(as_tuple=True)
        if len(rows) == 0:
            return distances
        columns = bounds.masked_fill(~is_needed, math.inf).argmin(1)[rows]
        pairs = torch.stack([rows, columns], 1).sort().values.unique(dim=0)
        for batch in pairs.split(batch_size):
            a, b = batch.T
            values = compute_emd(clouds[a], clouds[b], batch_reduction="none")
            distances[a, b] = distances[b, a] = values
            bounds[a, b] = bounds[b, a] = math.inf
            pair_count += len(batch)
            progress.report(
                f"{pair_count:,} earth mover's distances; "
                f"{len(rows):,} of {len(clouds):,} clouds need more"
            )


def _choose_batch_size(clouds: Tensor) -> int:
    if clouds.is_cuda:
        return math.ceil(_CUDA_POINTS_PER_BATCH / clouds.shape[1])
    return _CPU_PAIRS_PER_THREAD * torch.get_num_threads()
