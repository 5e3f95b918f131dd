"""Each image's scores by the protocol of Occupancy Networks, and their means by class."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

import vapgn_ops as ops
from vapgn.config import F_SCORE_DISTANCE
from vapgn.data.batches import Batch, prefetch_batches
from vapgn.data.store import Store
from vapgn.model import Prediction
from vapgn.training.distributed import get_distributed_context

TRUE_POINT_COUNT = 100_000
_POINT_METRICS = "chamfer_l1", "accuracy", "completeness"
BATCH_SIZE = 32

Predictor = Callable[[Tensor], Prediction]


@dataclass(frozen=True)
class Scores:
    """Each array has an entry for each image. `iou`, if present, has one column per threshold.

    `f_score` is at the first F-score threshold, and `f_score@T` at each further threshold T.
    """

    rows: np.ndarray
    views: np.ndarray
    categories: np.ndarray
    metrics: dict[str, np.ndarray]

    def average_by_class(self) -> dict[str, dict[str, np.ndarray]]:
        return {
            str(name): {k: v[self.categories == name].mean(0) for k, v in self.metrics.items()}
            for name in np.unique(self.categories)
        }

    def mean(self) -> dict[str, np.ndarray]:
        classes = self.average_by_class().values()
        return {key: np.mean([scores[key] for scores in classes], 0) for key in self.metrics}


@torch.no_grad()
def compute_scores(
    predict: Predictor,
    store: Store,
    rows: np.ndarray,
    view_count: int,
    point_count: int,
    iou_thresholds: Sequence[float],
    on_progress: Callable[[int], None] = lambda image_count: None,
    batch_size: int = BATCH_SIZE,
    f_score_thresholds: Sequence[float] = (F_SCORE_DISTANCE,),
) -> Scores:
    """Scores the first `view_count` images of each shape against its first `point_count` points.

    The batches are distributed over the processes, and each process returns all the scores.
    """
    context = get_distributed_context()
    view_count = min(view_count, store.config.views)
    point_count = min(point_count, store.config.points)
    categories = np.repeat([store.shapes[row].category for row in rows], view_count)
    rows, views = np.repeat(rows, view_count), np.tile(np.arange(view_count), len(rows))
    starts = range(0, len(rows), batch_size)[context.shard]
    slices = (slice(start, start + batch_size) for start in starts)
    reads = (partial(store.read, rows[s], views[s], 0 * rows[s], point_count) for s in slices)
    local_scores = {}
    for start, truth in zip(starts, prefetch_batches(reads, context.device), strict=True):
        prediction = predict(truth.images)
        local_scores[start] = _score_batch(prediction, truth, iou_thresholds, f_score_thresholds)
        on_progress(len(truth.images) * context.world_size)
    all_scores = dict(ChainMap(*context.gather(local_scores)))
    batches = [all_scores[start] for start in sorted(all_scores)]
    metrics = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    return Scores(rows, views, categories, metrics)


def _score_batch(
    prediction: Prediction,
    truth: Batch,
    iou_thresholds: Sequence[float],
    f_score_thresholds: Sequence[float],
) -> dict[str, np.ndarray]:
    result = ops.point_metrics(prediction.points, truth.points, thresholds=f_score_thresholds)
    metrics = {name: getattr(result, name) for name in _POINT_METRICS}
    names = ["f_score", *(f"f_score@{threshold}" for threshold in f_score_thresholds[1:])]
    metrics |= zip(names, result.f_score.unbind(1), strict=True)
    if prediction.voxels is not None:
        metrics["iou"] = ops.voxel_iou(
            prediction.voxels, truth.voxels, threshold=iou_thresholds, from_logits=True
        )
    return {name: values.cpu().numpy().astype(float) for name, values in metrics.items()}
