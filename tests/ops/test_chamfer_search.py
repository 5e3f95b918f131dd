"""Every back end finds the true nearest neighbour, and breaks ties alike."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vapgn_ops as ops
from tests.ops.clouds import (
    METRICS,
    TILE_EDGE_SIZES,
    cloud_batches,
    compute_distances,
    get_tolerance,
    make_cloud,
    query_kd_tree,
    strip_padding,
)


def iterate_directions(x, y, x_lengths, y_lengths, result):
    """For each direction of each pair: the used rows of both clouds, and all rows' results."""
    xs, ys = strip_padding(x, x_lengths), strip_padding(y, y_lengths)
    yield from zip(xs, ys, result.x_dist, result.x_index, strict=True)
    yield from zip(ys, xs, result.y_dist, result.y_index, strict=True)


@given(cloud_batches(), st.sampled_from(METRICS))
def test_distances_and_indices_match_a_kd_tree(backend, algorithm, clouds, metric):
    x, y, x_lengths, y_lengths = clouds
    result = ops.chamfer(x, y, x_lengths=x_lengths, y_lengths=y_lengths, metric=metric)
    assert [value.dtype for value in result] == [x.dtype, x.dtype, torch.int64, torch.int64]
    for queries, targets, distances, indices in iterate_directions(*clouds, result):
        length, expected = len(queries), query_kd_tree(queries, targets, metric)
        assert (indices[:length] >= 0).all()
        for actual in (
            distances[:length].double(),
            compute_distances(queries, targets[indices[:length]], metric),
        ):
            torch.testing.assert_close(actual, expected, rtol=get_tolerance(x.dtype), atol=0)
        assert (distances[length:] == 0).all() and (indices[length:] == -1).all()


@given(cloud_batches(distributions=["lattice"]), st.sampled_from(METRICS))
def test_ties_go_to_the_lowest_index(backend, algorithm, clouds, metric):
    x, y, x_lengths, y_lengths = clouds
    result = ops.chamfer(x, y, x_lengths=x_lengths, y_lengths=y_lengths, metric=metric)
    for queries, targets, _, indices in iterate_directions(*clouds, result):
        expected = compute_distances(queries[:, None], targets, metric).cpu().numpy().argmin(1)
        assert indices[: len(queries)].tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("dim", [3, 5])
def test_the_last_point_is_found_at_every_size_around_a_tile_edge(backend, algorithm, dtype, dim):
    for size, y_size in zip([1, *TILE_EDGE_SIZES], [1, *TILE_EDGE_SIZES[::-1]], strict=True):
        x, y = torch.rand(size, dim, dtype=dtype) + 10, torch.rand(y_size, dim, dtype=dtype) - 10
        x[-1], y[-1] = 1, -1
        result = ops.chamfer(x, y)
        assert (result.x_index == y_size - 1).all() and (result.y_index == size - 1).all()
        assert result.x_dist[-1] == result.y_dist[-1] == 4 * dim


@pytest.mark.parametrize("shape", [(1, 2500, 700), (1, 40, 9000), (7, 1100, 130), (300, 3, 5)])
@pytest.mark.parametrize("dim", [2, 3])
def test_every_back_end_with_fma_gives_the_same_bits(backend, algorithm, shape, dim):
    if backend == "sse2":
        pytest.skip("SSE2 has no fused multiply-add")
    batch, n, m = shape
    x, y = torch.randn(batch, n, dim), torch.randn(batch, m, dim)
    result = ops.chamfer(x, y)
    # float64 holds a float32 product exactly, and the sum rounds twice too rarely to matter here.
    squares = torch.zeros(batch, n, m)
    for k in range(dim):
        squares = (squares + (x[:, :, None, k] - y[:, None, :, k]).double() ** 2).float()
    assert torch.equal(result.x_dist, squares.amin(2))
    assert torch.equal(result.y_dist, squares.amin(1))
    assert result.x_index.tolist() == squares.cpu().numpy().argmin(2).tolist()
    assert result.y_index.tolist() == squares.cpu().numpy().argmin(1).tolist()


@pytest.mark.parametrize("shape", [(1, 1500, 40_000), (5, 700, 900)])
def test_the_number_of_threads_changes_no_bit(cpu_backend, shape, set_thread_count):
    batch, n, m = shape
    rng = np.random.default_rng(0)
    x = torch.tensor(make_cloud("normal", (batch, n, 3), rng), dtype=torch.float32).round(
        decimals=1
    )
    y = torch.tensor(make_cloud("lattice", (batch, m, 3), rng), dtype=torch.float32)
    inputs = x.requires_grad_(), y.requires_grad_()
    results = []
    for count in 1, 2, 3, 8:
        set_thread_count(count)
        loss = ops.chamfer_distance(x, y, metric="euclidean")
        results.append([*ops.chamfer(x, y), loss, *torch.autograd.grad(loss, inputs)])
    for result in results[1:]:
        assert all(map(torch.equal, result, results[0]))


def test_near_points_far_from_the_origin_keep_their_distance(backend, algorithm):
    x = torch.full((1, 3), 1000.0)
    distance = ops.chamfer(x, x + torch.tensor([0.01, 0, 0])).x_dist.item()
    assert distance == pytest.approx(1e-4, rel=0.01)


def test_a_distance_that_overflows_is_infinite_and_has_a_neighbour(backend, algorithm):
    result = ops.chamfer(torch.full((70, 3), 3e38), torch.full((40, 3), -3e38))
    assert result.x_dist.isposinf().all() and result.y_dist.isposinf().all()
    assert not result.x_index.any() and not result.y_index.any()
