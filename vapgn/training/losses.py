"""Each recipe's loss."""

import torch
from torch import Tensor

import vapgn_ops as ops
from vapgn.data.batches import Batch
from vapgn.model import SPARSE_POINT_COUNT, Prediction
from vapgn.model.network import AuxiliaryOutputs
from vapgn.model.viewpoint import (
    SECTOR_DEGREES,
    compute_point_extents,
    compute_sector_centres,
    compute_true_view,
)

SPARSE_WEIGHT, BOX_WEIGHT, VIEW_WEIGHT = 0.5, 0.5, 0.05
_QUERY_STRIDE, _TRUE_QUERY_COUNT = 7, 2560


def compute_paper_loss(prediction: Prediction, truth: Batch, voxel_weight: float) -> Tensor:
    """Squared Chamfer, summed over points and averaged over the batch, plus weighted mean BCE.

    With a mean over the points too, the voxel term would outweigh Chamfer a thousand to one.
    """
    loss = ops.chamfer_distance(prediction.points, truth.points, point_reduction="sum")
    if prediction.voxels is None:
        return loss
    return loss + voxel_weight * ops.voxel_bce(prediction.voxels, truth.voxels)


def compute_plus_loss(prediction: Prediction, truth: Batch, voxel_weight: float) -> Tensor:
    """Euclidean Chamfer, of the dense cloud and of its sparse prefix, plus auxiliary terms."""
    points, true_points = prediction.points, truth.points.float()
    return (
        ops.chamfer_distance(points, true_points, metric="euclidean")
        + SPARSE_WEIGHT
        * ops.chamfer_distance(points[:, :SPARSE_POINT_COUNT], true_points, metric="euclidean")
        + _compute_auxiliary_loss(prediction, truth, voxel_weight)
    )


def compute_photo_loss(prediction: Prediction, truth: Batch, voxel_weight: float) -> Tensor:
    """An unbiased estimate of the `plus` loss: it searches whole clouds, from some of the points.

    The true points are in random order. That makes twice as many of them cost less.
    """
    points, true_points = prediction.points, truth.points.float()
    sparse, true_queries = points[:, :SPARSE_POINT_COUNT], true_points[:, :_TRUE_QUERY_COUNT]
    queries = points[:, torch.initial_seed() % _QUERY_STRIDE :: _QUERY_STRIDE]  # each step reseeds
    distances = ops.knn(torch.cat([sparse, queries], 1), true_points, 1, metric="euclidean")[0]

    def compute_completeness(cloud: Tensor) -> Tensor:
        return ops.knn(true_queries, cloud, 1, metric="euclidean")[0].mean()

    return (
        distances[:, SPARSE_POINT_COUNT:].mean()
        + compute_completeness(points)
        + SPARSE_WEIGHT * (distances[:, :SPARSE_POINT_COUNT].mean() + compute_completeness(sparse))
        + _compute_auxiliary_loss(prediction, truth, voxel_weight)
    )


def _compute_auxiliary_loss(prediction: Prediction, truth: Batch, voxel_weight: float) -> Tensor:
    _, voxels, auxiliary = prediction
    assert auxiliary is not None
    true_points = truth.points.float()
    box_errors = (auxiliary.boxes - compute_point_extents(true_points)[:, None]).abs()
    loss = BOX_WEIGHT * box_errors.mean((0, 2)).sum()
    loss = loss + VIEW_WEIGHT * _compute_view_loss(auxiliary, true_points, truth.cameras)
    if voxels is None:
        return loss
    voxel_loss = (
        1.5 * ops.voxel_bce(voxels, truth.voxels) + 1 - _compute_soft_iou(voxels, truth.voxels)
    )
    return loss + voxel_weight / 200 * voxel_loss


def _compute_view_loss(auxiliary: AuxiliaryOutputs, true_points: Tensor, cameras: Tensor) -> Tensor:
    """Supervises the sectors near each camera's azimuth. A NaN camera contributes nothing."""
    is_known = cameras.isfinite().all(1)
    view = compute_true_view(true_points, cameras.nan_to_num(1))[
        :, None, : auxiliary.views.shape[2]
    ]

    def compute_azimuth_error(azimuths: Tensor) -> Tensor:  # in sectors
        return ((azimuths - view[..., 0] + 180) % 360 - 180).abs() / SECTOR_DEGREES

    weights = (1.5 - compute_azimuth_error(compute_sector_centres(true_points.device))).clamp(min=0)
    weights = weights / weights.sum(1, keepdim=True) * is_known[:, None]
    azimuth_errors = compute_azimuth_error(auxiliary.views[..., 0])
    errors = 0.3 * azimuth_errors + (auxiliary.views - view)[..., 1:].abs().sum(2)
    return (weights * (errors - auxiliary.sector_logits.log_softmax(1))).sum(1).mean()


def _compute_soft_iou(logits: Tensor, target: Tensor) -> Tensor:
    predicted, actual = logits.sigmoid().flatten(1), target.flatten(1)
    intersection = (predicted * actual).sum(1)
    return (intersection / (predicted.sum(1) + actual.sum(1) - intersection)).mean()
