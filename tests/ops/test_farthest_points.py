"""Farthest point sampling, against NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import vapgn_ops as ops
from tests.conftest import needs_compiler
from tests.ops.clouds import cloud_batches, get_tolerance, strip_padding
from vapgn_ops.testing import SIMD_LEVEL, force_algorithm, force_backend

every_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def sample_with_numpy(cloud, k, start=0):
    """Exact where the squared distances are, as on a lattice."""
    points = cloud.double().cpu().numpy()
    distances, rows = np.full(len(points), np.inf), []
    for _ in range(min(k, len(points))):
        rows.append(int(distances.argmax()) if rows else start)
        distances = np.minimum(distances, np.square(points - points[rows[-1]]).sum(1))
        distances[rows[-1]] = -1
    return rows + [-1] * (k - len(rows))


def make_lattice(*shape, extent=20, dtype=torch.float32):
    return torch.randint(-extent, extent + 1, shape).to(dtype)


@settings(max_examples=12)
@given(batch=cloud_batches(max_size=300), k=st.integers(1, 40))
def test_each_sample_is_the_farthest_point(batch, k, backend, algorithm):
    x, _, lengths, _ = batch
    samples = ops.sample_farthest_points(x, k, lengths=lengths)
    assert samples.shape == (len(x), k) and samples.dtype == torch.int64
    for cloud, slots in zip(strip_padding(x, lengths), samples.tolist(), strict=True):
        rows, points = slots[: len(cloud)], cloud.double().cpu().numpy()
        assert rows[0] == 0 and len(set(rows)) == len(rows) and min(rows) >= 0
        assert set(slots[len(cloud) :]) <= {-1}
        distances = np.minimum.accumulate(np.square(points - points[rows, None]).sum(-1))[:-1]
        selected = distances[np.arange(len(distances)), rows[1:]]
        np.testing.assert_allclose(selected, distances.max(1), rtol=get_tolerance(x.dtype))


@every_dtype
@pytest.mark.parametrize("dim", [1, 2, 3, 6])
def test_ties_go_to_the_lowest_row_and_duplicates_come_last(dim, dtype, backend, algorithm):
    x = make_lattice(2, 70, dim, extent=1, dtype=dtype)
    lengths, starts = [70, 33], [69, 5]
    actual = ops.sample_farthest_points(x, 72, lengths=lengths, start=starts).tolist()
    assert actual == [sample_with_numpy(x[b, : lengths[b]], 72, starts[b]) for b in range(2)]


# Either side of each CUDA sampler's largest size, and of a level of the CPU's tree.
@pytest.mark.parametrize(
    ("size", "dim", "dtype"),
    [(size, 3, torch.float32) for size in (128, 129, 2048, 2049, 4096, 4097, 8192, 8193)]
    + [(size, 3, torch.float32) for size in (16384, 16385)]
    + [(size, 2, torch.float64) for size in (2049, 4096, 4097, 16385)]
    + [(size, 5, torch.float32) for size in (2048, 2051)],
    ids=str,
)
def test_sizes_around_each_samplers_limit(size, dim, dtype, backend):
    x = make_lattice(size, dim, dtype=dtype)
    x[-1] = 40  # the second sample
    with force_algorithm("bvh" if size > 4096 else "auto"):
        assert ops.sample_farthest_points(x, 16).tolist() == sample_with_numpy(x, 16)


@pytest.mark.parametrize(
    ("size", "dtype"),
    [
        (131_073, torch.float32),
        (131_073, torch.float64),  # buckets of twice their usual size
        pytest.param(2**20 + 1, torch.float32, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_largest_samplers(size, dtype, backend):
    x = make_lattice(size, 3, dtype=dtype)
    with force_algorithm("bvh"):
        assert ops.sample_farthest_points(x, 6).tolist() == sample_with_numpy(x, 6)


def test_short_clouds_in_a_large_batch(backend):
    x, lengths = make_lattice(3, 8200, 3), [0, 1, 700]
    with force_algorithm("bvh"):
        actual = ops.sample_farthest_points(x, 8, lengths=lengths).tolist()
    assert actual == [sample_with_numpy(x[b, :length], 8) for b, length in enumerate(lengths)]


def test_every_algorithm_and_thread_count_selects_the_same_rows(cpu_backend, set_thread_count):
    x = torch.randn(50_000, 3)
    results = []
    for algorithm, thread_count in ("bvh", 1), ("bvh", 3), ("brute_force", 1), ("brute_force", 3):
        set_thread_count(thread_count)
        with force_algorithm(algorithm):
            results.append(ops.sample_farthest_points(x, 100).tolist())
    assert results == results[:1] * 4


def test_every_back_end_with_fma_rounds_alike(backend, algorithm):
    if "sse2" in (backend, SIMD_LEVEL):
        pytest.skip("SSE2 has no FMA")
    x = make_lattice(500, 3, extent=4) * 0.1  # rounding decides between near ties
    with force_backend(SIMD_LEVEL), force_algorithm("brute_force"):
        expected = ops.sample_farthest_points(x.cpu(), 100)
    assert ops.sample_farthest_points(x, 100).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [(torch.float32, e) for e in (-149, -66, 61, 122)] + [(torch.float64, e) for e in (-900, 900)],
    ids=str,
)
def test_a_power_of_two_scale_changes_no_sample(dtype, exponent, backend, algorithm):
    x = make_lattice(40, 3, dtype=dtype)
    x[30:] = x[:10]
    scaled = (x.double() * 2.0**exponent).to(dtype)
    assert ops.sample_farthest_points(scaled, 40).tolist() == sample_with_numpy(x, 40)


def test_one_cloud_may_span_every_scale(backend, algorithm):
    x = torch.tensor([0, 1e-30, 3e-30, 1, 3, 1e30, 3e30, 0])[:, None]
    assert ops.sample_farthest_points(x, 8).tolist() == [0, 6, 5, 4, 3, 2, 1, 7]


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("dim", [3, 4])
def test_a_non_finite_cloud_gets_its_first_rows(value, dim, backend, algorithm):
    x = make_lattice(3, 6, dim)
    x[0, 3, 1] = x[1, 5, 0] = value
    actual = ops.sample_farthest_points(x, 6, lengths=[4, 5, 0], start=2).tolist()
    assert actual == [[0, 1, 2, 3, -1, -1], sample_with_numpy(x[1, :5], 6, 2), [-1] * 6]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lengths": [6, 5]}, r"lengths\[0\] is 6"),
        ({"lengths": [-1, 5]}, r"lengths\[0\] is -1"),
        ({"start": [5, 0]}, "start is 5 for cloud 0"),
        ({"start": [-1, 0]}, "start is -1 for cloud 0"),
    ],
)
def test_a_length_or_start_out_of_range(arguments, message, backend, algorithm):
    x = make_lattice(2, 5, 3)
    if backend.startswith(("cuda", "emulated")):
        actual = ops.sample_farthest_points(x, 3, **arguments).tolist()
        assert actual == [[0, 1, 2], sample_with_numpy(x[1], 3)]
    else:
        with pytest.raises(ValueError, match=message):
            ops.sample_farthest_points(x, 3, **arguments)


@pytest.mark.parametrize(("batch", "size", "k"), [(0, 4, 2), (2, 0, 2), (2, 4, 0)])
def test_empty_shapes(batch, size, k, backend, algorithm):
    samples = ops.sample_farthest_points(torch.zeros(batch, size, 3), k)
    assert torch.equal(samples, torch.full((batch, k), -1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_strided_half_precision_points_that_require_a_gradient(dtype):
    x = make_lattice(3, 90, dtype=dtype).T
    samples = ops.sample_farthest_points(x.requires_grad_(), np.int64(20))
    assert samples.tolist() == sample_with_numpy(x.detach(), 20)


@pytest.mark.parametrize(
    "start", [3, np.int32(3), torch.tensor(3), (3, 3), np.array([3, 3]), torch.tensor([3, 3]).int()]
)
def test_each_form_of_start(start):
    x = make_lattice(2, 9, 3)
    expected = [sample_with_numpy(cloud, 4, 3) for cloud in x]
    assert ops.sample_farthest_points(x, 4, start=start).tolist() == expected


def test_vmap_maps_lengths_and_starts():
    x, lengths, starts = make_lattice(2, 9, 3), torch.tensor([9, 3]), torch.tensor([8, 1])
    mapped = torch.func.vmap(lambda x, n, s: ops.sample_farthest_points(x, 4, lengths=n, start=s))
    expected = ops.sample_farthest_points(x, 4, lengths=lengths, start=starts)
    assert torch.equal(mapped(x, lengths, starts), expected)
    assert torch.equal(mapped(x[:, None], lengths[:, None], starts)[:, 0], expected)


@needs_compiler
def test_scalar_arguments_may_be_symbolic():
    def sample_and_group(x, k, start, radius):
        centers = x[ops.sample_farthest_points(x, k, start=start)]
        return ops.query_ball(centers, x, radius, k)

    compiled = torch.compile(sample_and_group, fullgraph=True, dynamic=True, backend="aot_eager")
    for arguments in (torch.randn(9, 3), 4, 0, 1.0), (torch.randn(11, 3), 5, 2, 2.0):
        torch.testing.assert_close(compiled(*arguments), sample_and_group(*arguments))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"k": -1}, ValueError, "k is -1"),
        ({"k": 2**30}, ValueError, "k is 1073741824"),
        ({"k": 0.5}, TypeError, "integer"),
        ({"start": 5}, ValueError, "start is 5"),
        ({"start": -1}, ValueError, "start is -1"),
        ({"start": [0]}, ValueError, "start has shape"),
        ({"start": [0.0, 1.0]}, TypeError, "start has dtype"),
        ({"x": torch.zeros(5)}, ValueError, "x has shape"),
        ({"x": torch.zeros(5, 3, dtype=torch.int64)}, TypeError, "x has dtype"),
    ],
)
def test_an_invalid_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ops.sample_farthest_points(**{"x": torch.zeros(2, 5, 3), "k": 2} | arguments)
