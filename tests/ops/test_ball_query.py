"""Ball query, against SciPy and NumPy."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from torch.testing import assert_close

import vapgn_ops as ops
from tests.ops.clouds import assert_gradients_close, cloud_batches, get_tolerance, strip_padding
from tests.ops.test_farthest_points import every_dtype, make_lattice
from vapgn_ops.testing import SIMD_LEVEL, force_algorithm, force_backend


def query_with_numpy(x, y, radius, k):
    """Exact where the squared distances are, as on a lattice."""
    dist, index = np.full((len(x), k), np.inf), np.full((len(x), k), -1)
    targets = y.double().cpu().numpy()
    for row, query in enumerate(x.double().cpu().numpy()):
        distances = np.square(targets - query).sum(1)
        hits = np.flatnonzero(distances < radius**2)[:k]
        dist[row, : len(hits)], index[row, : len(hits)] = distances[hits], hits
    return torch.tensor(dist, dtype=x.dtype), torch.tensor(index)


def assert_exact(x, y, radius, k):
    actual = tuple(ops.query_ball(x, y, radius, k))
    assert_close(actual, query_with_numpy(x, y, radius, k), rtol=0, atol=0)


@settings(max_examples=10)
@given(
    batch=cloud_batches(distributions=("normal", "lattice"), max_size=70),
    radius=st.sampled_from([0.3, 1.1, 2.5, 50.0]),
    k=st.sampled_from([1, 5, 32, 33, 70]),
)
def test_the_first_hits_are_those_of_scipy(batch, radius, k, backend, algorithm):
    x, y, x_lengths, y_lengths = batch
    dist, index = ops.query_ball(x, y, radius, k, x_lengths=x_lengths, y_lengths=y_lengths)
    pairs = zip(strip_padding(x, x_lengths), strip_padding(y, y_lengths), strict=True)
    for b, (queries, targets) in enumerate(pairs):
        hits = KDTree(targets.cpu()).query_ball_point(queries.cpu(), radius, return_sorted=True)
        rows = torch.tensor([(row + [-1] * k)[:k] for row in hits])
        assert torch.equal(index[b, : len(queries)], rows)
        expected = (queries[:, None] - targets[rows]).square().sum(-1).where(rows >= 0, torch.inf)
        assert_close(dist[b, : len(queries)], expected, rtol=get_tolerance(x.dtype), atol=0)
        assert (dist[b, len(queries) :] == 0).all() and (index[b, len(queries) :] == -1).all()


@every_dtype
@pytest.mark.parametrize(("n", "m", "dim"), [(1, 1, 1), (15, 32, 2), (17, 65, 3), (33, 1025, 3)])
def test_the_radius_is_strict(n, m, dim, dtype, backend, algorithm):
    x, y = (make_lattice(size, dim, extent=3, dtype=dtype) for size in (n, m))
    for radius in 0, 1, 3:
        assert_exact(x, y, radius, 40)


@pytest.mark.parametrize(
    ("order", "n", "m"),
    [("random", 350, 32_800), ("sorted", 160, 6000), ("zero-padded", 160, 6000)],
)
def test_scans_and_the_bvh_share_a_cloud_of_uneven_density(order, n, m, backend):
    """There are enough targets for the BVH, and more in a ball than a candidate list holds."""
    x, y = make_lattice(n, 3, extent=60), make_lattice(m, 3, extent=60)
    x[:20], y[::4] = make_lattice(20, 3, extent=5), make_lattice(m // 4, 3, extent=5)
    if order == "sorted":
        y = y[y[:, 0].argsort()]
    elif order == "zero-padded":
        x[:10] = y[:1000] = 99
        x[10:20] = y[4000:] = 0
    assert_exact(x, y, 6, 8)
    with force_algorithm("bvh"):
        assert_exact(x[:24], y, 6, 8)


def test_every_algorithm_and_thread_count_gives_the_same_bits(cpu_backend, set_thread_count):
    x, y = torch.randn(3000, 3), torch.randn(20_000, 3)
    with force_algorithm("brute_force"):
        expected = ops.query_ball(x, y, 0.4, 16)
    for algorithm, thread_count in ("auto", 1), ("auto", 3), ("bvh", 3):
        set_thread_count(thread_count)
        with force_algorithm(algorithm):
            assert_close(ops.query_ball(x, y, 0.4, 16), expected, rtol=0, atol=0)


def test_every_back_end_with_fma_rounds_alike(backend, algorithm):
    if "sse2" in (backend, SIMD_LEVEL):
        pytest.skip("SSE2 has no FMA")
    x, y = make_lattice(2, 100, 3, extent=4) * 0.1  # rounding decides on the ball's surface
    with force_backend(SIMD_LEVEL), force_algorithm("brute_force"):
        expected = ops.query_ball(x.cpu(), y.cpu(), 0.3, 8)
    assert_close(ops.query_ball(x, y, 0.3, 8), expected, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [(torch.float32, e) for e in (-149, -66, 61, 125)] + [(torch.float64, e) for e in (-900, 900)],
    ids=str,
)
def test_a_power_of_two_scale_changes_no_index(dtype, exponent, backend, algorithm):
    x, y = make_lattice(2, 40, 3, extent=4, dtype=dtype)
    scale = 2.0**exponent
    scaled_x, scaled_y = ((cloud.double() * scale).to(dtype) for cloud in (x, y))
    dist, index = query_with_numpy(x, y, 5, 8)
    expected = (dist.double() * scale * scale).to(dtype), index
    assert_close(tuple(ops.query_ball(scaled_x, scaled_y, 5 * scale, 8)), expected, rtol=0, atol=0)


def test_extreme_radii(backend, algorithm):
    x, y = torch.tensor([[0.0], [3e38]]), torch.tensor([[-3e38], [1e-45], [0.0]])
    for radius, expected in [
        (math.inf, [[0, 1, 2], [0, 1, 2]]),
        (4e38, [[0, 1, 2], [1, 2, -1]]),
        (1e-300, [[2, -1, -1], [-1, -1, -1]]),
    ]:
        assert ops.query_ball(x, y, radius, 3).index.tolist() == expected


@pytest.mark.parametrize("dim", [3, 5])
def test_gradients_are_those_of_the_gathered_distances(dim, backend):
    x, y = (torch.randn(2, size, dim, requires_grad=True) for size in (30, 50))
    dist, index = ops.query_ball(x, y, 1.5, 6, x_lengths=[30, 20])
    is_hit, weights = index >= 0, torch.randn(2, 30, 6)
    assert is_hit.any() and not is_hit[0].all()
    gathered = (x[:, :, None] - y[torch.arange(2)[:, None, None], index]).square().sum(-1)
    expected = torch.autograd.grad(gathered, (x, y), weights * is_hit)
    index.zero_()  # backward does not read the outputs
    assert_gradients_close(torch.autograd.grad(dist, (x, y), weights), expected)


@pytest.mark.parametrize("side", [0, 1])
def test_a_non_finite_pair_is_nan_and_others_are_untouched(side, backend, algorithm):
    clouds = [make_lattice(2, size, 3, extent=2) for size in (5, 3000)]
    clouds[side][0, -2, 1] = torch.nan if side else torch.inf
    x, y = clouds
    dist, index = ops.query_ball(x.requires_grad_(), y, 2, 3, x_lengths=[4, 5])
    assert dist[0, :4].isnan().all() and index[0].tolist() == [[0] * 3] * 4 + [[-1] * 3]
    assert_close((dist[1], index[1]), query_with_numpy(x[1].detach(), y[1], 2, 3))
    [gradient] = torch.autograd.grad(dist, x, torch.ones_like(dist))
    assert gradient.isnan().any(-1).tolist() == [[True] * 4 + [False], [False] * 5]


def test_a_length_out_of_range(backend, algorithm):
    x = torch.zeros(2, 4, 3)
    if backend.startswith(("cuda", "emulated")):
        dist = ops.query_ball(x, x, 1, 2, y_lengths=[5, 4]).dist
        assert dist[0].isnan().all() and (dist[1] == 0).all()
    else:
        with pytest.raises(ValueError, match=r"y_lengths\[0\] is 5"):
            ops.query_ball(x, x, 1, 2, y_lengths=[5, 4])


@pytest.mark.parametrize(("batch", "n", "m"), [(0, 4, 4), (2, 0, 4), (2, 4, 0)])
def test_empty_shapes(batch, n, m, backend, algorithm):
    actual = tuple(ops.query_ball(torch.zeros(batch, n, 3), torch.zeros(batch, m, 3), 1, 2))
    assert_close(actual, (torch.full((batch, n, 2), torch.inf), torch.full((batch, n, 2), -1)))


def test_half_precision_computes_in_float32_and_mixed_inputs_promote():
    x, y = make_lattice(2, 3, 20, extent=2).mT
    for y_dtype, dtype in (torch.bfloat16, torch.float32), (torch.float64, torch.float64):
        actual = tuple(ops.query_ball(x.half(), y.to(y_dtype), 2, 4))
        assert_close(actual, query_with_numpy(x.to(dtype), y, 2, 4))


@pytest.mark.parametrize(
    ("radius", "k", "message"),
    [(-1, 2, "radius is -1"), (math.nan, 2, "radius is nan"), (1, 0, "k is 0")],
)
def test_an_invalid_argument_is_named(radius, k, message):
    with pytest.raises(ValueError, match=message):
        ops.query_ball(torch.zeros(4, 3), torch.zeros(4, 3), radius, k)
