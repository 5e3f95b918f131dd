"""Every torch name that is private or that torch 2.0 lacks, each with a fallback.

A fallback uses only public names and gives the same results, so a rename in torch costs only speed.
"""

import ctypes
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad


def _find(path: str, fallback: Any = None) -> Any:
    """Returns `torch.<path>`, or `fallback` if this version of torch does not have it."""
    try:
        return attrgetter(path)(torch)
    except AttributeError:
        return fallback


def _probe_forward_mode() -> bool:
    try:
        forward_ad.make_dual(torch.empty(0), torch.empty(0))
    except RuntimeError:  # no dual level has been entered
        return False
    return True


def _read_forward_mode() -> bool:
    return forward_ad._current_level >= 0


register_fake = _find("library.register_fake")
register_autograd = _find("library.register_autograd")
register_vmap = _find("library.register_vmap")
is_compiling = _find("compiler.is_compiling") or _find("_utils.is_compiling", lambda: False)

# Assuming that a dispatch mode or a transform is active sends every call through the dispatcher.
_count_dispatch_modes = _find("_C._len_torch_dispatch_stack", lambda: 1)
_are_transforms_active = _find("_C._are_functorch_transforms_active", lambda: True)
_is_jit_tracing = _find("_C._is_tracing", torch.jit.is_tracing)
_has_forward_level = _find("autograd.forward_ad._current_level") is not None
is_forward_mode = _read_forward_mode if _has_forward_level else _probe_forward_mode

get_current_device = _find("_C._cuda_getDevice", torch.cuda.current_device)
get_current_stream = _find(
    "_C._cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
)

_function_base = _find("_C._FunctionBase")
_exclude_autograd = _find("_C._AutoDispatchBelowAutograd")
_extension_path = _find("_C.__file__")


def is_eager_mode() -> bool:
    """Whether no compiler, tracer, dispatch mode or transform needs to see operator calls."""
    return not (
        is_compiling()
        or _count_dispatch_modes()
        or _are_transforms_active()
        or _is_jit_tracing()
        or is_forward_mode()
    )


def is_differentiating_transform_active() -> bool:
    """Whether forward mode or a `torch.func` transform such as `grad` or `jvp` may be active."""
    if not _are_transforms_active():
        return is_forward_mode()
    if is_compiling():
        return True
    try:
        torch.empty(0).untyped_storage()
    except RuntimeError:  # those transforms, unlike vmap, wrap every new tensor
        return True
    return is_forward_mode()


def get_direct_apply(function: type[Function]) -> Callable[..., Any]:
    """Returns `function.apply` without its Python wrapper, which only `torch.func` needs."""
    if hasattr(_function_base, "apply"):
        return super(Function, function).apply  # type: ignore[misc]
    return function.apply


def call_below_autograd(operator: Callable[..., Any], *inputs: Any) -> Any:
    """Dispatches to the kernel of `operator` from within its own Autograd implementation."""
    if hasattr(_exclude_autograd, "__enter__"):  # from torch 2.1
        with _exclude_autograd():
            return operator(*inputs)
    with torch.inference_mode():
        output = operator(*inputs)
    return output.clone() if isinstance(output, Tensor) else tuple(map(torch.clone, output))


def find_symbols(*names: str) -> list[int]:
    """Returns the addresses of functions in torch's libraries, or [] unless all of them exist."""
    library = ctypes.CDLL(_extension_path)  # the search includes its dependencies
    if not all(hasattr(library, name) for name in names):
        return []
    return [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names]
