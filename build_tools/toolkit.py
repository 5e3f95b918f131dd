"""Finds nvcc, and queries it for its version, architectures and library directories."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata

from build_tools.architectures import select_targets, split_architecture_list
from build_tools.driver import Version, check_driver_version, check_gpu_support, query_driver

NVCC_REQUIREMENT = "cuda-toolkit[nvcc,cccl]==13.4.3"


@dataclass(frozen=True)
class Toolkit:
    nvcc: str
    version: Version
    targets: list[str]
    library_directories: list[str]


def find_system_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    return (home and shutil.which("nvcc", path=f"{home}/bin")) or shutil.which("nvcc")


def find_pypi_nvcc() -> str:
    try:
        files = metadata.files("nvidia-cuda-nvcc") or []
    except metadata.PackageNotFoundError:
        sys.exit(f"No nvcc: put one on PATH, pip install '{NVCC_REQUIREMENT}', or set VAPGN_CUDA=0")
    return next(str(file.locate()) for file in files if file.match("bin/nvcc"))


def query_version(nvcc: str) -> Version:
    output = subprocess.check_output([nvcc, "--version"], text=True)
    major, minor = re.findall(r"release (\d+)\.(\d+)", output)[0]
    return int(major), int(minor)


def query_architectures(nvcc: str) -> list[int]:
    output = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    return [int(number) for number in re.findall(r"sm_(\d+)", output)]


def query_library_directories(nvcc: str) -> list[str]:
    """Read them from a dry run of a link, because the nvcc on PATH may be a wrapper script."""
    output = subprocess.run([nvcc, "--dryrun", "x.o"], capture_output=True, text=True).stderr
    directories = re.findall(r'-L([^"\s]+)', output)
    directories += [f"{directory}/../lib" for directory in re.findall(r"_HERE_=(.+)", output)]
    return [directory for directory in dict.fromkeys(directories) if "stubs" not in directory]


def configure_toolkit() -> Toolkit:
    """Return the toolkit that the environment selects. Exit if this machine cannot run its code."""
    nvcc = find_system_nvcc() or find_pypi_nvcc()
    version = query_version(nvcc)
    entries = split_architecture_list(os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    targets = select_targets(entries, query_architectures(nvcc))
    if os.environ.get("VAPGN_CUDA") != "1" and (driver := query_driver()):
        check_driver_version(driver, version)
        if not entries:  # an explicit list may name the GPUs of other machines
            check_gpu_support(driver, version, targets)
    return Toolkit(nvcc, version, targets, query_library_directories(nvcc))
