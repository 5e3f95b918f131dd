"""The allocator's settings while timing, and the measurement of peak memory."""

import contextlib
import ctypes
import platform
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

# Parameters of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def retain_freed_memory() -> None:
    """Stops glibc from returning freed memory to the kernel.

    Otherwise a workload with large temporaries may page-fault on them in every call, depending on
    what the process allocated earlier. That can double the time of torch's own BCE.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def _read_peak_resident_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])


@contextlib.contextmanager
def track_peak_memory(device: str) -> Iterator[Callable[[], float]]:
    """Yields a function that returns the peak megabytes added: resident, or in torch's GPU pool."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        initial_bytes = torch.cuda.memory_allocated()
        yield lambda: (torch.cuda.max_memory_allocated() - initial_bytes) / 1e6
        return

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    initial_bytes = _read_peak_resident_bytes()
    yield lambda: (_read_peak_resident_bytes() - initial_bytes) / 1e6
