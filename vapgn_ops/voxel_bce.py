"""Binary cross-entropy between voxel logits and occupancy."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from vapgn_ops import _C
from vapgn_ops._core.autograd import (
    Derivative,
    Gradients,
    apply_reduction,
    differentiate_surrogate,
    to_surrogate,
)
from vapgn_ops._core.checks import (
    FLOATING_DTYPES,
    OCCUPANCY_DTYPES,
    REDUCTIONS,
    check_dtype,
    check_grad_output,
    check_same_device,
    check_same_shape_and_device,
    get_compute_dtype,
    parse_choice,
    to_contiguous,
)
from vapgn_ops._core.grids import find_memory_order
from vapgn_ops._core.launch import NULL_LAUNCHER
from vapgn_ops._core.operators import register_operator

Reduction = Literal["mean", "sum", "none"]


def voxel_bce(
    logits: Tensor,
    target: Tensor,
    *,
    pos_weight: float | Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """Computes sigmoid cross-entropy, stable for any logit, without converting either grid.

    Args:
        logits: Any shape, with a floating dtype.
        target: The same shape: bool, uint8, or floating for soft targets.
        pos_weight: One number, which multiplies the loss of occupied voxels.
        reduction: `"mean"`, `"sum"` or `"none"`.

    Returns:
        A scalar, or the shape of `logits` with `reduction="none"`. It is float64 if either grid is,
        and otherwise float32. Differentiable.

    Example:
        >>> ops.voxel_bce(torch.zeros(2, 4, 4, 4), torch.ones(2, 4, 4, 4, dtype=torch.bool))
        tensor(0.6931)
    """
    # The weight is a tensor times a number, because reading a CUDA tensor's value would sync.
    if pos_weight is None or isinstance(pos_weight, Tensor):
        pos_scale = 1.0
    else:
        pos_scale, pos_weight = float(pos_weight), None
    if not (order := find_memory_order(logits, target, 0)):
        return _call_voxel_bce(logits, target, pos_weight, pos_scale, reduction)
    logits, target = logits.permute(order), target.permute(order)
    loss = _call_voxel_bce(logits, target, pos_weight, pos_scale, reduction)
    return loss.movedim(list(range(len(order))), order) if loss.dim() else loss


def _compute_loss(
    launcher: _C.Launcher,
    logits: Tensor,
    target: Tensor,
    pos_weight: Tensor | None,
    pos_scale: float,
    reduction: str,
) -> Tensor:
    check_dtype("logits", logits, FLOATING_DTYPES)
    check_dtype("target", target, OCCUPANCY_DTYPES)
    check_same_shape_and_device("target", target, "logits", logits)
    reduction_id = parse_choice("reduction", reduction, REDUCTIONS)
    dtype = get_compute_dtype(logits, target)
    if pos_weight is not None:
        check_dtype("pos_weight", pos_weight, (*OCCUPANCY_DTYPES, torch.int64, torch.int32))
        check_same_device("pos_weight", pos_weight, "logits", logits)
        if pos_weight.numel() != 1:
            raise ValueError(
                f"pos_weight has shape {tuple(pos_weight.shape)} but must be one number"
            )
        pos_weight = to_contiguous(pos_weight, dtype)
    loss = logits.new_empty(size=logits.shape if reduction == "none" else (), dtype=dtype)
    launcher.voxel_bce(
        logits.contiguous(), target.contiguous(), pos_weight, loss, pos_scale, reduction_id
    )
    return loss


def _map_loss(
    logits: Tensor, target: Tensor, pos_weight: Tensor | None, pos_scale: float, reduction: str
) -> Tensor:
    if pos_weight is not None:
        slices = zip(logits, target, pos_weight, strict=True)
        return torch.stack([_call_voxel_bce(*tensors, pos_scale, reduction) for tensors in slices])
    parse_choice("reduction", reduction, REDUCTIONS)
    losses = _call_voxel_bce(logits, target, None, pos_scale, "none")
    if reduction == "none":
        return losses
    rows = losses.unsqueeze(1).flatten(1)
    return rows.mean(1) if reduction == "mean" else rows.sum(1)


def _backward(
    grad_outputs: Gradients,
    needs_input_grad: Sequence[bool],
    logits: Tensor,
    target: Tensor,
    pos_weight: Tensor | None,
    pos_scale: float,
    reduction: str,
) -> Gradients:
    [grad_output], (_, target_needs_grad, weight_needs_grad) = grad_outputs, needs_input_grad
    inputs = logits, target, pos_weight, pos_scale, reduction
    if grad_output is None or target_needs_grad or weight_needs_grad:  # too rare to have a kernel
        return differentiate_surrogate(_compute_surrogate, grad_outputs, needs_input_grad, *inputs)
    return _call_voxel_bce_backward(grad_output, *inputs), None, None


def _compute_gradient(
    launcher: _C.Launcher,
    grad_output: Tensor,
    logits: Tensor,
    target: Tensor,
    pos_weight: Tensor | None,
    pos_scale: float,
    reduction: str,
) -> Tensor:
    dtype, logits = get_compute_dtype(logits, target), logits.contiguous()
    logits_grad = torch.empty_like(logits)
    launcher.voxel_bce_backward(
        logits,
        target.contiguous(),
        None if pos_weight is None else to_contiguous(pos_weight, dtype),
        to_contiguous(grad_output, dtype),
        logits_grad,
        pos_scale,
        REDUCTIONS[reduction],
    )
    return logits_grad


def _check_backward_inputs(
    grad_output: Tensor,
    logits: Tensor,
    target: Tensor,
    pos_weight: Tensor | None,
    pos_scale: float,
    reduction: str,
) -> None:
    loss = _compute_loss(NULL_LAUNCHER, logits, target, pos_weight, pos_scale, reduction)
    check_grad_output("upstream", grad_output, loss)


def _compute_surrogate(
    logits: Tensor, target: Tensor, pos_weight: Tensor | None, pos_scale: float, reduction: str
) -> list[Tensor]:
    dtype = get_compute_dtype(logits, target)
    logits, target = logits.to(dtype), target.to(dtype)
    weight = pos_scale if pos_weight is None else pos_scale * pos_weight.to(dtype).reshape(())
    losses = -weight * target * logsigmoid(logits) - (1 - target) * logsigmoid(-logits)
    return [apply_reduction(to_surrogate(losses), reduction)]


_INPUTS = "Tensor logits, Tensor target, Tensor? pos_weight, float pos_scale, str reduction"
_call_voxel_bce = register_operator(
    f"voxel_bce({_INPUTS}) -> Tensor",
    _compute_loss,
    derivative=Derivative(3, _backward, _compute_surrogate),
    vmap=_map_loss,
)
_call_voxel_bce_backward = register_operator(
    f"voxel_bce_backward(Tensor upstream, {_INPUTS}) -> Tensor",
    _compute_gradient,
    check=_check_backward_inputs,
)
