"""The fused loss and both ops' gradients, against float64 autograd."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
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

OPTIONS = st.fixed_dictionaries(
    {
        "metric": st.sampled_from(METRICS),
        "point_reduction": st.sampled_from(["mean", "sum", "max"]),
        "batch_reduction": st.sampled_from(["mean", "sum", "none"]),
        "single_directional": st.booleans(),
        "max_distance": st.sampled_from([None, None, 0.37, 1.9]),
    }
)


def compute_reference_loss(
    xs, ys, metric, point_reduction, batch_reduction, single_directional, max_distance
):
    losses = []
    for x, y in zip(xs, ys, strict=True):
        pairs = compute_distances(x[:, None], y, metric)
        sides = [pairs.min(1).values, pairs.min(0).values][: 1 if single_directional else 2]
        if max_distance is not None:
            sides = [d.clamp(max=max_distance ** (2 if metric == "squared" else 1)) for d in sides]
        if point_reduction == "max":
            losses.append(torch.cat(sides).max(0).values)
        else:
            losses.append(sum(getattr(d, point_reduction)() for d in sides))
    losses = torch.stack(losses)
    return losses if batch_reduction == "none" else getattr(losses, batch_reduction)()


@given(cloud_batches(distributions=["normal"], max_size=300), OPTIONS)
def test_the_loss_and_its_gradient_match_plain_torch(backend, algorithm, clouds, options):
    x, y, x_lengths, y_lengths = clouds
    inputs = x.requires_grad_(), y.requires_grad_()
    loss = ops.chamfer_distance(x, y, x_lengths=x_lengths, y_lengths=y_lengths, **options)
    expected = compute_reference_loss(
        strip_padding(x, x_lengths), strip_padding(y, y_lengths), **options
    )
    torch.testing.assert_close(loss, expected.to(x.dtype), rtol=get_tolerance(x.dtype), atol=0)
    grad_output = torch.randn_like(loss)
    assert_gradients_close(
        grad(loss, inputs, grad_output), grad(expected, inputs, grad_output.double())
    )


@given(cloud_batches(), st.sampled_from(METRICS), st.sampled_from(["x", "y", "xy"]), st.data())
def test_gradients_of_the_distances_match_plain_torch(backend, clouds, metric, input_names, data):
    x, y, x_lengths, y_lengths = clouds
    inputs = [{"x": x, "y": y}[name].requires_grad_() for name in input_names]
    result = ops.chamfer(x, y, x_lengths=x_lengths, y_lengths=y_lengths, metric=metric)
    sides = [(x, y, result.x_dist, result.x_index), (y, x, result.y_dist, result.y_index)]
    actual = expected = 0
    for queries, targets, distances, indices in data.draw(
        st.sampled_from([sides, sides[:1], sides[1:]])
    ):
        weights = torch.randn_like(distances)
        b, i = (indices >= 0).nonzero(as_tuple=True)
        actual += (distances * weights).sum()
        queries, targets = queries.double(), targets.double()
        expected += (
            compute_distances(queries[b, i], targets[b, indices[b, i]], metric) * weights[b, i]
        ).sum()
    assert_gradients_close(grad(actual, inputs), grad(expected, inputs), scale=10)


@pytest.mark.parametrize("metric", METRICS)
def test_gradcheck(backend, metric):
    x, y = (torch.randn(2, n, 3, dtype=torch.float64, requires_grad=True) for n in (5, 4))
    options = {"metric": metric, "x_lengths": torch.tensor([5, 3])}

    def compute_outputs(x, y):
        return *ops.chamfer(x, y, **options)[:2], ops.chamfer_distance(x, y, **options)

    assert torch.autograd.gradcheck(compute_outputs, (x, y), fast_mode=True)


def test_the_worked_example(backend):
    x, y = (
        torch.tensor([[1.0, 0, 0], [1, 0, 12]]),
        torch.tensor([[4.0, 4, 0], [1, 0, 14], [1, 6, 20]]),
    )
    assert ops.chamfer(x, y, metric="euclidean").y_dist.tolist() == [5, 2, 10]
    assert ops.chamfer_distance(x, y) == 57.5
    assert ops.chamfer_distance(x, y, point_reduction="sum") == 158
    assert ops.chamfer_distance(x, y, point_reduction="max") == 100
    assert ops.chamfer_distance(x, y, single_directional=True) == 14.5
    assert ops.nn.ChamferLoss(metric="manhattan")(x, y).item() == pytest.approx(73 / 6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", [3000, 10_000])
def test_many_gradient_terms_on_one_point_are_exact_and_repeatable(backend, dtype, count):
    x = torch.tensor([[0, 0, 0], [50, 50, 50]], dtype=dtype, requires_grad=True)
    y = torch.rand(count, 3, dtype=dtype)
    first, second = (grad(ops.chamfer(x, y).y_dist.sum(), x)[0] for _ in range(2))
    assert torch.equal(first, second)
    expected = torch.stack([-2 * y.double().sum(0), torch.zeros(3)]).to(dtype)
    torch.testing.assert_close(first, expected, rtol=get_tolerance(dtype) / 10, atol=0)


@pytest.mark.parametrize(("dtype", "huge"), [(torch.float32, 1e30), (torch.float64, 1e290)])
def test_a_huge_term_does_not_reduce_the_precision_of_a_tiny_one(backend, dtype, huge):
    x = torch.tensor([[0, 0, 0], [9, 9, 9]], dtype=dtype, requires_grad=True)
    y = x.detach().repeat_interleave(50, 0) + torch.rand(100, 3, dtype=dtype)
    weights = torch.tensor([huge, 1 / huge], dtype=dtype)
    [actual] = grad(ops.chamfer(x, y).y_dist, x, weights.repeat_interleave(50))
    expected = 2 * weights[:, None] * (x[:, None] - y.view(2, 50, 3)).double().sum(1)
    torch.testing.assert_close(actual, expected.to(dtype), rtol=get_tolerance(dtype), atol=0)


def test_an_infinite_grad_output_propagates(backend):
    """Loss scaling relies on this to notice an overflow."""
    x, y = torch.randn(4, 3, requires_grad=True), torch.randn(40, 3)
    result = ops.chamfer(x, y)
    grad_output = torch.ones(40).index_fill(0, torch.tensor(7), torch.inf)
    is_finite = grad(result.y_dist, x, grad_output)[0].isfinite().all(1)
    assert is_finite.tolist() == [row != result.y_index[7] for row in range(4)]


@pytest.mark.parametrize("metric", METRICS)
def test_the_gradient_at_zero_distance_is_zero(backend, metric):
    x = torch.randn(2, 9, 3, requires_grad=True)
    loss = ops.chamfer_distance(x, x.detach(), metric=metric)
    assert loss == 0 and not grad(loss, x)[0].any()


def test_max_distance_is_a_length_and_stops_the_gradient(backend):
    x, y = torch.zeros(1, 3, requires_grad=True), torch.tensor([[10.0, 0, 0]])
    for metric, expected in zip(METRICS, [8, 4, 4], strict=True):
        loss = ops.chamfer_distance(x, y, metric=metric, max_distance=2)
        assert loss == expected and not grad(loss, x)[0].any()


def test_the_fused_loss_is_one_autograd_node(backend):
    for dtype, batch in itertools.product([torch.float32, torch.float16], [(), (2,)]):
        x = torch.randn(*batch, 3, 8, dtype=dtype).mT.requires_grad_()
        loss = ops.chamfer_distance(x, x.detach() + 1, metric="euclidean")
        assert loss.grad_fn.next_functions[0][0].variable is x
