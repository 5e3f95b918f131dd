"""Builds the emulated CUDA back end, and runs the real Python layer's kernel calls on it."""

import ctypes
import functools
import os
import re
import subprocess
from pathlib import Path

import torch

from vapgn_ops import _C
from vapgn_ops._core.launch import wrap_kernels

DIRECTORY = Path(__file__).parent
ORDERS = ("forward", "reverse", "shuffled")


class Emulator:
    def __init__(self, arch, is_checked):
        build_directory = f"../../build/emulator/sm{arch}{'-checked' if is_checked else ''}"
        settings = [
            f"OUT={build_directory}",
            f"ARCH={arch}0",
            f"CHECKS={'1' if is_checked else ''}",
        ]
        subprocess.run(["make", "-s", f"-j{os.cpu_count()}", *settings], cwd=DIRECTORY, check=True)
        self.is_checked = is_checked
        self.library = ctypes.CDLL(str(DIRECTORY / build_directory / "libemulator.so"))
        self.library.emulator_backend.restype = ctypes.c_void_p
        self.library.emulator_fmaf_calls.restype = ctypes.c_int64
        self.library.emulator_outputs_are_written.restype = ctypes.c_bool
        self.library.emulator_declare.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_bool
        backend = _C.Backend(self.library.emulator_backend())
        allocate_scratch = functools.partial(torch.empty, dtype=torch.uint8)
        self.native_launcher = _C.Launcher(backend, allocate_scratch=allocate_scratch)
        # The argument of vapgn_ops.testing.force_backend.
        self.launcher = wrap_kernels(lambda name: functools.partial(self.run_kernel, name))

    def configure(self, order="shuffled", multiprocessors=2):
        self.library.emulator_configure(ORDERS.index(order), multiprocessors)
        return self

    def declare_buffers(self, inputs, outputs):
        """Tells the checker which memory the next kernels may read, and which they must write."""
        self.library.emulator_forget()
        for is_output, tensors in enumerate([inputs, outputs]):
            for tensor in tensors:
                if tensor is not None:
                    assert tensor.is_contiguous()
                    byte_count = tensor.numel() * tensor.element_size()
                    self.library.emulator_declare(tensor.data_ptr(), byte_count, is_output)

    def are_outputs_written(self):
        return self.library.emulator_outputs_are_written()

    def count_launches(self):
        return self.library.emulator_launches()

    def count_distance_evaluations(self):
        """Squared float32 distances so far, to points and to boxes, by every lane."""
        return self.library.emulator_fmaf_calls() // 3

    def run_kernel(self, name, *arguments):
        """Calls a method of the launcher, with CPU tensors as device memory."""
        kernel = getattr(self.native_launcher, name)
        types = re.findall(r", \w+: ([\w.]+)", kernel.__doc__)  # from pybind11's signature
        inputs, outputs = (
            [value for value, actual in zip(arguments, types, strict=True) if actual == expected]
            for expected in ("Input", "Output")
        )
        self.declare_buffers(inputs, outputs)
        result = kernel(*arguments)
        is_bvh = name in ("build_bvh", "build_mesh_index")  # which has unused parts
        if self.is_checked and not is_bvh:
            assert self.are_outputs_written(), f"{name} left output unwritten"
        return result


@functools.cache
def load_fast_emulator():
    """Unchecked, and with the code that GPUs before sm_80 run."""
    return Emulator(75, is_checked=False)


@functools.cache
def load_checked_emulator():
    return Emulator(90, is_checked=True)
