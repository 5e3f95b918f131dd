"""Each CUDA kernel at the sizes where it is selected and at its tile edges, against the CPU."""

import pytest
import torch
from torch.autograd import grad
from torch.testing import assert_close

import vapgn_ops as ops
from tests.ops.clouds import assert_gradients_close, get_tolerance
from vapgn_ops.testing import SIMD_LEVEL, SIMD_LEVELS, force_algorithm, force_backend

DTYPES = [torch.float32, torch.float64]


@pytest.fixture(autouse=True)
def require_cuda_kernels(backend):
    if backend in SIMD_LEVELS:
        pytest.skip("the CPU is the reference")


def make_lattice(*shape, dtype=torch.float32, extent=24):
    """Arithmetic on these is exact on every back end, and there are many ties."""
    return torch.randint(-extent, extent, shape).to(dtype)


def run_on_cpu(function, *tensors):
    with torch.device("cpu"), force_backend(SIMD_LEVEL), force_algorithm("auto"):
        outputs = function(*(tensor.cpu() for tensor in tensors))
    return [output.to(tensors[0].device) for output in outputs]


def assert_matches_cpu(function, *tensors):
    assert_close(list(function(*tensors)), run_on_cpu(function, *tensors), rtol=0, atol=0)


@pytest.mark.parametrize("batch", [1, 4, 5, 32, 33, 290])
@pytest.mark.parametrize(("n", "m"), [(32, 32), (7, 70)])
def test_small_clouds_at_the_edges_of_a_group(batch, n, m):
    def compute_losses(x, y, lengths):
        return [
            ops.chamfer_distance(x, y, y_lengths=lengths, point_reduction=p, batch_reduction=b)
            for p, b in [("sum", "sum"), ("max", "none")]
        ]

    x, y = make_lattice(batch, n, 3, extent=4), make_lattice(batch, m, 3, extent=4)
    assert_matches_cpu(compute_losses, x, y, torch.randint(1, m + 1, (batch,)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dim", [2, 3, 4])
@pytest.mark.parametrize(("n", "m"), [(1025, 1), (129, 1535), (1537, 127), (1040, 1153)])
def test_the_sweep_at_its_tile_edges(dtype, dim, n, m):
    def search(x, y):
        lengths = {"x_lengths": [n, n - n // 3], "y_lengths": [m, m - m // 2]}
        return *ops.chamfer(x, y, **lengths), *ops.knn(x, y, metric="manhattan", **lengths)

    with force_algorithm("brute_force"):
        assert_matches_cpu(search, *(make_lattice(2, size, dim, dtype=dtype) for size in (n, m)))


def test_a_block_sweeps_several_tiles_of_both_clouds():
    """With more pairs than multiprocessors, each block has whole clouds."""
    x, y = (make_lattice(4, size, 3, dtype=torch.float64) for size in (1025, 520))
    with force_algorithm("brute_force"):
        assert_matches_cpu(ops.chamfer, x, y)


@pytest.mark.parametrize("dim", [3, 4])
@pytest.mark.parametrize("side", [0, 1])
def test_the_sweep_finds_a_non_finite_point_even_beside_an_empty_cloud(dim, side):
    clouds = torch.rand(3, 1100, dim), torch.rand(3, 140, dim)
    clouds[side][:2, -1, -1] = torch.inf
    lengths = {"y_lengths": [140, 0, 140]} if side == 0 else {"x_lengths": [1100, 0, 1100]}
    with force_algorithm("brute_force"):
        losses = ops.chamfer_distance(*clouds, batch_reduction="none", **lengths)
    assert losses.isnan().tolist() == [True, True, False]


@pytest.mark.parametrize("size", [4096, 4097, 8193, 16384, 16385])
def test_both_sorts_keep_every_row_and_no_padding(size):
    y = make_lattice(2, size, 3)
    y[1, 1501:] = torch.nan
    x = torch.cat([y[:, :8], y[:1, -8:].expand(2, 8, 3), make_lattice(2, 24, 3)], 1)
    assert_matches_cpu(lambda x, y: ops.PointIndex(y, [size, 1501]).query(x, 2), x, y)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("hemisphere", [False, True])
def test_packets_that_exceed_the_work_limit(dtype, hemisphere):
    """From a sphere's centre no leaf is pruned. With half of the points far away, half are."""
    directions = torch.nn.functional.normalize(torch.randn(4000, 3), dim=1)
    y = (1000 * directions).round().to(dtype)
    if hemisphere:
        y[::2, 0] += 1e5
    with force_algorithm("bvh"):
        assert_matches_cpu(ops.knn, make_lattice(270, 3, dtype=dtype, extent=3), y)


def test_a_float64_loss_has_the_same_bits_in_every_search():
    x, y = torch.rand(2, 3, 1100, 3, dtype=torch.float64)
    losses = [ops.chamfer_distance(x[:, :700], y[:, :300])]
    for algorithm in "brute_force", "bvh":
        with force_algorithm(algorithm):
            losses.append(ops.chamfer_distance(x, y, x_lengths=[700] * 3, y_lengths=[300] * 3))
    assert losses[0] == losses[1] == losses[2]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("n", "m", "dim"),
    [
        (129, 4097, 3),  # several ranges of rows in shared memory
        (9000, 5, 3),  # more rows than one block's shared memory holds
        (3, 150_000, 2),  # too many edges to filter, so global memory
        (2, 3, 30_000),  # no row fits in shared memory
    ],
)
def test_the_gradient_in_shared_and_in_global_memory(dtype, n, m, dim):
    def compute_gradient(x, y, saved_indices, weights):
        state = x, y, saved_indices, "euclidean", 2, 1, "none", "none"
        return torch.ops.vapgn.chamfer_backward(None, weights, True, False, *state)[:1]

    x, y = torch.randn(n, dim, dtype=dtype), torch.randn(m, dim, dtype=dtype)
    *_, saved_indices = run_on_cpu(
        lambda x, y: torch.ops.vapgn.chamfer(x, y, None, None, "euclidean"), x, y
    )
    inputs = x, y, saved_indices, torch.rand(m, dtype=dtype)
    assert_gradients_close(compute_gradient(*inputs), run_on_cpu(compute_gradient, *inputs), 10)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("size", [15, 16, 17, 4097, 40_003])
def test_the_reduced_loss_against_a_mask_is_the_sum_of_the_unreduced(dtype, size):
    logits, mask = (8 * torch.randn(size)).to(dtype), torch.rand(size) < 0.3
    logits[0], mask[0], logits[-1], mask[-1] = torch.inf, True, -torch.inf, False
    for pos_weight in 1, 3:
        expected = ops.voxel_bce(logits, mask, pos_weight=pos_weight, reduction="none")
        actual = ops.voxel_bce(logits, mask, pos_weight=pos_weight, reduction="sum")
        assert_close(
            actual.double(), expected.double().sum(), rtol=get_tolerance(actual.dtype), atol=0
        )
    logits[0] = -torch.inf
    assert ops.voxel_bce(logits, mask).isposinf() and ops.voxel_bce(logits, mask, pos_weight=0) < 99
    logits[1] = torch.nan
    assert ops.voxel_bce(logits, mask).isnan()


def test_the_gradient_does_not_depend_on_the_batch():
    x, y = torch.randn(9, 300, 3, requires_grad=True), torch.randn(9, 900, 3)
    batched, single = (
        grad(ops.chamfer_distance(x[:count], y[:count], batch_reduction="sum"), x)[0][0]
        for count in (9, 1)
    )
    assert torch.equal(batched, single)
