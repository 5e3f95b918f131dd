"""Scores one prediction against its reference."""

from typing import Any

import numpy as np

from vapgn.comparison.metrics import Direction, compute_metrics
from vapgn.config import RELATIVE_THRESHOLD, CompareConfig
from vapgn.errors import UserError
from vapgn.geometry.cloud import Cloud
from vapgn.geometry.mesh import Mesh


def score_pair(
    prediction: Cloud | Mesh, reference: Cloud | Mesh, config: CompareConfig
) -> tuple[dict[str, Any], list[Direction]]:
    """The scores as plain data, and the per-point distances that they reduce."""
    # Imported lazily, so that a process that only distributes pairs does not wait for torch.
    from vapgn.comparison.distances import measure_distances, measure_emd

    size = _compute_longest_side(reference)
    if config.normalize and not size:
        raise UserError("--normalize cannot scale by a reference whose points all coincide")
    unit = size if config.normalize else 1
    directions = [
        direction._replace(distances=direction.distances / unit)
        for direction in measure_distances(prediction, reference, config)
    ]
    thresholds = list(config.thresholds or [RELATIVE_THRESHOLD * (size / unit)])
    x, y = (direction.points for direction in directions)
    scores = compute_metrics(directions, thresholds, config.max_distance) | {
        "emd": measure_emd(x, y, config) / unit if config.emd else None,
        "thresholds": thresholds,
        "reference_size": size,
        "measured_to": [direction.target for direction in directions],
        "points": [len(direction.points) for direction in directions],
        "dropped": [prediction.dropped, reference.dropped],
    }
    return scores, directions


def _compute_longest_side(shape: Cloud | Mesh) -> float:
    """Of the axis-aligned bounding box."""
    points = shape.points if isinstance(shape, Cloud) else shape.triangles.reshape(-1, 3)
    return max(float(np.ptp(coordinates)) for coordinates in points.T)
