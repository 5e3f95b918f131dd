"""Seeded tests, and the back ends that each test of a kernel runs on."""

import contextlib
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.emulator import library
from vapgn_ops.testing import SIMD_LEVEL, SIMD_LEVELS, force_algorithm, force_backend

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="the emulator needs Linux")
needs_compiler = pytest.mark.skipif(
    torch.__version__ < "2.6", reason="torch.compile and torch.export are supported from torch 2.6"
)

EMULATORS = {
    "emulated-fast": lambda: library.load_fast_emulator().configure(
        "shuffled", multiprocessors=132
    ),
    "emulated-checked": lambda: library.load_checked_emulator().configure(
        "reverse", multiprocessors=2
    ),
}
CUDA = pytest.param("cuda", marks=[needs_gpu, pytest.mark.gpu])
BACKENDS = [*SIMD_LEVELS, *(pytest.param(name, marks=needs_linux) for name in EMULATORS), CUDA]
# For a test that is too slow for the emulator, or that needs it to be thread-safe.
on_real_devices = pytest.mark.parametrize("device", [SIMD_LEVEL, CUDA], indirect=True)


def select_backend(name):
    if name == "cuda":
        return contextlib.nullcontext()
    return force_backend(EMULATORS[name]().launcher if name in EMULATORS else name)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Runs the ops on one back end, and creates new tensors on its device. Yields its name."""
    default_device = torch.device("cuda") if request.param == "cuda" else contextlib.nullcontext()
    with select_backend(request.param), default_device:
        yield request.param


@pytest.fixture(params=BACKENDS)
def device(request):
    """Like `backend`, but yields the device and leaves torch's default device unchanged."""
    with select_backend(request.param):
        yield "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture(params=SIMD_LEVELS)
def cpu_backend(request):
    """Runs the ops on one SIMD level."""
    with force_backend(request.param):
        yield


@pytest.fixture(params=["brute_force", "bvh"])
def algorithm(request):
    """Forces one search algorithm, whatever the size of the clouds."""
    with force_algorithm(request.param):
        yield


@pytest.fixture
def set_thread_count():
    """A function that sets torch's number of threads until the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
