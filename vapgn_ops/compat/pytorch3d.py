"""A drop-in replacement for PyTorch3D's Chamfer loss, neighbour searches and sampling.

Errors begin with the words that PyTorch3D's tests look for.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import vapgn_ops as ops
from vapgn_ops._core.checks import check_tensor, check_tensors
from vapgn_ops._core.gather import compute_neighbor_cosines, create_length_mask, gather_rows


class _KNN(NamedTuple):
    dists: Tensor
    idx: Tensor
    knn: Tensor | None


def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> _KNN:
    """Always sorted. Padding, and slots that p2 is too short for, have distance 0 and index 0."""
    check_tensors(p1=p1, p2=p2, lengths1=lengths1, lengths2=lengths2)
    _check_pair(p1, p2)
    # An infinite target is never the nearest, where vapgn_ops would make the whole pair NaN.
    targets = p2.to(torch.promote_types(p2.dtype, torch.float32)).nan_to_num(torch.nan)
    dists, idx = ops.knn(
        p1, targets, K, x_lengths=lengths1, y_lengths=lengths2, metric=_get_metric(norm)
    )
    if lengths1 is not None or lengths2 is not None or p2.shape[1] < K:
        dists, idx = torch.where(idx >= 0, dists, 0), idx.clamp(min=0)
    return _KNN(dists, idx, knn_gather(p2, idx, lengths2) if return_nn else None)


def knn_gather(x: Tensor, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """(B, M, U) at (B, L, K) gives (B, L, K, U). Slots past a length are 0."""
    check_tensors(x=x, idx=idx, lengths=lengths)
    if x.shape[0] != idx.shape[0]:
        raise ValueError("x and idx must have same batch dimension.")
    slots = torch.arange(idx.shape[2], device=idx.device)
    idx = torch.where(slots < (x.shape[1] if lengths is None else lengths[:, None, None]), idx, -1)
    return masked_gather(x, idx)


def masked_gather(points: Tensor, idx: Tensor) -> Tensor:
    """(B, P, D) at (B, K) or (B, L, K) gives that shape with D. An index of -1 gives 0."""
    check_tensors(points=points, idx=idx)
    if points.shape[0] != idx.shape[0]:
        raise ValueError("points and idx must have the same batch dimension")
    if idx.dim() not in (2, 3):
        raise ValueError(f"idx format is not supported {tuple(idx.shape)}")
    return gather_rows(points, idx.flatten(1)).unflatten(1, idx.shape[1:]).contiguous()


def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
    skip_points_outside_cube: bool = False,  # changes only the peer's speed
) -> _KNN:
    """The first K rows of p2 strictly within `radius`. Unused slots: distance 0, index -1."""
    check_tensors(p1=p1, p2=p2, lengths1=lengths1, lengths2=lengths2)
    _check_pair(p1, p2)
    dists, idx = ops.query_ball(p1, p2, radius, K, x_lengths=lengths1, y_lengths=lengths2)
    return _KNN(torch.where(idx >= 0, dists, 0), idx, masked_gather(p2, idx) if return_nn else None)


def sample_farthest_points(
    points: Tensor,
    lengths: Tensor | None = None,
    K: int | list[int] | Tensor = 50,
    random_start_point: bool = False,
) -> tuple[Tensor, Tensor]:
    """The float32 samples, (B, max(K), D), and their rows. Unused slots are 0.0 and -1."""
    check_tensors(points=points, lengths=lengths)
    batch, size, _ = points.shape
    if lengths is not None and lengths.shape != (batch,):
        raise ValueError("points and lengths must have same batch dimension.")
    counts = torch.as_tensor(K) if isinstance(K, (list, Tensor)) else None
    if counts is not None and counts.shape != (batch,):
        raise ValueError("K and points must have the same batch dimension")
    max_count: Any = K if counts is None else int(counts.max())

    start: Tensor | int = 0
    if random_start_point:
        limits = torch.full((batch,), size, device=points.device) if lengths is None else lengths
        start = torch.randint(2**62, (batch,), device=points.device) % limits.clamp(min=1)
    points = points.float()
    idx = ops.sample_farthest_points(points, max_count, lengths=lengths, start=start)
    if counts is not None:
        idx = torch.where(create_length_mask(idx[..., None], counts.to(idx.device)), idx, -1)
    return masked_gather(points, idx), idx


class _Clouds(NamedTuple):
    points: Tensor
    lengths: Tensor | None
    normals: Tensor | None


def chamfer_distance(
    x: Any,
    y: Any,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_normals: Tensor | None = None,
    y_normals: Tensor | None = None,
    weights: Tensor | None = None,
    batch_reduction: str | None = "mean",
    point_reduction: str | None = "mean",
    norm: int = 2,
    single_directional: bool = False,
    abs_cosine: bool = True,
) -> tuple[Any, Any]:
    """The loss, and the loss of the normals or None. x and y are tensors or Pointclouds."""
    _check_reductions(batch_reduction, point_reduction)
    check_tensors(
        x_lengths=x_lengths,
        y_lengths=y_lengths,
        x_normals=x_normals,
        y_normals=y_normals,
        weights=weights,
    )
    a = _unpack_clouds("x", x, x_lengths, x_normals)
    b = _unpack_clouds("y", y, y_lengths, y_normals)
    if point_reduction == "max" and (a.normals is not None or b.normals is not None):
        raise ValueError('Normals must be None if point_reduction is "max"')
    batch = a.points.shape[0]
    if b.points.shape[0] != batch or b.points.shape[2] != a.points.shape[2]:
        raise ValueError(f"y does not have the correct shape. It is {tuple(b.points.shape)}")
    if weights is not None and not _has_nonzero_weight(weights, batch):
        zero = a.points[:, :0].sum((1, 2)) * weights.view(batch, 1)  # (B, B), as PyTorch3D's is
        zero = zero.sum() if batch_reduction else zero
        if point_reduction == "max" and not single_directional:
            return zero, None
        return (zero, zero) if point_reduction or single_directional else ((zero, zero),) * 2

    def reduce_batch(losses: Tensor) -> Tensor:
        if weights is not None:
            losses = losses * weights.view(batch, *[1] * (losses.dim() - 1))
        if batch_reduction == "mean":
            return losses.sum() / (max(batch, 1) if weights is None else weights.sum())
        return losses.sum() if batch_reduction else losses

    def reduce_terms(sides: list[Tensor]) -> Any:
        if point_reduction is None:
            return reduce_batch(sides[0]) if single_directional else tuple(map(reduce_batch, sides))
        sums = [terms.sum(1) for terms in sides]
        if point_reduction == "mean":
            sums = [total / _get_mean_divisor((a, b)[side]) for side, total in enumerate(sums)]
        return reduce_batch(sum(sums[1:], sums[0]))

    options: Any = {"x_lengths": a.lengths, "y_lengths": b.lengths, "metric": _get_metric(norm)}
    has_normals = a.normals is not None and b.normals is not None
    if point_reduction is not None and not has_normals:
        options |= {"point_reduction": point_reduction, "single_directional": single_directional}
        losses = ops.chamfer_distance(a.points, b.points, batch_reduction="none", **options)
        return reduce_batch(_zero_if_empty(losses, a, b)), None

    if single_directional:
        results = [value.squeeze(2) for value in ops.knn(a.points, b.points, **options)]
    else:
        results = list(ops.chamfer(a.points, b.points, **options))
    distances, indices = results[: len(results) // 2], results[len(results) // 2 :]
    loss = reduce_terms([_zero_if_empty(terms, a, b) for terms in distances])
    if a.normals is None or b.normals is None:
        return loss, None
    cosines = compute_neighbor_cosines(a.normals, b.normals, indices, 1e-6, (a.lengths, b.lengths))
    terms = [1 - (cosine.abs() if abs_cosine else cosine) for cosine in cosines]
    for side, cloud in enumerate((a, b)[: len(terms)]):
        if cloud.lengths is not None:
            terms[side] = terms[side] * create_length_mask(cloud.points, cloud.lengths)
    return loss, reduce_terms(terms)


def _check_pair(p1: Tensor, p2: Tensor) -> None:
    if p1.shape[0] != p2.shape[0]:
        raise ValueError("pts1 and pts2 must have the same batch dimension.")
    if p1.shape[-1] != p2.shape[-1]:
        raise ValueError("pts1 and pts2 must have the same point dimension.")


def _get_metric(norm: int) -> Any:
    if norm not in (1, 2):
        raise ValueError(f"Support for 1 or 2 norm. norm is {norm}")
    return "manhattan" if norm == 1 else "squared"


def _check_reductions(batch: str | None, points: str | None) -> None:
    if batch not in ("mean", "sum", None):
        raise ValueError(f"batch_reduction must be one of 'mean', 'sum' or None, not {batch!r}")
    if points not in ("mean", "sum", "max", None):
        raise ValueError(
            f"point_reduction must be one of 'mean', 'sum', 'max' or None, not {points!r}"
        )
    if points is None and batch is not None:
        raise ValueError("Batch reduction must be None if point_reduction is None")


def _unpack_clouds(
    name: str, points: Any, lengths: Tensor | None, normals: Tensor | None
) -> _Clouds:
    if hasattr(points, "points_padded"):
        return _Clouds(
            points.points_padded(), points.num_points_per_cloud(), points.normals_padded()
        )
    if not isinstance(points, Tensor):
        raise ValueError(
            f"Expected Pointclouds objects or torch.Tensor, not {type(points).__name__}"
        )
    check_tensor(name, points)
    if points.dim() != 3:
        raise ValueError(f"Expected points to be of shape (N, P, D), not {tuple(points.shape)}")
    if lengths is not None and lengths.shape != points.shape[:1]:
        raise ValueError(f"Expected lengths to be of shape (N,), not {tuple(lengths.shape)}")
    if normals is not None and (normals.dim() != 3 or normals.shape[:2] != points.shape[:2]):
        raise ValueError(f"Expected normals to be of shape (N, P, 3), not {tuple(normals.shape)}")
    return _Clouds(points, lengths, normals)


def _has_nonzero_weight(weights: Tensor, batch: int) -> bool:
    if weights.numel() != batch:
        raise ValueError(f"weights must be of shape (N,), not {tuple(weights.shape)}")
    if not (weights >= 0).all():
        raise ValueError("weights cannot be negative.")
    return bool(weights.any())


def _get_mean_divisor(cloud: _Clouds) -> Tensor | int:
    return max(cloud.points.shape[1], 1) if cloud.lengths is None else cloud.lengths.clamp(min=1)


def _zero_if_empty(values: Tensor, *clouds: _Clouds) -> Tensor:
    """PyTorch3D scores a pair with an empty cloud 0, where vapgn_ops scores it +inf."""
    for points, lengths, _ in clouds:
        if points.shape[1] == 0:
            return values.nan_to_num(torch.nan, 0)
        if lengths is not None:
            values = torch.where(lengths.view(-1, *[1] * (values.dim() - 1)) == 0, 0, values)
    return values
