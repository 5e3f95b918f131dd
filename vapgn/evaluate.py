"""Scores a network on a whole split, or on the subsample that training validates with."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from vapgn.config import EvaluateConfig, Split
from vapgn.console import create_progress_bar, print_status
from vapgn.data.holdout import exclude_trained_rows, find_trained_shapes
from vapgn.data.store import Store
from vapgn.errors import UserError
from vapgn.model import VAPGN, Prediction
from vapgn.scores import BATCH_SIZE, TRUE_POINT_COUNT, Predictor, Scores, compute_scores
from vapgn.training.checkpoint import RunState, load_checkpoint
from vapgn.training.distributed import get_distributed_context

_VALIDATION_SHAPE_COUNT = 512
_VALIDATION_VIEW_COUNT = 4
_VALIDATION_POINT_COUNT = 10_000
_IOU_THRESHOLDS = [step / 20 for step in range(1, 20)]


@dataclass(frozen=True)
class Evaluation:
    model: VAPGN
    state: RunState
    store: Store
    split: Split
    scores: Scores
    excluded_count: int | None
    """How many shapes were excluded because the run trained on them. None if that is unknown."""
    config: EvaluateConfig
    """The settings, with the point counts that were used."""

    def summary(self) -> dict[str, Any]:
        """The `mean` and `classes` of the scores, and the `protocol`, as plain data."""
        config, data_config = self.state.config, self.store.config
        return {
            "mean": _to_floats(self.scores.mean()),
            "classes": {
                name: _to_floats(metrics)
                for name, metrics in self.scores.average_by_class().items()
            },
            "protocol": {
                "split": self.split,
                "shapes": len(np.unique(self.scores.rows)),
                "excluded_training_shapes": self.excluded_count,
                "images": len(self.scores.rows),
                "views": data_config.views,
                "image_size": config.image_size,
                "unit": "the longest side of the shape's bounding box",
                "distance": "euclidean",
                "mean": "over classes",
                "predicted_points": self.config.points,
                "true_points": self.config.true_points,
                "f_score_distance": self.config.thresholds[0],
                "iou_threshold": self.state.iou_threshold if config.voxel_weight else None,
            },
        }

    def get_shape_rows(self) -> list[dict[str, Any]]:
        """Each shape's name, class and scores, which are means over its views."""
        shape_rows = self.scores.rows[self.scores.views == 0]
        names = {"f_score": f"f_score@{self.config.thresholds[0]}"}
        means = {
            names.get(name, name): values.reshape(len(shape_rows), -1).mean(1)
            for name, values in self.scores.metrics.items()
        }
        return [
            {"name": self.store.shapes[row].name, "class": self.store.shapes[row].category}
            | _to_floats({name: values[index] for name, values in means.items()})
            for index, row in enumerate(shape_rows)
        ]


def _to_floats(metrics: dict[str, np.ndarray]) -> dict[str, float | None]:
    numbers = {key: value.item() for key, value in metrics.items()}
    return numbers | {"iou": numbers.get("iou")}


def evaluate(
    run: Path, data: Path, split: Split = "test", config: EvaluateConfig | None = None
) -> Evaluation:
    """Score a run on every image of a split. Val and test exclude the shapes it trained on."""
    get_distributed_context()  # selects this process's GPU before the model is loaded
    store = Store(data)
    rows, view_count = store.rows(split), store.config.views
    if not len(rows):
        raise UserError(f"{data} has no {split} shapes; choose another with --split")
    model, state = load_checkpoint(run)
    excluded_count: int | None = 0
    if split != "train":
        rows, excluded_count = _exclude_training_shapes(store, rows, state)
    if not len(rows):
        raise UserError(f"{run} trained on all {excluded_count} {split} shapes of {data}")
    if excluded_count:
        print_status(f"Excluding {excluded_count} {split} shapes that {run} trained on")
    elif excluded_count is None:
        print_status(
            f"{run} has no record of its training shapes, so these scores may include some"
        )
    config = _fit_point_counts(config or EvaluateConfig(), model.point_count, store.config.points)

    def predict(images: Tensor) -> Prediction:
        prediction = model(images)
        return Prediction(prediction.points[:, : config.points], prediction.voxels)

    with create_progress_bar() as bar:
        task = bar.add_task("Evaluating", total=len(rows) * view_count)
        scores = compute_scores(
            predict,
            store,
            rows,
            view_count,
            config.true_points or TRUE_POINT_COUNT,
            [state.iou_threshold],
            lambda n: bar.advance(task, n),
            f_score_thresholds=config.thresholds,
        )
    return Evaluation(model, state, store, split, scores, excluded_count, config)


def _fit_point_counts(
    config: EvaluateConfig, predicted_count: int, stored_count: int
) -> EvaluateConfig:
    """Fills in the default counts, and rejects one that the model or the store cannot supply."""
    points = config.points or predicted_count
    true_points = config.true_points or config.points or min(TRUE_POINT_COUNT, stored_count)
    if points > predicted_count:
        raise UserError(f"--points is {points:,} but the model predicts {predicted_count:,}")
    if true_points > stored_count:
        raise UserError(
            f"the data has {stored_count:,} points per shape, not {true_points:,}; "
            "give fewer with --true-points"
        )
    return replace(config, points=points, true_points=true_points)


def _exclude_training_shapes(
    store: Store, rows: np.ndarray, state: RunState
) -> tuple[np.ndarray, int | None]:
    trained_shapes = find_trained_shapes(store, state.data, state.trained_shapes)
    if trained_shapes is None:
        return rows, None
    remaining = exclude_trained_rows(store, rows, trained_shapes)
    return remaining, len(rows) - len(remaining)


def validate(
    predict: Predictor, store: Store, rows: np.ndarray, batch_size: int = BATCH_SIZE
) -> tuple[float, float | None, float]:
    """Returns Chamfer-L1, the best IoU and its threshold, on a subsample of `rows`."""
    rows = np.random.default_rng(0).permutation(rows)[:_VALIDATION_SHAPE_COUNT]
    mean = compute_scores(
        predict,
        store,
        rows,
        _VALIDATION_VIEW_COUNT,
        _VALIDATION_POINT_COUNT,
        _IOU_THRESHOLDS,
        batch_size=batch_size,
    ).mean()
    if "iou" not in mean:
        return float(mean["chamfer_l1"]), None, 0.5
    return (
        float(mean["chamfer_l1"]),
        float(mean["iou"].max()),
        _IOU_THRESHOLDS[mean["iou"].argmax()],
    )
