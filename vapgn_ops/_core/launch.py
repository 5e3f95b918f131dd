"""Selects the back end, device and stream that a tensor's kernels run on."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from vapgn_ops import _C
from vapgn_ops._core import torch_internals


@dataclass
class Settings:
    """Process-wide, because autograd has threads of its own. `vapgn_ops.testing` overrides them."""

    cpu_launcher: _C.Launcher
    algorithm: _C.Algorithm


def _choose_simd_level() -> str:
    level = os.environ.get("VAPGN_SIMD") or next(iter(_C.cpu_backends))
    if level not in _C.cpu_backends:
        raise ImportError(f"VAPGN_SIMD is {level}, but this CPU has {', '.join(_C.cpu_backends)}")
    return level


def _attach_thread_pool() -> None:
    find_symbols = torch_internals.find_symbols
    if addresses := find_symbols("torch_parallel_for", "torch_get_num_threads"):
        _C.use_torch_thread_pool(*addresses)
    elif addresses := find_symbols("GOMP_parallel", "_ZN2at15get_num_threadsEv"):
        _C.use_openmp_thread_pool(*addresses)


_attach_thread_pool()
SIMD_LEVEL = _choose_simd_level()
settings = Settings(_C.Launcher(_C.cpu_backends[SIMD_LEVEL]), _C.Algorithm.auto)


def get_launcher(tensor: Tensor) -> _C.Launcher:
    """Returns the launcher for the tensor's device and, on CUDA, that device's current stream."""
    if tensor.is_cpu:
        return settings.cpu_launcher
    if not tensor.is_cuda:
        raise ValueError(f"vapgn_ops has no kernels for {tensor.device}; use .cpu() or .cuda()")
    if _C.cuda_backend is None:
        raise RuntimeError(
            "vapgn_ops was built without CUDA; reinstall it on Linux with VAPGN_CUDA unset"
        )
    device = tensor.get_device()
    stream = torch_internals.get_current_stream(device)
    launcher = _create_cuda_launcher(_C.cuda_backend, device, stream)
    if device == torch_internals.get_current_device():
        return launcher
    return wrap_kernels(lambda name: _guard_device(getattr(launcher, name), device))


@functools.lru_cache(maxsize=256)
def _create_cuda_launcher(backend: _C.Backend, device: int, stream: int) -> _C.Launcher:
    allocate = functools.partial(
        torch.empty, dtype=torch.uint8, device=torch.device("cuda", device)
    )
    return _C.Launcher(backend, device, stream, allocate)


def _guard_device(kernel: Callable[..., Any], device: int) -> Callable[..., Any]:
    """A kernel makes its device current, so the caller's device has to be restored afterwards."""

    def run_on_device(*arguments: Any) -> Any:
        with torch.cuda.device(device):
            return kernel(*arguments)

    return run_on_device


def wrap_kernels(get_kernel: Callable[[str], Callable[..., Any]]) -> _C.Launcher:
    """Returns a proxy for a launcher, whose method `name` is `get_kernel(name)`."""
    return cast(_C.Launcher, _LauncherProxy(get_kernel))


@dataclass
class _LauncherProxy:
    get_kernel: Callable[[str], Callable[..., Any]]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return self.get_kernel(name)


NULL_LAUNCHER = wrap_kernels(lambda name: lambda *arguments: None)
"""Runs nothing. With it, an op's kernel function only infers the shapes and dtypes of outputs."""
