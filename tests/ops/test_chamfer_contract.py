"""Layouts, dtypes, empty and non-finite clouds, and bad arguments."""

import pytest
import torch
from torch.autograd import grad

import vapgn_ops as ops


def compute_outputs_and_gradients(x, y, **options):
    """Both ops' results, each with a batch axis: four from chamfer, a loss, four gradients."""
    inputs = x.detach().requires_grad_(), y.detach().requires_grad_()
    result = ops.chamfer(*inputs, **options)
    loss = ops.chamfer_distance(*inputs, batch_reduction="none", **options)
    total = result.x_dist.sum() + result.y_dist.sum()
    return *result, loss, *grad(total, inputs), *grad(loss.sum(), inputs)


def assert_all_equal(actual, expected):
    torch.testing.assert_close(list(actual), list(expected), rtol=0, atol=0)


def test_any_strides_give_the_results_of_a_copy(backend):
    x, y = torch.randn(2, 3, 40).transpose(1, 2), torch.randn(1, 50, 4)[..., :3].expand(2, 50, 3)
    lengths = torch.tensor([[40, 0], [17, 0]], dtype=torch.int32)[:, 0]
    assert_all_equal(
        compute_outputs_and_gradients(x, y, x_lengths=lengths),
        compute_outputs_and_gradients(x.contiguous(), y.contiguous(), x_lengths=[40, 17]),
    )


def test_a_cloud_without_a_batch_axis_is_one_cloud(backend):
    x, y = torch.randn(30, 3), torch.randn(20, 3)
    batched = compute_outputs_and_gradients(x[None], y[None], x_lengths=[11])
    assert_all_equal(
        compute_outputs_and_gradients(x, y, x_lengths=11), [value[0] for value in batched]
    )


@pytest.mark.parametrize(
    ("x_dtype", "y_dtype", "compute_dtype"),
    [
        (torch.float16, torch.float16, torch.float32),
        (torch.bfloat16, torch.float16, torch.float32),
        (torch.float16, torch.float32, torch.float32),
        (torch.float32, torch.float64, torch.float64),
    ],
)
def test_dtypes_promote_and_gradients_have_their_inputs_dtype(
    backend, x_dtype, y_dtype, compute_dtype
):
    x, y = torch.randn(2, 30, 3).to(x_dtype), torch.randn(2, 20, 3).to(y_dtype)
    *values, a, b, c, d = compute_outputs_and_gradients(x.to(compute_dtype), y.to(compute_dtype))
    gradients = a.to(x_dtype), b.to(y_dtype), c.to(x_dtype), d.to(y_dtype)
    assert_all_equal(compute_outputs_and_gradients(x, y), [*values, *gradients])


def test_outputs_may_be_edited_before_backward(backend):
    x, y = torch.randn(2, 30, 3, requires_grad=True), torch.randn(2, 20, 3)
    expected = compute_outputs_and_gradients(x, y, metric="euclidean")[5]
    result = ops.chamfer(x, y, metric="euclidean")
    result.x_index.zero_()
    result.y_index.fill_(10**9)
    total = result.x_dist.mul_(2).sum() + result.y_dist.mul_(2).sum()
    assert torch.equal(grad(total, x)[0], 2 * expected)


def test_only_inputs_that_need_a_gradient_get_one(backend):
    x, y = torch.randn(9, 3, requires_grad=True), torch.randn(9, 3)
    loss = ops.chamfer_distance(x, y)
    assert loss.grad_fn.apply(torch.ones(()), None)[1] is None
    assert not ops.chamfer_distance(y, y).requires_grad


@pytest.mark.parametrize("dim", [2, 3])
def test_empty_clouds(backend, algorithm, dim):
    x, y = torch.randn(4, 5, dim), torch.randn(4, 6, dim)
    lengths = {"x_lengths": [0, 5, 0, 5], "y_lengths": [6, 0, 0, 6]}
    results = x_dist, y_dist, x_index, y_index, loss, *gradients = compute_outputs_and_gradients(
        x, y, **lengths
    )
    assert y_dist[0].isposinf().all() and x_dist[1].isposinf().all()
    assert not x_dist[[0, 2]].any() and not y_dist[[1, 2]].any()
    assert (x_index[:3] == -1).all() and (y_index[:3] == -1).all()
    assert loss[:3].tolist() == [torch.inf, torch.inf, 0]
    assert not any(gradient[:3].any() for gradient in gradients)
    assert_all_equal([value[3] for value in results], compute_outputs_and_gradients(x[3], y[3]))
    for options in {"single_directional": True}, {"max_distance": 1}, {"point_reduction": "max"}:
        loss = ops.chamfer_distance(x, y, batch_reduction="none", **lengths, **options)
        assert loss[:3].tolist() == [torch.inf, torch.inf, 0]


def test_tensors_with_no_rows_or_no_pairs(backend, algorithm):
    assert (
        compute_outputs_and_gradients(torch.ones(2, 0, 3), torch.ones(2, 4, 3))[4].isposinf().all()
    )
    assert (
        compute_outputs_and_gradients(torch.ones(2, 4, 2), torch.ones(2, 0, 2))[0].isposinf().all()
    )
    assert compute_outputs_and_gradients(torch.ones(2, 0, 3), torch.ones(2, 0, 3))[4].tolist() == [
        0,
        0,
    ]
    empty_batch = torch.ones(0, 4, 3)
    assert compute_outputs_and_gradients(empty_batch, empty_batch)[0].shape == (0, 4)
    assert ops.chamfer_distance(empty_batch, empty_batch, batch_reduction="sum") == 0
    assert ops.chamfer_distance(empty_batch, empty_batch).isnan()


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize(("side", "row"), [(0, 0), (0, 649), (1, 199)])
def test_a_non_finite_point_invalidates_only_its_pair(backend, algorithm, value, side, row):
    clouds = torch.randn(2, 700, 3), torch.randn(2, 200, 3)
    clean = compute_outputs_and_gradients(*clouds, x_lengths=[650, 700])
    clouds[side][0, row, 2] = value
    results = compute_outputs_and_gradients(*clouds, x_lengths=[650, 700])
    x_dist, y_dist, x_index, y_index, loss, *gradients = (value[0] for value in results)
    assert all(v[:650].isnan().all() and not v[650:].any() for v in [x_dist, y_dist, *gradients])
    assert loss.isnan()
    assert not x_index[:650].any() and not y_index.any() and (x_index[650:] == -1).all()
    assert_all_equal([value[1] for value in results], [value[1] for value in clean])
    for options in {"single_directional": True}, {"max_distance": 1}, {"point_reduction": "max"}:
        assert ops.chamfer_distance(*clouds, **options).isnan()


@pytest.mark.parametrize("length", [5, -1, 2**32 + 2])
def test_a_length_out_of_range(backend, algorithm, length):
    x, y = torch.randn(2, 4, 3), torch.randn(2, 4, 3)
    if backend in ops.testing.SIMD_LEVELS:
        with pytest.raises(ValueError, match=rf"y_lengths\[1\] is {length} "):
            ops.chamfer(x, y, y_lengths=[4, length])
    else:
        results = compute_outputs_and_gradients(x, y, y_lengths=[4, length])
        assert all(value[1].isnan().all() for value in results if value.is_floating_point())
        assert_all_equal([value[0] for value in results], compute_outputs_and_gradients(x[0], y[0]))


CLOUD = torch.ones(4, 10, 3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y": CLOUD.mT}, ValueError, r"y has shape \(4, 3, 10\).*y.transpose\(1, 2\)"),
        ({"x": CLOUD.mT}, ValueError, r"x.transpose\(1, 2\)"),
        ({"y": CLOUD[0]}, ValueError, r"y has shape \(10, 3\)"),
        ({"y": CLOUD[:2]}, ValueError, "x is a batch of 4"),
        ({"x": CLOUD[0, 0]}, ValueError, r"x has shape \(3,\)"),
        ({"x": CLOUD[..., :0], "y": CLOUD[..., :0]}, ValueError, "D > 0"),
        ({"x": CLOUD.long()}, TypeError, "x has dtype torch.int64"),
        ({"y": CLOUD.numpy()}, TypeError, "y is a ndarray"),
        ({"y": CLOUD.to("meta")}, ValueError, "y is on meta but x is on cpu"),
        ({"x_lengths": torch.ones(4)}, TypeError, "x_lengths has dtype torch.float32"),
        ({"y_lengths": [1, 2]}, ValueError, r"y_lengths has shape \(2,\)"),
        ({"metric": "L1"}, ValueError, "metric is 'L1'"),
        ({"point_reduction": "none"}, ValueError, "point_reduction is 'none'"),
        ({"batch_reduction": None}, ValueError, "batch_reduction is None"),
        ({"max_distance": -1}, ValueError, "max_distance is -1"),
        ({"max_distance": torch.nan}, ValueError, "max_distance is nan"),
        ({"x": CLOUD[:, :1].expand(4, 2**30, 3)}, ValueError, "the limit is"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ops.chamfer_distance(**{"x": CLOUD, "y": CLOUD} | arguments)
