"""The device and the precision that the network runs with."""

import ctypes
import platform

import numpy as np
import torch


def get_default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def tune_for_training(device: torch.device) -> None:
    """Applies process-wide settings that speed up many steps of the same size."""
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # malloc would return freed activations to the OS, and page-fault them in at each step.
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copies through pinned memory, which avoids a host-device synchronization."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def create_autocast(device: torch.device) -> torch.autocast:
    """Enables bfloat16 if the hardware supports it. The losses are always float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast("cuda", torch.bfloat16, enabled=is_native)
    return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())
