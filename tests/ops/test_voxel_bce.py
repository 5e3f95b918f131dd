"""Voxel BCE against float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import grad
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

import vapgn_ops as ops
from tests.ops.grids import (
    FLOATING_DTYPES,
    GRID_SIZES,
    OCCUPANCY_DTYPES,
    copy_misaligned,
    make_occupancy,
)
from tests.ops.memory import count_allocated_bytes


def compute_reference_bce(logits, target, pos_weight, reduction):
    x, t = logits.double(), target.double()
    losses = -(1 if pos_weight is None else pos_weight) * t * logsigmoid(x) - (1 - t) * logsigmoid(
        -x
    )
    return losses if reduction == "none" else getattr(losses, reduction)()


@given(
    GRID_SIZES,
    st.sampled_from(FLOATING_DTYPES),
    st.sampled_from(OCCUPANCY_DTYPES),
    st.sampled_from([None, 0.25, 7.0]),
    st.sampled_from(["mean", "sum", "none"]),
    st.sampled_from([0.1, 3, 12]),
    st.sampled_from([torch.clone, copy_misaligned]),
)
def test_loss_and_gradient_match_float64(
    backend, size, dtype, target_dtype, pos_weight, reduction, scale, copy
):
    logits = copy((torch.randn(2, size) * scale).to(dtype)).requires_grad_()
    target = copy(make_occupancy((2, size), target_dtype))
    loss = ops.voxel_bce(logits, target, pos_weight=pos_weight, reduction=reduction)
    expected = compute_reference_bce(logits, target, pos_weight, reduction)
    assert loss.dtype == (
        torch.float64 if torch.float64 in (dtype, target_dtype) else torch.float32
    )
    eps = torch.finfo(loss.dtype).eps
    torch.testing.assert_close(loss.double(), expected, rtol=8 * eps, atol=0)

    grad_output = torch.rand_like(loss) + 0.5
    [actual], [reference] = (
        grad(loss, logits, grad_output),
        grad(expected, logits, grad_output.double()),
    )
    stored = torch.finfo(dtype)
    atol = 16 * eps * reference.abs().max().item() + stored.smallest_normal * stored.eps
    torch.testing.assert_close(actual, reference, rtol=stored.eps, atol=atol)


def test_it_is_the_loss_that_torch_defines(backend):
    logits, target, weight = torch.randn(2, 5, 6, 7), torch.rand(2, 5, 6, 7), torch.tensor([3.0])
    expected = binary_cross_entropy_with_logits(logits, target, pos_weight=weight)
    torch.testing.assert_close(ops.voxel_bce(logits, target, pos_weight=weight), expected)
    torch.testing.assert_close(ops.nn.VoxelBCELoss(pos_weight=3)(logits, target), expected)
    assert "pos_weight" in ops.nn.VoxelBCELoss(pos_weight=weight).state_dict()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_gradcheck_in_every_input(backend, reduction):
    inputs = [torch.rand(s, dtype=torch.float64, requires_grad=True) for s in [(2, 3), (2, 3), 1]]
    assert torch.autograd.gradcheck(
        lambda x, t, w: ops.voxel_bce(x - 0.5, t, pos_weight=w, reduction=reduction), inputs
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_logit_is_stable(backend, dtype):
    largest = torch.finfo(dtype).max
    logits = torch.tensor([torch.inf, largest, 1e4, 0, -1e4, -largest, -torch.inf], dtype=dtype)
    logits.requires_grad_()
    for target, side in (torch.ones(7).bool(), -logits), (torch.zeros(7).bool(), logits):
        loss = ops.voxel_bce(logits, target, reduction="none")
        torch.testing.assert_close(loss, -logsigmoid(-side))
        torch.testing.assert_close(grad(loss.sum(), logits)[0], logits.sigmoid() - target.to(dtype))
    huge = torch.full((100,), largest / 2, dtype=dtype)
    torch.testing.assert_close(ops.voxel_bce(huge, torch.zeros(100).bool()), huge[0])
    assert ops.voxel_bce(torch.tensor([1, torch.nan], dtype=dtype), torch.ones(2).bool()).isnan()


def test_a_confident_correct_voxel_keeps_its_small_gradient(backend):
    logits = torch.tensor([30.0, -60.0], requires_grad=True)
    [gradient] = grad(ops.voxel_bce(logits, logits > 0, reduction="sum"), logits)
    torch.testing.assert_close(gradient, -logits.sign() / logits.abs().exp(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_precision_number_is_read_and_written_as_torch_does(backend, dtype):
    all_values = torch.arange(-(2**15), 2**15).short().view(dtype).requires_grad_()
    target = torch.zeros(2**16, dtype=torch.bool)
    grad_output = torch.randn(2**16) * 2.0 ** torch.randint(-30, 20, (2**16,))
    results = []
    for logits in all_values, all_values.float():
        loss = ops.voxel_bce(logits, target, reduction="none")
        results.append([loss, grad(loss, all_values, grad_output)[0]])
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


def test_strided_and_empty_grids(backend):
    logits, target = torch.randn(4, 5, 6).permute(2, 0, 1), torch.rand(4, 1).expand(6, 4, 5)
    loss = ops.voxel_bce(logits, target, reduction="none")
    torch.testing.assert_close(loss, compute_reference_bce(logits, target, None, "none").float())
    empty = torch.ones(0, 4, requires_grad=True)
    assert ops.voxel_bce(empty, empty.detach()).isnan()
    assert grad(ops.voxel_bce(empty, empty.detach(), reduction="sum"), empty)[0].shape == (0, 4)


def test_the_sum_does_not_depend_on_the_number_of_threads(cpu_backend, set_thread_count):
    logits, target = torch.randn(2, 300_000, dtype=torch.float64)
    sums = set()
    for count in 1, 2, 5:
        set_thread_count(count)
        sums.add(ops.voxel_bce(logits, target > 0).item())
    assert len(sums) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_gradient_is_the_only_allocation_of_the_grids_size(cpu_backend, dtype):
    logits, target = (
        torch.randn(4, 32**3, dtype=dtype, requires_grad=True),
        torch.rand(4, 32**3) < 0.3,
    )
    allocated = count_allocated_bytes(lambda: grad(ops.voxel_bce(logits, target), logits))
    gradient_bytes = logits.numel() * logits.element_size()
    assert gradient_bytes <= allocated < gradient_bytes + 1024


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"target": torch.ones(2, 1, 3)}, ValueError, r"target has shape \(2, 1, 3\)"),
        ({"target": torch.ones(2, 3).long()}, TypeError, "target has dtype torch.int64"),
        ({"logits": torch.ones(2, 3).bool()}, TypeError, "logits has dtype torch.bool"),
        ({"target": torch.ones(2, 3, device="meta")}, ValueError, "target is on meta"),
        ({"pos_weight": torch.ones(3)}, ValueError, r"pos_weight has shape \(3,\)"),
        ({"reduction": "max"}, ValueError, "reduction is 'max'"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ops.voxel_bce(**{"logits": torch.ones(2, 3), "target": torch.ones(2, 3)} | arguments)


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 0, 2, 1)])
def test_grids_in_another_memory_order_give_the_same_loss_at_each_voxel(backend, order):
    logits = torch.randn(2, 3, 4, 5).permute(order).requires_grad_()
    weights, contiguous = torch.randn(logits.shape), logits.detach().contiguous().requires_grad_()
    for target in logits.detach() > 0.5, torch.rand(logits.shape) < 0.5:
        losses = [ops.voxel_bce(x, target, reduction="none") for x in (logits, contiguous)]
        assert torch.equal(*losses)
        assert torch.equal(*torch.autograd.grad(losses, (logits, contiguous), [weights] * 2))
        scores = (ops.voxel_iou(x, target, from_logits=True) for x in (logits, contiguous))
        assert torch.equal(*scores)
