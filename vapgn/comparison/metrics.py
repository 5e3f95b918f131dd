"""Reduces per-point distances to the scores that `vapgn_ops.point_metrics` defines."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from vapgn.errors import UserError

TargetKind = Literal["points", "triangles"]


class Direction(NamedTuple):
    """The distances from one shape's points to the other shape."""

    points: np.ndarray  # (N, 3)
    distances: np.ndarray  # (N,)
    cosines: np.ndarray | None  # (N,), between each normal and that of the nearest point or face
    target: TargetKind


def compute_metrics(
    directions: Sequence[Direction], thresholds: Sequence[float], max_distance: float | None
) -> dict[str, Any]:
    """`directions` are from the prediction, then from the reference.

    The means cover only the points nearer than `max_distance`. The other scores cover all.
    """
    means = [_compute_means(direction, max_distance) for direction in directions]
    (accuracy, completeness), squares, cosines, excluded_counts = zip(*means, strict=True)
    precision, recall = (
        [float((direction.distances <= threshold).mean()) for threshold in thresholds]
        for direction in directions
    )
    return {
        "accuracy": accuracy,
        "completeness": completeness,
        "chamfer_l1": (accuracy + completeness) / 2,
        "chamfer_l2": sum(squares) / 2,
        "hausdorff": max(float(direction.distances.max()) for direction in directions),
        "precision": precision,
        "recall": recall,
        "f_score": [2 * p * r / (p + r or 1) for p, r in zip(precision, recall, strict=True)],
        "normal_consistency": None if None in cosines else sum(cosines) / 2,
        "beyond_max_distance": None if max_distance is None else list(excluded_counts),
    }


def _compute_means(
    direction: Direction, max_distance: float | None
) -> tuple[float, float, float | None, int]:
    """The mean distance, squared distance and absolute cosine, and the count of excluded points."""
    included = slice(None) if max_distance is None else direction.distances < max_distance
    distances = direction.distances[included]
    if not len(distances):
        raise UserError(
            f"--max-distance {max_distance:g} excludes every point; "
            f"the nearest is at {direction.distances.min():g}"
        )
    return (
        float(distances.mean()),
        float(np.square(distances).mean()),
        None if direction.cosines is None else float(np.abs(direction.cosines[included]).mean()),
        len(direction.distances) - len(distances),
    )
