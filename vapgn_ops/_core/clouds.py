"""The arguments that the point cloud ops share: clouds, lengths and the metric."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from vapgn_ops import _C
from vapgn_ops._core.checks import FLOATING_DTYPES, check_dtype, check_same_device, to_contiguous

Metric = Literal["squared", "euclidean", "manhattan"]
Lengths = Tensor | np.ndarray | Sequence[int] | int | None

METRICS = dict(_C.Metric.__members__)
MAX_POINTS = 2**30 - 1
_LENGTH_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def to_lengths_tensor(lengths: Lengths, cloud: Tensor) -> Tensor | None:
    if lengths is None or isinstance(lengths, Tensor):
        return lengths
    device = cloud.device if isinstance(cloud, Tensor) else None  # else a later check raises
    values = lengths.tolist() if isinstance(lengths, np.ndarray) else lengths
    return torch.tensor(values, device="cpu").to(device, non_blocking=True)


def check_clouds(
    x_name: str, x: Tensor, y_name: str, y: Tensor, k: int = 1, is_paired: bool = True
) -> tuple[torch.Size, torch.Size]:
    """Checks two clouds or two batches, where each point of `x` gets `k` results.

    Paired batches must have the same number of clouds. Returns both shapes.
    """
    x_shape, y_shape = check_cloud(x_name, x, k), check_cloud(y_name, y)
    check_same_device(y_name, y, x_name, x)
    rank = len(x_shape)
    if len(y_shape) != rank:
        problem = f"has {tuple(x_shape)}; both must have a batch axis, or neither"
    elif y_shape[-1] != x_shape[-1]:
        problem = f"has {x_shape[-1]} coordinates"
        if y_shape[-2] == x_shape[-1] or x_shape[-2] == y_shape[-1]:
            transposed = y_name if y_shape[-1] > x_shape[-1] else x_name
            problem += f"; did you mean {transposed}.transpose({rank - 2}, {rank - 1})?"
    elif is_paired and rank == 3 and y_shape[0] != x_shape[0]:
        problem = f"is a batch of {x_shape[0]}"
    else:
        return x_shape, y_shape
    raise ValueError(f"{y_name} has shape {tuple(y_shape)} but {x_name} {problem}")


def check_cloud(name: str, cloud: Tensor, k: int = 1) -> torch.Size:
    """Checks a cloud or a batch, each of whose points gets `k` results. Returns its shape."""
    check_dtype(name, cloud, FLOATING_DTYPES)
    shape = cloud.shape
    if len(shape) not in (2, 3) or shape[-1] == 0:
        raise ValueError(f"{name} has shape {tuple(shape)} but must be (B, N, D) or (N, D), D > 0")
    result_count = shape[-2] * k
    # A symbolic size is checked when the kernel runs, so that the limit does not become a guard.
    if type(result_count) is int and (result_count > MAX_POINTS or k > MAX_POINTS):
        factors = f" and k is {k}, but the limit for their product" if k > 1 else ", but the limit"
        raise ValueError(f"{name} has {shape[-2]} points in a cloud{factors} is {MAX_POINTS}")
    return shape


def prepare_lengths(name: str, lengths: Tensor, cloud_name: str, cloud: Tensor) -> Tensor:
    """Checks the lengths of a checked cloud, and returns them as contiguous int64."""
    check_dtype(name, lengths, _LENGTH_DTYPES)
    check_same_device(name, lengths, cloud_name, cloud)
    batch_shape = cloud.shape[:-2]
    if lengths.shape != batch_shape and (batch_shape or lengths.shape != (1,)):
        raise ValueError(
            f"{name} has shape {tuple(lengths.shape)} but must be {tuple(batch_shape)}, "
            f"one length for each cloud in {cloud_name}"
        )
    return to_contiguous(lengths, torch.int64)


def flatten_batches(
    x: Tensor, y: Tensor, x_lengths: Tensor | None, y_lengths: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Merges the leading axis that vmap adds with the batch axis."""
    if x.dim() not in (3, 4) or y.shape[:-2] != x.shape[:-2]:
        check_clouds("x", x[0], "y", y[0])  # raises, with the shapes that the caller sees
    return (
        x.flatten(0, -3),
        y.flatten(0, -3),
        None if x_lengths is None else x_lengths.flatten(),
        None if y_lengths is None else y_lengths.flatten(),
    )


def unflatten_batches(outputs: Sequence[Tensor], x: Tensor) -> tuple[Tensor, ...]:
    """Gives each output the leading axes that `x` had before `flatten_batches`."""
    return tuple(output.unflatten(0, x.shape[:-2]) for output in outputs)
