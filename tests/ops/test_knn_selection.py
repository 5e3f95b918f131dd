"""Every k-NN search selects what a stable sort of all distances does, with or without a limit."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import grad

import vapgn_ops as ops
from tests.ops.clouds import METRICS, cloud_batches, compute_distances, make_cloud
from vapgn_ops.testing import force_algorithm

DTYPES = torch.float32, torch.float64


def sort_all_distances(x, y, k, metric="squared"):
    """The reference for integer coordinates, whose distances are exact."""
    dist, index = compute_distances(x[:, None], y, metric).sort(stable=True)
    return dist[:, :k].to(x.dtype), index[:, :k]


def assert_same_neighbors(actual, expected):
    torch.testing.assert_close(tuple(actual), tuple(expected), rtol=0, atol=0, equal_nan=True)


def make_integer_cloud(distribution, size, dim, dtype):
    points = torch.randint(-150, 150, (size, dim))
    if distribution == "ties":
        points %= 3
    elif distribution == "duplicates":
        points[torch.rand(size) < 0.7] = 0
    elif distribution == "far to near":  # every target improves on those before it
        points = points[points.square().sum(1).argsort(descending=True)]
    elif distribution == "cluster":  # with a few outliers, so most distances share a bucket
        points[3:] = points[3:] // 40 + 140
    return points.to(dtype)


# Either side of a CUDA chunk, of 32 results, and of the largest k that each device inserts.
@pytest.mark.parametrize(
    ("n", "m", "dim", "k", "distribution"),
    [
        (5, 127, 3, 6, "ties"),
        (33, 129, 1, 7, "uniform"),
        (4, 256, 9, 20, "duplicates"),
        (17, 257, 2, 21, "far to near"),
        (3, 511, 3, 31, "uniform"),
        (5, 512, 17, 32, "uniform"),
        (3, 513, 3, 33, "duplicates"),
        (2, 1025, 4, 2, "far to near"),
        (3, 1100, 3, 64, "ties"),
        (2, 1100, 8, 65, "far to near"),
        (2, 700, 3, 700, "cluster"),
        (2, 900, 2, 300, "uniform"),
        (3, 300, 257, 10, "ties"),
    ],
)
def test_knn_matches_a_stable_sort(backend, algorithm, n, m, dim, k, distribution):
    for dtype, metric in zip(DTYPES, ["squared", "manhattan"], strict=True):
        y = make_integer_cloud(distribution, m, dim, dtype)
        x = torch.cat([torch.zeros_like(y[:1]), y[: n - 1] + 1])
        assert_same_neighbors(ops.knn(x, y, k, metric=metric), sort_all_distances(x, y, k, metric))


@pytest.mark.parametrize("distribution", ["uniform", "ties", "duplicates", "cluster"])
@pytest.mark.parametrize(("dim", "k"), [(3, 2500), (3, 40), (5, 1), (5, 9), (12, 100)])
def test_large_cpu_searches_match_a_stable_sort(
    cpu_backend, set_thread_count, distribution, dim, k
):
    """The tree is built by several tasks, and the queries are searched by several."""
    set_thread_count(3)
    x, y = (make_integer_cloud(distribution, size, dim, torch.float32) for size in (300, 4200))
    expected = sort_all_distances(x[::23], y, k)
    with force_algorithm("bvh"):
        forced = ops.knn(x, y, k)
    for dist, index in forced, ops.knn(x, y, k), ops.PointIndex(y).query(x, k):
        assert_same_neighbors((dist[::23], index[::23]), expected)
        assert torch.equal(index, forced.index)


@settings(max_examples=40)
@given(st.data())
def test_cpu_searches_give_the_same_bits(cpu_backend, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    n, m, k = (data.draw(st.integers(1, high)) for high in (70, 900, 150))
    dim, dtype = (
        data.draw(st.sampled_from([2, 3, 4, 6, 11, 40])),
        data.draw(st.sampled_from(DTYPES)),
    )
    distribution = data.draw(st.sampled_from(["normal", "lattice", "offset", "collapsed"]))
    x, y = (
        torch.tensor(make_cloud(distribution, (size, dim), rng), dtype=dtype) for size in (n, m)
    )
    metric = data.draw(st.sampled_from(["squared", "manhattan"]))
    with force_algorithm("brute_force"):
        expected_chamfer = ops.chamfer(x, y, metric=metric)
        pairs = x[:4].repeat_interleave(m, 0)[:, None], y.repeat(len(x[:4]), 1)[:, None]
        dist, index = ops.chamfer(*pairs, metric=metric).x_dist.view(-1, m).sort(stable=True)
        expected = ops.knn(x, y, k, metric=metric)
    assert_same_neighbors([field[:4, :m] for field in expected], (dist[:, :k], index[:, :k]))
    with force_algorithm("bvh"):
        assert_same_neighbors(ops.knn(x, y, k, metric=metric), expected)
        assert_same_neighbors(ops.chamfer(x, y, metric=metric), expected_chamfer)


@pytest.mark.parametrize(("dim", "k"), [(3, 24), (6, 3)])
@pytest.mark.parametrize("scale", [2.0**-90, 2.0**80])
def test_knn_is_exact_where_squares_leave_the_range(backend, algorithm, dim, k, scale):
    x, y = (make_integer_cloud("uniform", size, dim, torch.float32) for size in (2, 150))
    unscaled = ops.knn(x, y, k, metric="euclidean")
    assert torch.equal(unscaled.index, sort_all_distances(x, y, k)[1])
    expected = unscaled.dist * scale, unscaled.index
    assert_same_neighbors(ops.knn(x * scale, y * scale, k, metric="euclidean"), expected)
    length = expected[0][0, 1].item()
    actual = ops.knn(x * scale, y * scale, k, metric="euclidean", max_distance=length)
    assert_same_neighbors(actual, exclude_farther(*expected, length))


def exclude_farther(dist, index, max_dist):
    is_excluded = dist > torch.tensor(max_dist, dtype=dist.dtype)
    return dist.masked_fill(is_excluded, math.inf), index.masked_fill(is_excluded, -1)


@settings(max_examples=8)
@given(
    cloud_batches(max_size=70),
    st.sampled_from([1, 4, 12, 40]),
    st.sampled_from(METRICS),
    st.floats(0, 1),
)
def test_max_distance_only_excludes_farther_neighbors(backend, algorithm, clouds, k, metric, rank):
    """The limit is one of the distances, so that some neighbours are exactly at it."""
    x, y, x_lengths, y_lengths = clouds
    options = {"x_lengths": x_lengths, "metric": metric}
    dist, index = ops.knn(x, y, k, y_lengths=y_lengths, **options)
    max_dist = dist[index >= 0].quantile(rank, interpolation="lower").item()
    length = math.sqrt(max_dist) if metric == "squared" else max_dist
    expected = exclude_farther(dist, index, length * length if metric == "squared" else length)
    actual = ops.knn(x, y, k, y_lengths=y_lengths, max_distance=length, **options)
    assert_same_neighbors(actual, expected)
    actual = ops.PointIndex(y, y_lengths).query(x, k, max_distance=length, **options)
    assert_same_neighbors(actual, expected)


@pytest.mark.parametrize("k", [1, 2, 30])
def test_max_distance_at_its_extremes_and_on_invalid_pairs(backend, algorithm, k):
    y = torch.randn(2, 100, 3)
    x = torch.cat([y[:, :3], y[:, :3] + 1e-3], 1)
    y[1, 50, 0] = torch.nan
    expected = ops.knn(x, y, k)
    assert expected.dist[1].isnan().all()
    for length in 0, 1e-30, 1e30, math.inf:
        actual = ops.knn(x, y, k, max_distance=length)
        assert_same_neighbors(actual, exclude_farther(*expected, length * length))


def test_excluded_neighbors_have_no_gradient(backend):
    inputs = x, y = [torch.randn(size, 3, requires_grad=True) for size in (20, 50)]
    dist, index = ops.knn(x, y, 5, max_distance=0.7)
    assert 0 < (index >= 0).sum() < index.numel()
    expected = grad(ops.knn(x, y, 5).dist[index >= 0].sum(), inputs)
    for create_graph in False, True:
        actual = grad(dist.sum(), inputs, retain_graph=True, create_graph=create_graph)
        torch.testing.assert_close(actual, expected)


def test_max_distance_passes_through_vmap():
    x, y = torch.randn(3, 20, 3), torch.randn(3, 50, 3)
    actual = torch.vmap(lambda x, y: ops.knn(x, y, 5, max_distance=0.7))(x, y)
    assert_same_neighbors(actual, ops.knn(x, y, 5, max_distance=0.7))


@pytest.mark.parametrize("length", [-1.0, math.nan])
def test_max_distance_must_not_be_negative(length):
    x = torch.randn(4, 3)
    with pytest.raises(ValueError, match=f"max_distance is {length} but must be at least 0"):
        ops.knn(x, x, max_distance=length)
    with pytest.raises(ValueError, match=f"max_distance is {length} but must be at least 0"):
        ops.PointIndex(x).query(x, max_distance=length)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dim", [16, 70])
def test_the_dot_product_filter_excludes_no_neighbor(cpu_backend, dtype, dim):
    """The products' errors range from far below the gaps between distances to far above them."""
    x, y = torch.randn(18, dim, dtype=dtype), torch.randn(2000, dim, dtype=dtype)
    y[-200:] = x[:10].repeat(20, 1) + 1e-3 * torch.randn_like(y[:200])
    y[:10] = y[-10:]  # so that the bounds are tight from the first leaf on
    info = torch.finfo(dtype)
    offsets = [0, *(10.0**power / math.sqrt(info.eps) for power in (-4, -3, -2, -1, 0))]
    scales = 300 * math.sqrt(info.tiny), math.sqrt(info.max) / 100
    for offset, scale in [*((o, 1) for o in offsets), *((o, s) for o in (0, 20) for s in scales)]:
        queries, targets = (x + offset) * scale, (y + offset) * scale
        # No filter applies when every target is selected.
        expected = [field[:, :3] for field in ops.knn(queries, targets, len(y))]
        for name in "brute_force", "bvh":
            with force_algorithm(name):
                assert_same_neighbors(ops.knn(queries, targets, 3), expected)
