"""The checker finds each planted fault in every order of execution, and none in correct code."""

import ctypes
import sys

import pytest
import torch

from tests.emulator import library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the emulator needs Linux")

# In the order of faults.cu.
FAULTS = {
    "none": None,
    "missing barrier": "race on shared memory|uninitialised",
    "missing warp barrier": "race on shared memory|uninitialised",
    "missing atomic": "race on global memory",
    "missing fence": "race on global memory",
    "input overrun": "out of bounds",
    "scratch overrun": "out of bounds",
    "shared overrun": "out of bounds",
    "uncleared scratch": "uninitialised",
    "uncleared shared": "uninitialised",
    "unwritten output": "unwritten",
    "written input": "write to an input",
    "misaligned load": "misaligned",
    "divergent barrier": "barrier that not every thread reaches",
    "divergent shuffle": "collective that not every lane reaches",
}


def sum_inputs(fault, order):
    emulator = library.load_checked_emulator().configure(order)
    values, sums = torch.arange(192, dtype=torch.int32), torch.empty(2, dtype=torch.int32)
    scratch = torch.empty(4096, dtype=torch.uint8)
    emulator.declare_buffers([values], [sums])
    run = emulator.library.run_with_fault
    run.restype, run.argtypes = ctypes.c_char_p, [ctypes.c_int, *[ctypes.c_size_t] * 4]
    addresses = values.data_ptr(), sums.data_ptr(), scratch.data_ptr()
    if message := run(list(FAULTS).index(fault), *addresses, scratch.nbytes):
        raise RuntimeError(message.decode())
    if not emulator.are_outputs_written():
        raise RuntimeError("output left unwritten")
    return sums.tolist()


@pytest.mark.parametrize("order", library.ORDERS)
@pytest.mark.parametrize("fault", list(FAULTS)[1:])
def test_a_planted_fault_is_named_and_the_correct_kernel_passes(fault, order):
    with pytest.raises(RuntimeError, match=FAULTS[fault]):
        sum_inputs(fault, order)
    assert sum_inputs("none", order) == [sum(range(192))] * 2
