"""Forces a search algorithm or a back end, for tests and benchmarks.

Both settings apply to every thread until the `with` block ends.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal

from vapgn_ops import _C
from vapgn_ops._core.checks import parse_choice
from vapgn_ops._core.launch import SIMD_LEVEL, settings

__all__ = ["SIMD_LEVEL", "SIMD_LEVELS", "force_algorithm", "force_backend"]

Algorithm = Literal["auto", "brute_force", "bvh"]
SIMD_LEVELS = tuple(_C.cpu_backends)


def force_algorithm(algorithm: Algorithm) -> AbstractContextManager[None]:
    """Forces the search of `knn`, `chamfer` and `chamfer_distance`, which changes no result.

    Args:
        algorithm: `"brute_force"`, `"bvh"`, or `"auto"` to choose by size. Above three dimensions
            `"bvh"` is a kd-tree on the CPU, and CUDA always uses brute force.

    Returns:
        A context manager.

    Example:
        >>> with ops.testing.force_algorithm("bvh"):
        ...     ops.chamfer_distance(torch.zeros(1, 3), torch.ones(1, 3))
        tensor(6.)
    """
    return _override("algorithm", parse_choice("algorithm", algorithm, _C.Algorithm.__members__))


def force_backend(backend: str | _C.Launcher) -> AbstractContextManager[None]:
    """Runs the ops on CPU tensors with another back end.

    Create and query a `PointIndex` under the same back end, since each has its own BVH layout.

    Args:
        backend: One of `SIMD_LEVELS`, the levels that this CPU supports, fastest first; the
            default is `SIMD_LEVEL`. The project's tests also pass the CUDA emulator's launcher.

    Returns:
        A context manager.

    Example:
        >>> with ops.testing.force_backend(ops.testing.SIMD_LEVELS[-1]):
        ...     ops.chamfer_distance(torch.zeros(1, 3), torch.ones(1, 3))
        tensor(6.)
    """
    if isinstance(backend, str):
        backend = _C.Launcher(parse_choice("backend", backend, _C.cpu_backends))
    return _override("cpu_launcher", backend)


@contextmanager
def _override(name: str, value: object) -> Iterator[None]:
    previous = getattr(settings, name)
    setattr(settings, name, value)
    try:
        yield
    finally:
        setattr(settings, name, previous)
