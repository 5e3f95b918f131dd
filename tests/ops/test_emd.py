"""`match_points` and `compute_emd`, against SciPy's exact assignment."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch.testing import assert_close

import vapgn_ops as ops
from tests.conftest import on_real_devices
from tests.ops.clouds import METRICS, assert_gradients_close, compute_distances, make_cloud
from vapgn_ops import emd

SCIPY_METRICS = {"squared": "sqeuclidean", "euclidean": "euclidean", "manhattan": "cityblock"}
DISTRIBUTIONS = "normal", "lattice", "offset", "collapsed"


def compute_optimum(x, y, metric="euclidean"):
    costs = cdist(*(cloud.detach().double().cpu() for cloud in (x, y)), SCIPY_METRICS[metric])
    return costs[linear_sum_assignment(costs)].mean()


def check_matching(x, y, metric="euclidean", tolerance=1e-3):
    dist, index = ops.match_points(x, y, metric=metric, tolerance=tolerance)
    assert sorted(index.tolist()) == list(range(len(x)))
    expected = compute_distances(x, y[index], metric)
    rounding = 8 * torch.finfo(x.dtype).eps
    assert_close(dist.double(), expected, rtol=rounding, atol=0)
    assert expected.mean().item() <= (1 + tolerance + rounding) * compute_optimum(x, y, metric)


def test_a_matching_is_a_permutation_within_the_tolerance(backend):
    is_emulated = backend.startswith("emulated")

    @settings(max_examples=12 if is_emulated else 60)
    @given(
        seed=st.integers(0, 2**32),
        size=st.integers(1, 40 if is_emulated else 300),
        dim=st.sampled_from([3, 3, 1, 2, 4, 7]),
        distributions=st.tuples(*[st.sampled_from(DISTRIBUTIONS)] * 2),
        dtype=st.sampled_from([torch.float32, torch.float64]),
        metric=st.sampled_from(METRICS),
        tolerance=st.sampled_from([1e-3, 1, 0.1, 1e-5, 1e-9]),
    )
    def check_random_pair(seed, size, dim, distributions, dtype, metric, tolerance):
        rng = np.random.default_rng(seed)
        x, y = (torch.tensor(make_cloud(d, (size, dim), rng), dtype=dtype) for d in distributions)
        check_matching(x, y, metric, tolerance)

    check_random_pair()


@pytest.mark.parametrize("size", [1, 2, 15, 16, 17, 31, 32, 33, 65])
def test_sizes_around_a_leaf_and_a_warp(backend, size):
    check_matching(*torch.randn(2, size, 3))


@pytest.mark.parametrize("size", [257, 1025])
def test_sizes_past_a_node_and_a_full_block(backend, size):
    """Each point has a distinct nearest neighbour, which keeps the emulated auction short."""
    y = torch.randn(size, 3)
    check_matching(y[torch.randperm(size)] + 1e-3 * torch.randn(size, 3), y, tolerance=1)


@on_real_devices
@pytest.mark.parametrize("metric", METRICS)
def test_a_large_pair_with_different_shapes(device, metric):
    x, y = torch.randn(2, 500, 3, device=device)
    check_matching(x, y.square(), metric)


def make_degenerate_pair(name, size):
    x, y = torch.randn(2, size, 3)
    shuffled = y[torch.randperm(size)]
    is_padding = torch.arange(size)[:, None] >= size // 2
    outlier = 1e6 * (torch.arange(size)[:, None] == 0)
    return {
        "identical": (shuffled, y),
        "nearly identical": (shuffled + 1e-6 * x, y),
        "one point": (torch.ones_like(x), torch.ones_like(y)),
        "origin": (torch.zeros_like(x), torch.zeros_like(y)),
        "two points": (torch.ones_like(x), torch.zeros_like(y)),
        "duplicates": (x[torch.randint(3, (size,))], y[torch.randint(4, (size,))]),
        "zero padding": (x * ~is_padding, y * ~is_padding),
        "collapsed x": (1e-3 * x, y),
        "collapsed y": (x, 0 * y),
        "opposite outliers": (x + outlier, y - outlier),
        "shared outlier": (x + outlier, y + outlier),
        "unbalanced clusters": (x + 1e3 * is_padding, y + 1e3 * is_padding + 1e-3 * outlier),
        "mixed scales": (1e-15 * x + 1e12 * outlier, 1e-15 * y + 1e12 * outlier),
    }[name]


DEGENERATE_PAIRS = (
    *("identical", "nearly identical", "one point", "origin", "two points", "duplicates"),
    *("zero padding", "collapsed x", "collapsed y", "opposite outliers", "shared outlier"),
    *("unbalanced clusters", "mixed scales"),
)


@pytest.mark.parametrize("name", DEGENERATE_PAIRS)
def test_degenerate_pairs_need_few_bids(backend, name, monkeypatch):
    monkeypatch.setattr(emd, "MAX_BIDS_PER_POINT", 400)
    x, y = make_degenerate_pair(name, 20 if backend.startswith("emulated") else 200)
    for metric in "euclidean", "squared":
        check_matching(x, y, metric)


@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [(torch.float32, -100), (torch.float32, 120), (torch.float64, -950), (torch.float64, 1000)],
)
def test_a_power_of_two_scale_changes_no_match(backend, dtype, exponent):
    x, y = torch.randn(2, 20, 3, dtype=dtype)
    expected, scale = ops.match_points(x, y), 2.0**exponent
    actual = ops.match_points(x * scale, y * scale)
    assert torch.equal(actual.index, expected.index)
    assert_close(actual.dist / scale, expected.dist)


def test_a_pair_does_not_depend_on_its_padding_or_its_batch(backend):
    """The padded size also moves the targets from shared to global memory."""
    lengths = [33, 0, 5]
    x, y = torch.full((2, 3, 2400, 23), torch.nan)
    for b, length in enumerate(lengths):
        x[b, :length], y[b, :length] = torch.randn(2, length, 23)
    dist, index = ops.match_points(x.requires_grad_(), y, lengths=lengths, tolerance=0.1)
    [gradient] = torch.autograd.grad(dist.sum(), x)
    for b, length in enumerate(lengths):
        expected = ops.match_points(x[b, :length], y[b, :length], tolerance=0.1)
        assert_close((dist[b, :length], index[b, :length]), tuple(expected), rtol=0, atol=0)
        assert (index[b, length:] == -1).all()
        assert not dist[b, length:].any() and not gradient[b, length:].any()


@on_real_devices
def test_results_do_not_depend_on_the_run_or_the_threads(device, set_thread_count):
    x, y = torch.randn(2, 5, 400, 3, device=device)
    set_thread_count(1)
    expected = ops.match_points(x, y)
    set_thread_count(3)
    assert_close(ops.match_points(x, y), expected, rtol=0, atol=0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_an_invalid_pair_is_nan_and_leaves_the_others(backend, value):
    x, y = torch.randn(2, 2, 40, 3)
    y[0, 2, 1] = value
    dist, index = ops.match_points(x.requires_grad_(), y, lengths=[4, 9])
    [gradient] = torch.autograd.grad(dist.sum(), x)
    assert index[0, :5].tolist() == [0, 1, 2, 3, -1]
    assert dist[0, :4].isnan().all() and gradient[0, :4].isnan().all()
    assert torch.equal(dist[1, :9], ops.match_points(x[1, :9], y[1, :9]).dist)


def test_a_pair_that_exceeds_the_bid_limit_is_nan(backend, monkeypatch):
    monkeypatch.setattr(emd, "MAX_BIDS_PER_POINT", 2)
    x, y = torch.randn(2, 2, 20, 3)
    x[1] = y[1].flip(0)
    dist, index = ops.match_points(x, y)
    assert dist[0].isnan().all() and not dist[1].any()
    assert index.tolist() == [list(range(20)), list(range(19, -1, -1))]


def test_a_length_out_of_range(backend):
    x, y = torch.randn(2, 2, 40, 3)
    if backend == "cuda" or backend.startswith("emulated"):
        losses = ops.compute_emd(x, y, lengths=[41, 3], batch_reduction="none")
        assert losses.isnan().tolist() == [True, False]
    else:
        with pytest.raises(ValueError, match=r"lengths\[0\] is 41"):
            ops.compute_emd(x, y, lengths=[41, 3])


@pytest.mark.parametrize("metric", METRICS)
def test_gradients_reach_both_clouds_through_the_matching(backend, metric):
    x, y = (torch.randn(12, 3, requires_grad=True) for _ in "xy")
    dist, index = ops.match_points(x, y, metric=metric)
    weights = torch.randn(12)
    expected = torch.autograd.grad(compute_distances(x, y[index], metric), (x, y), weights.double())
    index.zero_()
    assert_gradients_close(torch.autograd.grad(dist, (x, y), weights), expected)


def test_the_loss_is_the_mean_over_each_length(backend):
    x, y = torch.randn(2, 3, 9, 3)
    lengths = [9, 0, 4]
    expected = ops.match_points(x, y, lengths=lengths).dist.sum(1) / torch.tensor([9, 1, 4])
    assert_close(ops.compute_emd(x, y, lengths=lengths, batch_reduction="none"), expected)
    assert_close(ops.compute_emd(x, y, lengths=lengths), expected.mean())
    assert_close(ops.nn.EMDLoss(batch_reduction="sum")(x, y, lengths), expected.sum())
    assert ops.compute_emd(x[:, :0], y[:, :0]) == 0
    assert ops.compute_emd(x[:0], y[:0], batch_reduction="none").shape == (0,)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_computes_in_float32(backend, dtype):
    x, y = torch.randn(2, 3, 9).to(dtype).mT
    loss = ops.compute_emd(x.requires_grad_(), y)
    assert_close(loss, ops.compute_emd(x.float(), y.float()), rtol=0, atol=0)
    assert torch.autograd.grad(loss, x)[0].dtype is dtype


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": torch.ones(5, 3)}, "x has 4 points in a cloud but y has 5"),
        *(({"tolerance": value}, "tolerance is") for value in (0, -1, 2, torch.nan)),
        ({"metric": "cosine"}, "metric is 'cosine'"),
        ({"batch_reduction": "max"}, "batch_reduction is 'max'"),
        ({"lengths": [1, 2]}, "lengths has shape"),
    ],
)
def test_an_invalid_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ops.compute_emd(**{"x": torch.ones(4, 3), "y": torch.ones(4, 3)} | options)
