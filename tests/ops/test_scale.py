"""Neighbours whose squared distances overflow or underflow, and other unusual inputs."""

import subprocess
import sys
from fractions import Fraction

import pytest
import torch
from torch.autograd import grad
from torch.testing import assert_close

import vapgn_ops as ops
from tests.ops.clouds import METRICS, get_tolerance

EXTREME_SCALES = [
    (torch.float32, 1e20),
    (torch.float32, 1e38),
    (torch.float32, 1e-22),
    (torch.float32, 1e-30),
    (torch.float64, 1e160),
    (torch.float64, 1e-170),
]
every_extreme_scale = pytest.mark.parametrize(("dtype", "scale"), EXTREME_SCALES)


def sort_exactly(queries, targets, metric):
    """The rows of targets for each query, nearest first, in rational arithmetic."""
    power = 1 if metric == "manhattan" else 2
    queries, targets = ([[*map(Fraction, row)] for row in c.tolist()] for c in (queries, targets))

    def compute_distance(query, target):
        return sum(abs(a - b) ** power for a, b in zip(query, target, strict=True))

    return [
        sorted(range(len(targets)), key=lambda j: compute_distance(query, targets[j]))
        for query in queries
    ]


@every_extreme_scale
@pytest.mark.parametrize("dim", [3, 5])
def test_the_nearer_of_two_extreme_targets_is_found(backend, algorithm, dtype, scale, dim):
    x, y = torch.zeros(1, dim, dtype=dtype, requires_grad=True), torch.zeros(2, dim, dtype=dtype)
    y[0, 0], y[1, 1] = 3 * scale, scale
    for metric in METRICS:
        assert ops.chamfer(x, y, metric=metric).x_index.item() == 1
        assert ops.PointIndex(y).query(x, 3, metric=metric).index.tolist() == [[1, 0, -1]]
    loss = ops.chamfer_distance(x, y, metric="euclidean", single_directional=True)
    assert_close(loss, y[1, 1], rtol=get_tolerance(dtype), atol=0)
    assert_close(grad(loss, x)[0][0], -y[1] / scale)


@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [(torch.float32, 70), (torch.float32, -90), (torch.float64, 600), (torch.float64, -600)],
)
def test_a_power_of_two_scales_the_results_exactly(backend, algorithm, dtype, exponent):
    x, y = (torch.randn(2, size, 3, dtype=dtype) for size in (40, 1030))
    scale = 2.0**exponent
    for search in (
        lambda x, y: ops.chamfer(x, y, y_lengths=[1030, 33], metric="euclidean"),
        lambda x, y: ops.knn(x[:, :3], y[:, :70], 35, metric="euclidean"),
        lambda x, y: [ops.pairwise_chamfer(x, y, metric="euclidean")],
    ):
        expected = [value * scale if value.is_floating_point() else value for value in search(x, y)]
        assert_close(list(search(x * scale, y * scale)), expected, rtol=0, atol=0)


@pytest.mark.parametrize("metric", ["squared", "manhattan"])
def test_one_row_of_neighbours_spans_every_scale(backend, algorithm, metric):
    magnitudes = torch.tensor([0, 0, *(10.0**e for e in range(-44, 39, 2)), 2e38, 3e38])
    y = (magnitudes[:, None] * torch.tensor([1, -1, 0.5]))[torch.randperm(len(magnitudes))]
    x = torch.tensor([[0.0, 0, 0], [1e-44, 0, 0]])
    assert ops.knn(x, y, len(y), metric=metric).index.tolist() == sort_exactly(x, y, metric)


def test_an_identical_point_precedes_one_whose_distance_underflows(backend, algorithm):
    x = torch.tensor([[1.0, 0, 0]])
    y = torch.tensor([[5.0, 0, 0], [1, 1e-30, 0], [1, 0, 0], [1, 0, 0]])
    assert ops.chamfer(x, y).x_index.item() == 2
    assert ops.knn(x, y, 4).index.tolist() == [[2, 3, 1, 0]]


@pytest.mark.parametrize(("n", "m"), [(4, 4), (9, 17)])
def test_few_points_in_very_many_dimensions(backend, n, m):
    x, y = (torch.randint(3, (size, 4099)).float() for size in (n, m))
    y[-1] = y[0]
    distances = (x[:, None] - y).square().sum(2)
    sorted_distances, order = distances.sort(dim=1, stable=True)
    result = ops.chamfer(x, y)
    assert_close((result.x_dist, result.x_index), (sorted_distances[:, 0], order[:, 0]))
    assert torch.equal(result.y_dist, distances.amin(0))
    dist, index = ops.knn(x, y, m + 1)
    assert torch.equal(dist[:, :m], sorted_distances) and torch.equal(index[:, :m], order)
    assert dist[:, m].isposinf().all() and (index[:, m] == -1).all()


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB only on Linux")
def test_few_points_in_very_many_dimensions_need_less_memory_than_the_input():
    script = """
import resource, torch, vapgn_ops as ops
x, y = torch.rand(2, 4, 10**6)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
ops.chamfer_distance(x, y), ops.knn(x, y, 2)
print(1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before))
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 32e6


@pytest.mark.parametrize("value", [2, 255])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_any_nonzero_byte_of_a_mask_is_occupied(backend, value, reduction):
    logits, mask = torch.randn(3, 1001, requires_grad=True), torch.rand(3, 1001) < 0.3
    outputs = []
    for target in mask, mask.to(torch.uint8) * value:
        loss = ops.voxel_bce(logits, target, pos_weight=2, reduction=reduction)
        iou = ops.voxel_iou(logits, target, from_logits=True)
        outputs.append([loss, grad(loss.sum(), logits)[0], iou])
    assert_close(*outputs, rtol=0, atol=0)
