"""point_metrics against SciPy."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import vapgn_ops as ops


def compute_reference_metrics(x, y, x_normals, y_normals, thresholds):
    (a, i), (b, j) = KDTree(y).query(x), KDTree(x).query(y)
    precision, recall = (np.array([(d <= t).mean() for t in thresholds]) for d in (a, b))
    u, v = (n / np.linalg.norm(n, axis=1, keepdims=True) for n in (x_normals, y_normals))
    return [
        a.mean(),
        b.mean(),
        (a.mean() + b.mean()) / 2,
        ((a**2).mean() + (b**2).mean()) / 2,
        max(a.max(), b.max()),
        precision,
        recall,
        2 * precision * recall / np.maximum(precision + recall, 1e-300),
        (abs((u * v[i]).sum(1)).mean() + abs((v * u[j]).sum(1)).mean()) / 2,
    ]


def test_every_metric_of_ragged_clouds(backend):
    x, x_normals = torch.rand(2, 2, 200, 3, dtype=torch.float64)
    y, y_normals = torch.rand(2, 2, 150, 3, dtype=torch.float64) - 0.2
    x[1, 77:] = x_normals[1, 77:] = torch.nan
    thresholds = 0, 0.1, 0.3
    metrics = ops.point_metrics(
        x,
        y,
        thresholds=thresholds,
        prediction_lengths=[200, 77],
        prediction_normals=x_normals,
        target_normals=y_normals,
    )
    for b, n in enumerate([200, 77]):
        arrays = [value.cpu().numpy() for value in (x[b, :n], y[b], x_normals[b, :n], y_normals[b])]
        for actual, expected in zip(
            metrics, compute_reference_metrics(*arrays, thresholds), strict=True
        ):
            np.testing.assert_allclose(actual[b].cpu(), expected, rtol=1e-12)


def test_empty_and_invalid_pairs(backend):
    x, y = torch.rand(2, 4, 5, 3)
    x[3, 0, 0] = torch.nan
    metrics = ops.point_metrics(x, y, prediction_lengths=[0, 5, 0, 5], target_lengths=[5, 0, 0, 5])
    for values, expected in (
        (metrics[:5], [torch.inf, torch.inf, 0, torch.nan]),
        (metrics[5:8], [0, 0, 1, torch.nan]),
    ):
        for value in values:
            torch.testing.assert_close(value.flatten(), torch.tensor(expected), equal_nan=True)
    assert metrics.normal_consistency is None
    assert ops.point_metrics(x[0, :0], y[0]).chamfer_l1 == torch.inf


def test_a_distance_on_the_threshold_is_a_hit(backend):
    assert (
        ops.point_metrics(torch.zeros(1, 2), torch.tensor([[3.0, 4.0]]), thresholds=[5]).f_score
        == 1
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": 0.01}, "must be a sequence"),
        ({"thresholds": [-1]}, "below 0"),
        ({"target_normals": torch.ones(4, 3)}, "or neither"),
        ({"prediction_normals": torch.ones(5, 3), "target_normals": torch.ones(4, 3)}, r"\(5, 3\)"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ops.point_metrics(torch.ones(4, 3), torch.ones(4, 3), **options)
