"""knn, PointIndex and pairwise_chamfer."""

import contextlib
import pickle
import resource
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from torch.autograd import grad

import vapgn_ops as ops
from tests.ops.clouds import (
    METRICS,
    assert_gradients_close,
    cloud_batches,
    compute_distances,
    get_tolerance,
    strip_padding,
)
from tests.ops.memory import count_allocated_bytes
from vapgn_ops.compat import pytorch3d

K_VALUES = st.sampled_from([1, 2, 8, 31, 32, 33, 70])


@settings(max_examples=15)
@given(cloud_batches(max_size=130), K_VALUES, st.sampled_from(METRICS))
def test_knn_and_its_gradient_match_a_kd_tree(backend, algorithm, clouds, k, metric):
    x, y, x_lengths, y_lengths = clouds
    inputs = x.requires_grad_(), y.requires_grad_()
    dist, index = ops.knn(x, y, k, x_lengths=x_lengths, y_lengths=y_lengths, metric=metric)
    assert dist.shape == index.shape == (*x.shape[:2], k)
    for b, (queries, targets) in enumerate(
        zip(strip_padding(x, x_lengths), strip_padding(y, y_lengths), strict=True)
    ):
        tree, length = KDTree(targets.tolist()), len(queries)
        expected = tree.query(
            queries.tolist(), list(range(1, k + 1)), p=1 if metric == "manhattan" else 2
        )[0]
        expected = torch.tensor(expected**2 if metric == "squared" else expected)
        torch.testing.assert_close(
            dist[b, :length].double(), expected, rtol=get_tolerance(x.dtype), atol=0
        )
        assert torch.equal(index[b, :length] == -1, expected.isinf())
        assert not dist[b, length:].any() and (index[b, length:] == -1).all()

    b, i, _ = positions = (index >= 0).nonzero(as_tuple=True)
    reference = compute_distances(x.double()[b, i], y.double()[b, index[positions]], metric)
    torch.testing.assert_close(
        dist[positions].double(), reference, rtol=get_tolerance(x.dtype), atol=0
    )
    weights = torch.randn_like(reference)
    actual = grad((dist[positions] * weights).sum(), inputs)
    assert_gradients_close(actual, grad((reference * weights).sum(), inputs), scale=10)


@pytest.mark.parametrize(("k", "dim"), [(5, 3), (40, 2), (16, 6)])
def test_knn_orders_ties_by_index(backend, algorithm, k, dim):
    x, y = (torch.randint(4, (size, dim)).float() for size in (40, 1100))
    assert torch.equal(
        ops.knn(x, y, k).index,
        compute_distances(x[:, None], y, "squared").argsort(stable=True)[:, :k],
    )


def test_knn_keeps_the_contract_for_invalid_and_empty_clouds(backend, algorithm):
    x, y = torch.randn(4, 6, 3), torch.randn(4, 90, 3)
    x[0, 5, 0], y[1, 89, 2] = torch.inf, torch.nan
    for search in (
        lambda x: ops.knn(x, y, 3, y_lengths=[90, 90, 0, 90]),
        lambda x: ops.PointIndex(y, [90, 90, 0, 90]).query(x, 3),
    ):
        dist, index = search(x.requires_grad_())
        [gradient] = grad(dist.sum(), x)
        assert dist[:2].isnan().all() and not index[:2].any() and gradient[:2].isnan().all()
        assert dist[2].isposinf().all() and (index[2] == -1).all() and not gradient[2].any()
        assert torch.equal(dist[3], ops.knn(x[3], y[3], 3).dist)
    assert ops.knn(x[:, :0], y, 2).dist.shape == (4, 0, 2)
    assert ops.PointIndex(y[2:, :0]).query(x[2:]).dist.isposinf().all()
    with pytest.raises(ValueError, match="k is 0"):
        ops.knn(x, y, 0)


@pytest.mark.parametrize(("size", "k"), [(2**20, 2**29), (1, 2**30), (0, 2**40)])
def test_knn_checks_the_size_limit_before_it_allocates(size, k):
    """Outputs of the first size exceed the address space, so allocating them would raise."""
    x, y = torch.ones(1, 3).expand(size, 3), torch.ones(5, 3)
    for search in (
        lambda: ops.knn(x, y, k),
        lambda: ops.PointIndex(y).query(x, k),
        lambda: pytorch3d.knn_points(x[None], y[None], K=k),
    ):
        with pytest.raises(ValueError, match=f"k is {k}, but the limit"):
            search()


def test_every_op_checks_the_size_limit_before_it_copies_a_cloud():
    huge, small = (
        torch.ones(1, 1, 3).expand(2**20, 2**30, 3),
        torch.ones(1, 1, 3).expand(2**20, 1, 3),
    )
    for op in ops.chamfer, ops.knn, ops.pairwise_chamfer, ops.point_metrics:
        for clouds in (huge, small), (small, huge):
            with pytest.raises(ValueError, match="the limit is"):
                op(*clouds)
    with pytest.raises(ValueError, match="the limit is"):
        ops.PointIndex(huge)


@contextlib.contextmanager
def limit_new_memory(byte_count):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    previous = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + byte_count, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, previous)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_huge_k_needs_memory_only_for_its_results(cpu_backend, set_thread_count):
    """A result takes 16 bytes. A collector with k slots would add at least 32 for each."""
    set_thread_count(1)
    x, y, k = torch.randn(1, 3), torch.randn(90, 3), 2**23
    expected = ops.knn(x, y, 90)
    with limit_new_memory(24 * k):
        dist, index = ops.knn(x, y, k)
    assert torch.equal(dist[:, :90], expected.dist) and dist[:, 90:].isposinf().all()
    assert torch.equal(index[:, :90], expected.index) and (index[:, 90:] == -1).all()


@settings(max_examples=15)
@given(cloud_batches(), st.sampled_from(METRICS))
def test_an_index_gives_the_bits_of_chamfer(backend, clouds, metric):
    x, y, x_lengths, y_lengths = clouds
    expected = ops.chamfer(x, y, x_lengths=x_lengths, y_lengths=y_lengths, metric=metric)
    dist, index = ops.PointIndex(y, y_lengths).query(x, x_lengths=x_lengths, metric=metric)
    assert torch.equal(dist, expected.x_dist) and torch.equal(index, expected.x_index)


def test_an_index_is_a_snapshot_that_passes_gradients_to_its_cloud(backend):
    x, y = torch.randn(700, 3, requires_grad=True), torch.randn(200, 3, requires_grad=True)
    index, expected = ops.PointIndex(y), ops.chamfer(x, y).x_dist
    gradients = grad(expected.sum(), (x, y))
    expected_float64 = ops.chamfer(x.double(), y).x_dist
    with torch.no_grad():
        y.zero_()
    for _ in range(2):
        assert all(map(torch.equal, grad(index.query(x).dist.sum(), (x, y)), gradients))
    assert torch.equal(index.query(x.double()).dist, expected_float64)
    assert torch.equal(pickle.loads(pickle.dumps(index)).query(x).dist, expected)


@pytest.mark.parametrize("dim", [3, 5])
def test_a_float64_query_converts_a_float32_index_once(cpu_backend, dim):
    x, y = torch.randn(2, dim, dtype=torch.float64), torch.randn(20_000, dim, requires_grad=True)
    index, expected = ops.PointIndex(y), ops.knn(x, y).dist.sum()
    with torch.inference_mode():
        index.query(x)
    assert count_allocated_bytes(lambda: index.query(x)) < 1024
    assert torch.equal(grad(index.query(x).dist.sum(), y)[0], grad(expected, y)[0])


@pytest.mark.parametrize("side", [0, 1])
def test_pairwise_chamfer_computes_only_the_gradient_that_is_needed(cpu_backend, side):
    sets = [torch.randn(1, 3, 3), torch.randn(1, 3, 3)]
    sets[1 - side] = torch.randn(1, 4000, 3)

    def backward(*needs_grad):
        inputs = [sets[i].detach().requires_grad_(i in needs_grad) for i in range(2)]
        loss = ops.pairwise_chamfer(*inputs).sum()
        return count_allocated_bytes(loss.backward), inputs[side].grad

    (one_bytes, actual), (both_bytes, expected) = backward(side), backward(0, 1)
    assert torch.equal(actual, expected)
    assert one_bytes + 4 * sets[1 - side].numel() <= both_bytes


@pytest.mark.parametrize(("n", "m", "dim"), [(70, 129, 3), (5, 4200, 3), (33, 40, 2), (20, 30, 5)])
@pytest.mark.parametrize(
    ("metric", "dtype"),
    list(zip(METRICS, [torch.float32, torch.float32, torch.float64], strict=True)),
)
def test_pairwise_chamfer_is_the_loss_of_each_pair(backend, n, m, dim, metric, dtype):
    inputs = xs, ys = [
        torch.randn(shape, dtype=dtype, requires_grad=True) for shape in [(3, n, dim), (2, m, dim)]
    ]
    actual = ops.pairwise_chamfer(xs, ys, metric=metric)
    expected = torch.stack(
        [ops.chamfer_distance(x, y, metric=metric) for x in xs for y in ys]
    ).view(3, 2)
    torch.testing.assert_close(actual, expected, rtol=get_tolerance(dtype), atol=0)
    grad_output = torch.randn_like(actual)
    assert_gradients_close(grad(actual, inputs, grad_output), grad(expected, inputs, grad_output))


def test_pairwise_chamfer_of_invalid_and_empty_sets(backend):
    xs = torch.randn(3, 40, 3)
    xs[1, 7, 1] = torch.nan
    losses = ops.pairwise_chamfer(xs, xs)
    assert losses.isnan().tolist() == [[False, True, False], [True] * 3, [False, True, False]]
    assert losses[0, 0] == 0 and losses[0, 2] == losses[2, 0] > 0
    assert ops.pairwise_chamfer(xs[:1], xs[:, :0]).isposinf().all()
    assert ops.pairwise_chamfer(xs[:0], xs).shape == (0, 3)
    with pytest.raises(ValueError, match=r"ys has shape \(40, 3\)"):
        ops.pairwise_chamfer(xs, xs[0])
