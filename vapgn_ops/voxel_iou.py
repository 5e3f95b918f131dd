"""Intersection over union of voxel grids."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from vapgn_ops import _C
from vapgn_ops._core.arrays import TensorOrArray, convert_array, find_device
from vapgn_ops._core.checks import (
    FLOATING_DTYPES,
    OCCUPANCY_DTYPES,
    check_dtype,
    check_same_shape_and_device,
    check_tensor,
    get_compute_dtype,
)
from vapgn_ops._core.grids import find_memory_order
from vapgn_ops._core.operators import register_operator


def voxel_iou(
    prediction: TensorOrArray,
    target: TensorOrArray,
    *,
    threshold: float | Sequence[float] = 0.5,
    from_logits: bool | None = None,
) -> Tensor:
    """Computes each sample's intersection over union, at every threshold in one pass.

    An empty union scores 1, and a NaN in a sample gives NaN. Either grid may be a NumPy array.

    Args:
        prediction: `(B, ...)`: floating, bool or uint8.
        target: The same shape. A voxel is occupied when its value is at least 0.5.
        threshold: A probability, or a sequence of up to 1024. A predicted voxel is occupied when
            its probability is at least the threshold.
        from_logits: Whether `prediction` holds logits or probabilities. Required if it is floating.

    Returns:
        `(B,)`, or `(B, T)` for a sequence of T thresholds. It has no gradient.

    Example:
        >>> prediction, target = torch.tensor([[0.9, 0.4, 0.1]]), torch.tensor([[1.0, 1.0, 0.0]])
        >>> ops.voxel_iou(prediction, target, threshold=[0.3, 0.5], from_logits=False)
        tensor([[1.0000, 0.5000]])
    """
    if isinstance(prediction, np.ndarray):
        prediction = convert_array("prediction", prediction, find_device(target))
    if isinstance(target, np.ndarray):
        target = convert_array("target", target, find_device(prediction))
    if from_logits is None and isinstance(prediction, Tensor) and prediction.is_floating_point():
        raise ValueError(
            f"prediction has dtype {prediction.dtype}, so from_logits is required: "
            "from_logits=True for logits, or from_logits=False for probabilities"
        )
    thresholds, is_scalar = _parse_thresholds(threshold)
    if order := find_memory_order(prediction, target, 1):
        prediction, target = prediction.permute(order), target.permute(order)
    iou = _call_voxel_iou(prediction, target, thresholds, bool(from_logits))
    return iou.squeeze(1) if is_scalar else iou


def _parse_thresholds(threshold: float | Sequence[float]) -> tuple[list[float], bool]:
    """Returns the thresholds as a list, and whether `threshold` was a single number."""
    if isinstance(threshold, float):
        return [float(threshold)], True
    if isinstance(threshold, Tensor):
        check_tensor("threshold", threshold)
    if isinstance(threshold, (Tensor, np.ndarray)):
        threshold = threshold.tolist()
    if isinstance(threshold, Sequence):
        return [float(value) for value in threshold], False
    return [float(threshold)], True


def _compute_iou(
    launcher: _C.Launcher,
    prediction: Tensor,
    target: Tensor,
    thresholds: list[float],
    from_logits: bool,
) -> Tensor:
    check_dtype("prediction", prediction, FLOATING_DTYPES if from_logits else OCCUPANCY_DTYPES)
    check_dtype("target", target, OCCUPANCY_DTYPES)
    check_same_shape_and_device("target", target, "prediction", prediction)
    if prediction.dim() < 2:
        raise ValueError(f"prediction has shape {tuple(prediction.shape)} but must be (B, ...)")
    if not 1 <= len(thresholds) <= _C.MAX_THRESHOLDS:
        raise ValueError(
            f"threshold has {len(thresholds)} values but must have 1 to {_C.MAX_THRESHOLDS}"
        )
    for value in thresholds:
        if not 0 <= value <= 1:
            raise ValueError(f"threshold is {value} but must be a probability, from 0 to 1")
    dtype = get_compute_dtype(prediction, target)
    iou = prediction.new_empty(prediction.shape[0], len(thresholds), dtype=dtype)
    launcher.voxel_iou(prediction.contiguous(), target.contiguous(), iou, thresholds, from_logits)
    return iou


def _map_iou(
    prediction: Tensor, target: Tensor, thresholds: list[float], from_logits: bool
) -> Tensor:
    check_same_shape_and_device("target", target, "prediction", prediction)
    iou = _call_voxel_iou(prediction.flatten(0, 1), target.flatten(0, 1), thresholds, from_logits)
    return iou.unflatten(0, prediction.shape[:2])


_call_voxel_iou = register_operator(
    "voxel_iou(Tensor prediction, Tensor target, float[] thresholds, bool from_logits) -> Tensor",
    _compute_iou,
    vmap=_map_iou,
)
