"""Baseline predictors, which need no trained network."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

import vapgn_ops as ops
from vapgn.config import TrainConfig
from vapgn.data.batches import iterate_training_batches
from vapgn.data.store import Store
from vapgn.devices import get_default_device, to_device
from vapgn.model import SPARSE_POINT_COUNT, PaperNetwork, Prediction
from vapgn.scores import Predictor
from vapgn_ops.chamfer import Metric

_MAX_INDEXED_IMAGES = 50_000  # images; for a larger training set, fewer views per shape are indexed


def fit_constant_predictor(store: Store, metric: Metric, step_count: int) -> Predictor:
    """Ignores the image: the cloud nearest to the training shapes, and their mean occupancy."""
    torch.manual_seed(0)
    shape = (torch.rand(SPARSE_POINT_COUNT, 3, device=get_default_device()) - 0.5).requires_grad_()
    optimizer = torch.optim.Adam([shape], 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    batches = iterate_training_batches(
        store, store.rows("train"), 32, SPARSE_POINT_COUNT, 0, shape.device
    )
    occupancy = torch.tensor(0.0)
    for _, batch in zip(range(step_count), batches, strict=False):
        ops.chamfer_distance(shape.expand(32, -1, -1), batch.points, metric=metric).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        occupancy = occupancy + batch.voxels.float().mean(0) / step_count
    points, logits = shape.detach(), occupancy.logit(1e-6)
    return lambda images: Prediction(
        points.expand(len(images), -1, -1), logits.expand(len(images), -1, -1, -1)
    )


@torch.no_grad()
def create_retrieval_predictor(store: Store, config: TrainConfig) -> Predictor:
    """Predicts the shape of the training image with the most similar ImageNet features."""
    device, rows = get_default_device(), store.rows("train")
    model = PaperNetwork(config, config.pretrained).to(device).eval()
    views = store.images[:, : max(1, _MAX_INDEXED_IMAGES // len(rows))]
    index = torch.cat(
        [normalize(model.encode(torch.tensor(views[r], device=device))) for r in rows]
    )

    def predict(images: Tensor) -> Prediction:
        nearest = (model.encode(images) @ index.T).argmax(1).cpu().numpy()
        nearest_rows = rows[nearest // views.shape[1]]
        points, logits = (
            np.array(store.points[nearest_rows, :SPARSE_POINT_COUNT]),
            20 * store.voxels(nearest_rows) - 10,
        )
        return Prediction(to_device(points, device).float(), to_device(logits, device).float())

    return predict
