"""Argument checks and conversions that the ops share. The extension validates nothing itself."""

from collections.abc import Collection, Mapping
from typing import TypeVar

import torch
from torch import Tensor

from vapgn_ops import _C
from vapgn_ops._core import torch_internals

FLOATING_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
OCCUPANCY_DTYPES = (*FLOATING_DTYPES, torch.bool, torch.uint8)
REDUCTIONS = {name: _C.Reduction[name] for name in ("mean", "sum", "none")}

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_Choice = TypeVar("_Choice")


def parse_choice(name: str, value: str, choices: Mapping[str, _Choice]) -> _Choice:
    try:
        return choices[value]
    except (KeyError, TypeError):
        allowed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} is {value!r} but must be one of {allowed}") from None


def is_plain(tensor: Tensor) -> bool:
    """Whether this is an ordinary dense tensor, whose values a kernel can read from its storage."""
    if type(tensor) not in _PLAIN_TYPES or tensor.is_nested or tensor.is_neg():
        return False
    try:
        storage = tensor.untyped_storage()
        return storage.data_ptr() != 0 and storage.nbytes() >= _count_required_bytes(tensor)
    except RuntimeError:  # sparse, or wrapped by a transform
        return False


def _count_required_bytes(tensor: Tensor) -> int:
    if tensor.is_contiguous():
        extent = tensor.numel()
    else:
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        extent = 1 + sum([(size - 1) * stride for size, stride in axes])
    return (tensor.storage_offset() + extent) * tensor.element_size()  # type: ignore[return-value]


def check_tensor(name: str, value: object) -> None:
    """Checks that `value` is a dense tensor that can be read. Torch's own ops crash otherwise."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is a {type(value).__name__} but must be a torch.Tensor")
    if value.is_nested:
        raise TypeError(
            f"{name} is a nested tensor but must be dense; "
            f"use torch.nested.to_padded_tensor({name}, 0), with lengths for clouds"
        )
    if value.layout != torch.strided:
        raise TypeError(
            f"{name} has layout {value.layout} but must be dense; use {name}.to_dense()"
        )
    if not torch_internals.is_compiling() and _is_storage_freed(value):
        raise ValueError(
            f"{name} has shape {tuple(value.shape)} but has had its storage freed or shrunk; "
            "if it is a sharded parameter, gather it first"
        )


def _is_storage_freed(tensor: Tensor) -> bool:
    try:
        storage = tensor.untyped_storage()
    except RuntimeError:  # wrapped by a transform, which unwraps it before the kernel checks it
        return False
    if storage.device.type == "meta":  # also a fake tensor, whose sizes may be symbolic
        return False
    return storage.nbytes() < _count_required_bytes(tensor) and tensor.numel() > 0


def check_tensors(**values: object) -> None:
    """Applies `check_tensor` to each keyword argument that is not None."""
    for name, value in values.items():
        if value is not None:
            check_tensor(name, value)


def check_dtype(name: str, tensor: Tensor, dtypes: Collection[torch.dtype]) -> None:
    if tensor.dtype not in dtypes:
        allowed = ", ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TypeError(f"{name} has dtype {tensor.dtype} but must have one of {allowed}")


def check_same_device(name: str, tensor: Tensor, reference_name: str, reference: Tensor) -> None:
    if tensor.device != reference.device:
        raise ValueError(
            f"{name} is on {tensor.device} but {reference_name} is on {reference.device}; "
            f"use {name}.to({reference_name}.device)"
        )


def check_same_shape_and_device(
    name: str, tensor: Tensor, reference_name: str, reference: Tensor
) -> None:
    if tensor.shape != reference.shape:
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)} "
            f"but {reference_name} has {tuple(reference.shape)}"
        )
    check_same_device(name, tensor, reference_name, reference)


def check_grad_output(name: str, grad_output: Tensor, output: Tensor) -> None:
    check_dtype(name, grad_output, FLOATING_DTYPES)
    check_same_shape_and_device(name, grad_output, "the output", output)


def get_compute_dtype(a: Tensor, b: Tensor) -> torch.dtype:
    return torch.float64 if a.dtype is torch.float64 or b.dtype is torch.float64 else torch.float32


def to_contiguous(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns a contiguous tensor of this dtype, which is a copy only if it has to be."""
    if tensor.dtype is dtype:
        return tensor.contiguous()
    return tensor.to(dtype, memory_format=torch.contiguous_format)
