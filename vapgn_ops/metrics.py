"""The standard metrics of a predicted cloud against a target cloud, from one search."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vapgn_ops._core.arrays import TensorOrArray, convert_array, find_device
from vapgn_ops._core.checks import (
    FLOATING_DTYPES,
    check_dtype,
    check_same_shape_and_device,
    check_tensor,
)
from vapgn_ops._core.clouds import Lengths, check_clouds, prepare_lengths, to_lengths_tensor
from vapgn_ops._core.gather import compute_neighbor_cosines
from vapgn_ops.chamfer import chamfer


class PointMetrics(NamedTuple):
    """The result of `point_metrics`. Distances are Euclidean.

    Each field is `(B,)`, or `(B, T)` for T thresholds, without B if the clouds have no batch axis.

    Attributes:
        accuracy: The mean distance from the prediction to the target.
        completeness: The mean distance from the target to the prediction.
        chamfer_l1: The mean of `accuracy` and `completeness`.
        chamfer_l2: The same mean, of squared distances.
        hausdorff: The largest distance in either direction.
        precision: For each threshold, the fraction of the prediction at most that far from the
            target.
        recall: The same fraction of the target.
        f_score: The harmonic mean of `precision` and `recall`.
        normal_consistency: The mean absolute cosine between a point's normal and its neighbour's,
            averaged over both directions. None without normals.
    """

    accuracy: Tensor
    completeness: Tensor
    chamfer_l1: Tensor
    chamfer_l2: Tensor
    hausdorff: Tensor
    precision: Tensor
    recall: Tensor
    f_score: Tensor
    normal_consistency: Tensor | None


def point_metrics(
    prediction: TensorOrArray,
    target: TensorOrArray,
    *,
    thresholds: Sequence[float] = (0.01,),
    prediction_lengths: Lengths = None,
    target_lengths: Lengths = None,
    prediction_normals: TensorOrArray | None = None,
    target_normals: TensorOrArray | None = None,
) -> PointMetrics:
    """Computes Chamfer and Hausdorff distances, F-scores and normal consistency from one search.

    An empty cloud against a non-empty one has distances of +inf and fractions of 0. Two empty
    clouds match perfectly. A NaN or inf in a used row makes every metric of that pair NaN.

    Any argument may be a NumPy array. It is moved to the device of the cloud that is a tensor, if
    there is one, and integer coordinates become float64.

    Args:
        prediction: `(B, N, D)` or `(N, D)`.
        target: `(B, M, D)` or `(M, D)`.
        thresholds: The distances for precision, recall and F-score. They are never squared.
        prediction_lengths: `(B,)`, the number of rows in use in each cloud. By default, all.
        target_lengths: `(B,)`, the same for `target`.
        prediction_normals: The shape of `prediction`. They need not have unit length.
        target_normals: The shape of `target`. Give both normals or neither.

    Returns:
        `PointMetrics`, whose fields are tensors.

    Example:
        >>> prediction, target = torch.tensor([[0.0, 0.0]]), torch.tensor([[3.0, 4.0], [0.0, 1.0]])
        >>> metrics = ops.point_metrics(prediction, target, thresholds=[2.0])
        >>> metrics.chamfer_l1, metrics.recall
        (tensor(2.), tensor([0.5000]))
    """
    if isinstance(thresholds, Tensor):
        check_tensor("thresholds", thresholds)
    if isinstance(thresholds, (int, float, np.number)) or len(thresholds) == 0:
        raise ValueError(f"thresholds is {thresholds} but must be a sequence, such as (0.01,)")
    if not all(threshold >= 0 for threshold in thresholds):
        raise ValueError(f"thresholds is {thresholds} but none may be below 0")
    if (prediction_normals is None) != (target_normals is None):
        raise ValueError("give both prediction_normals and target_normals, or neither")
    device = find_device(prediction, target)
    prediction = _to_tensor("prediction", prediction, device)
    target = _to_tensor("target", target, device)
    check_clouds("prediction", prediction, "target", target)
    x_lengths = _prepare_lengths("prediction", prediction_lengths, prediction)
    y_lengths = _prepare_lengths("target", target_lengths, target)
    x_dist, y_dist, x_index, y_index = chamfer(
        prediction, target, x_lengths=x_lengths, y_lengths=y_lengths, metric="euclidean"
    )
    hausdorff = torch.maximum(_compute_max(x_dist), _compute_max(y_dist))
    # A pair is degenerate if it has a NaN or an empty cloud. Both directions then score the same.
    is_degenerate, degenerate_fraction = hausdorff.isnan(), hausdorff.detach()
    # Without padding no row needs a mask, and on small clouds masks would take most of the time.
    is_unpadded = x_lengths is None and y_lengths is None and x_dist.numel() * y_dist.numel() > 0
    x = _Direction(x_dist, None if is_unpadded else x_index)
    y = _Direction(y_dist, None if is_unpadded else y_index)
    if not is_unpadded:
        degenerate_fraction = torch.where(is_degenerate, degenerate_fraction, hausdorff == 0)
        is_degenerate = is_degenerate | (x.matched_count == 0) | (y.matched_count == 0)

    def average_distance(direction: _Direction, values: Tensor) -> Tensor:
        mean = direction.compute_mean(values)
        return mean if is_unpadded else torch.where(is_degenerate, hausdorff, mean)

    def average_fraction(direction: _Direction, values: Tensor) -> Tensor:
        return torch.where(is_degenerate, degenerate_fraction, direction.compute_mean(values))

    def compute_hit_rates(direction: _Direction) -> Tensor:
        hits = [direction.distances <= float(threshold) for threshold in thresholds]
        return torch.stack([average_fraction(direction, is_hit) for is_hit in hits], -1)

    consistency = None
    if prediction_normals is not None and target_normals is not None:
        x_normals = _prepare_normals("prediction", prediction_normals, prediction).to(x_dist.dtype)
        y_normals = _prepare_normals("target", target_normals, target).to(x_dist.dtype)
        x_cosines, y_cosines = compute_neighbor_cosines(
            x_normals, y_normals, (x_index, y_index), 1e-12, (x_lengths, y_lengths)
        )
        consistency = (
            average_fraction(x, x_cosines.abs()) + average_fraction(y, y_cosines.abs())
        ) / 2

    accuracy, completeness = (average_distance(d, d.matched_distances) for d in (x, y))
    x_squares, y_squares = (average_distance(d, d.matched_distances.square()) for d in (x, y))
    precision, recall = compute_hit_rates(x), compute_hit_rates(y)
    rate_sum = precision + recall
    return PointMetrics(
        accuracy=accuracy,
        completeness=completeness,
        chamfer_l1=(accuracy + completeness) / 2,
        chamfer_l2=(x_squares + y_squares) / 2,
        hausdorff=hausdorff,
        precision=precision,
        recall=recall,
        f_score=2 * precision * recall / (rate_sum + (rate_sum == 0)),
        normal_consistency=consistency,
    )


class _Direction:
    """The distances from one cloud to the other. If `indices` is None, every row is matched."""

    def __init__(self, distances: Tensor, indices: Tensor | None) -> None:
        self.distances = self.matched_distances = distances
        self.is_matched = None if indices is None else indices >= 0
        if self.is_matched is not None:
            self.matched_distances = torch.where(self.is_matched, distances, 0)
            self.matched_count = self.is_matched.sum(-1)

    def compute_mean(self, values: Tensor) -> Tensor:
        dtype = self.distances.dtype
        if self.is_matched is None:
            return values.mean(-1, dtype=dtype)
        return (self.is_matched * values).sum(-1).to(dtype) / self.matched_count.clamp(min=1)


def _compute_max(distances: Tensor) -> Tensor:
    return distances.amax(-1) if distances.shape[-1] > 0 else distances.sum(-1)


def _to_tensor(name: str, value: TensorOrArray, device: torch.device) -> Tensor:
    if isinstance(value, np.ndarray):
        is_integer = value.dtype.kind in "iu"
        value = convert_array(name, value.astype(np.float64) if is_integer else value, device)
    check_tensor(name, value)
    return value


def _prepare_lengths(cloud_name: str, lengths: Lengths, cloud: Tensor) -> Tensor | None:
    name, tensor = f"{cloud_name}_lengths", to_lengths_tensor(lengths, cloud)
    if tensor is None:
        return None
    check_tensor(name, tensor)
    return prepare_lengths(name, tensor, cloud_name, cloud)


def _prepare_normals(cloud_name: str, normals: TensorOrArray, cloud: Tensor) -> Tensor:
    name = f"{cloud_name}_normals"
    normals = _to_tensor(name, normals, cloud.device)
    check_dtype(name, normals, FLOATING_DTYPES)
    check_same_shape_and_device(name, normals, cloud_name, cloud)
    return normals
