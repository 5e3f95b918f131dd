"""Checks that the installed NVIDIA driver, and one of its GPUs, can run a build.

A failed check is an error and not a warning, because pip shows only a failed build's output.
"""

import ctypes
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from build_tools.architectures import format_architectures

CUDA_SUCCESS = 0
COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76  # values of CUdevice_attribute

Version = tuple[int, int]


@dataclass(frozen=True)
class Driver:
    cuda_version: Version  # the newest that it supports, as nvidia-smi prints it
    gpu_architectures: list[int]  # 90 for compute capability 9.0


def query_driver(library_name: str = "libcuda.so.1") -> Driver | None:
    """Return None if there is no driver, or only the stub library of a toolkit."""
    try:
        library = ctypes.CDLL(library_name)
    except OSError:
        return None

    def query_integer(function_name: str, *arguments: int) -> int:
        value = ctypes.c_int()
        status = getattr(library, function_name)(ctypes.byref(value), *arguments)
        return value.value if status == CUDA_SUCCESS else 0

    def query_architecture(index: int) -> int:
        device = query_integer("cuDeviceGet", index)
        major = query_integer("cuDeviceGetAttribute", COMPUTE_CAPABILITY_MAJOR, device)
        return 10 * major + query_integer("cuDeviceGetAttribute", COMPUTE_CAPABILITY_MINOR, device)

    version = query_integer("cuDriverGetVersion")  # 12020 for 12.2
    if not version:
        return None
    gpu_count = query_integer("cuDeviceGetCount") if library.cuInit(0) == CUDA_SUCCESS else 0
    architectures = [query_architecture(index) for index in range(gpu_count)]
    return Driver((version // 1000, version % 1000 // 10), architectures)


def format_version(version: Version) -> str:
    return "{}.{}".format(*version)


def exit_with_error(problem: str, fix: str) -> None:
    sys.exit(
        f"error: this machine could not run the CUDA build: {problem}. Choose one:\n"
        f"  - {fix}\n"
        "  - set VAPGN_CUDA=0 to build for the CPU alone\n"
        "  - set VAPGN_CUDA=1 to skip this check, and build for another machine"
    )


def check_driver_version(driver: Driver, toolkit_version: Version) -> None:
    """Machine code runs on any driver of the toolkit's major version, or of a later one."""
    if driver.cuda_version[0] < toolkit_version[0]:
        exit_with_error(
            f"nvcc is CUDA {format_version(toolkit_version)}, but the driver supports up to CUDA "
            f"{format_version(driver.cuda_version)}",
            "update the driver, or set CUDA_HOME to a CUDA 12 toolkit (for driver 525 or later).\n"
            "    In a checkout, `build_tools/with_cuda.sh 12.9 pip install .` downloads one",
        )


def check_gpu_support(driver: Driver, toolkit_version: Version, targets: Sequence[str]) -> None:
    """If GPUs are visible, one must have machine code, or PTX that the driver can compile."""

    def can_run(gpu: int, target: str) -> bool:
        kind, number = target.split("_")
        if kind == "sm":
            return int(number) <= gpu and int(number) // 10 == gpu // 10
        return int(number) <= gpu and toolkit_version <= driver.cuda_version

    gpus = sorted(set(driver.gpu_architectures))
    if gpus and not any(can_run(gpu, target) for gpu in gpus for target in targets):
        exit_with_error(
            f"its GPUs have compute capability {format_architectures(gpus)}, but CUDA "
            f"{format_version(toolkit_version)} builds {' '.join(targets)}",
            "set CUDA_HOME to a toolkit that supports these GPUs. vapgn needs compute capability\n"
            "    7.0 or later, and 7.0 needs CUDA 12",
        )
