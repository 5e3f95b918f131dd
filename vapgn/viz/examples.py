"""Plots networks' predictions beside the ground truth."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from vapgn.data.store import Store
from vapgn.model import VAPGN
from vapgn.predict import predict_points
from vapgn.viz.plots import FRONT, Panel, draw_grid


def draw_examples(
    models: Mapping[str, VAPGN],
    store: Store,
    rows: np.ndarray,
    views: np.ndarray | None = None,
    transpose: bool = False,
) -> Figure:
    """Draws a view of each shape (by default its first), each prediction, and the truth."""
    zeros = np.zeros_like(rows)
    point_count = min(max(model.point_count for model in models.values()), store.config.points)
    images, truths, *_ = store.read(rows, zeros if views is None else views, zeros, point_count)
    clouds = {name: predict_points(model, images) for name, model in models.items()}
    clouds["truth"] = truths
    columns: list[dict[str, Panel]] = [
        {"input": image, **{name: (batch[i], FRONT) for name, batch in clouds.items()}}
        for i, image in enumerate(images)
    ]
    return draw_grid(columns, transpose=transpose)
