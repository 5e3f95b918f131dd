"""The CUDA route from a public call to the runtime, without a GPU.

The Python layer, the binding and the kernels' host code are real. The CUDA runtime and `torch.cuda`
are mocks, and CPU tensors report that they are on a GPU.
"""

import contextlib
import ctypes
import importlib
import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import vapgn_ops as ops
from build_tools.toolkit import find_system_nvcc
from vapgn_ops import _C
from vapgn_ops._core import torch_internals

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not find_system_nvcc(), reason="needs nvcc on Linux"
)

BUILD_BVH = "fit_quantizers compute_keys sort_clouds fill_trees"
BUILD_LARGE_BVH = "fit_quantizers compute_keys sort fill_trees"  # "sort" is one call of CUB
SEARCH_PACKETS = "search_packets search_queued_packets write_results"
SEARCH_ROWS = "check_finite search_rows write_results"
SEARCH_BALLS = "check_pairs search_balls"
SWEEP, SMALL = "sweep_ranges write_results", "search_small_clouds reduce_losses"
BACKWARD = "accumulate_in_shared"
# (op, batch, x points, y points): (forward launches, backward launches, each scratch's bytes)
EXPECTED = {
    ("chamfer_distance", 1, 256, 256): (SMALL, BACKWARD, [1024]),
    ("chamfer_distance", 4864, 32, 32): (SMALL, BACKWARD, [195_584]),
    ("chamfer_distance", 32, 2048, 2048): (SWEEP, BACKWARD, [3_156_992]),
    ("chamfer_distance", 32, 16384, 16384): (
        f"{BUILD_BVH} {SEARCH_PACKETS}",
        BACKWARD,
        [35_376_128],
    ),
    ("chamfer_distance", 1, 100_000, 100_000): (
        f"{BUILD_LARGE_BVH} {SEARCH_PACKETS}",
        " ".join(["accumulate_in_global"] * 4),
        [pytest.approx(8_366_080, rel=0.02), 2_800_896],  # CUB's part depends on its version
    ),
    ("chamfer", 32, 1024, 1024): (SWEEP, BACKWARD, [1_574_656]),
    ("knn", 32, 2048, 2048): ("transpose_clouds scan_targets write_results", BACKWARD, [9_963_008]),
    ("PointIndex", 1, 1000, 16384): (f"{BUILD_BVH} {SEARCH_ROWS}", BACKWARD, [134_400, 8448]),
    ("pairwise_chamfer", 2, 2048, 2048): (
        f"{BUILD_BVH} {BUILD_BVH} compute_pair_losses",
        f"{SWEEP} {BACKWARD} {SWEEP} {BACKWARD}",
        [38_144, 38_144, 658_176, 658_176],
    ),
    ("query_ball", 32, 512, 1024): (SEARCH_BALLS, BACKWARD, [512]),
    ("query_ball", 32, 2048, 16384): (f"{BUILD_BVH} {SEARCH_BALLS}", BACKWARD, [13_200_128]),
    ("sample_farthest_points", 128, 1024, 1024): ("sample_clouds", "", [1_048_832]),
    ("sample_farthest_points", 32, 8192, 8192): (f"{BUILD_BVH} sample_clouds", "", [8_733_696]),
    ("compute_point_mesh_distance", 2, 1000, 2048): (
        f"compute_sort_positions {BUILD_BVH} prepare_faces search_faces",
        "compute_terms",
        [737_280],
    ),
    ("compute_emd", 32, 2048, 2048): (
        f"{BUILD_BVH} prepare_pairs run_auctions run_auctions write_results",
        BACKWARD,
        [24_403_712],
    ),
    ("voxel_bce", 32, 8192, 8192): (
        "compute_losses reduce_block_sums",
        "compute_gradients",
        [3328],
    ),
    ("voxel_iou", 32, 8192, 8192): ("initialize_workspace count_voxels", "", [1792]),
}

OPS = {
    "chamfer_distance": ops.chamfer_distance,
    "chamfer": lambda x, y: ops.chamfer(x, y).x_dist,
    "knn": lambda x, y: ops.knn(x, y, 16).dist,
    "PointIndex": lambda x, y: ops.PointIndex(y).query(x).dist,
    "pairwise_chamfer": ops.pairwise_chamfer,
    "query_ball": lambda x, y: ops.query_ball(x, y, 0.1, 4).dist,
    "sample_farthest_points": lambda x, y: ops.sample_farthest_points(x, 64),
    "compute_point_mesh_distance": lambda x, y: (
        ops.compute_point_mesh_distance(x, y, torch.arange(y.shape[1]).unfold(0, 3, 1)).dist
    ),
    "compute_emd": ops.compute_emd,
    "voxel_bce": ops.voxel_bce,
    "voxel_iou": lambda x, y: ops.voxel_iou(x, y, from_logits=True),
}
DIRECTORY = Path(__file__).parent
NO_KERNEL_IMAGE = 209  # cudaErrorNoKernelImageForDevice


@pytest.fixture(scope="module")
def runtime():
    command = ["make", "-s", f"-j{os.cpu_count()}", f"NVCC={find_system_nvcc()}"]
    subprocess.run(command, cwd=DIRECTORY, check=True)
    library = ctypes.CDLL(str(DIRECTORY / "../../build/recording_runtime/librecording.so"))
    library.get_backend.restype, library.take_log.restype = ctypes.c_void_p, ctypes.c_char_p
    return library


class MockGpus:
    """Two GPUs, whose current device torch shares with the runtime, as the driver makes it."""

    def __init__(self, runtime):
        self.runtime = runtime
        self.current_device = ctypes.c_int.in_dll(runtime, "current_device")
        self.launch_status = ctypes.c_int.in_dll(runtime, "launch_status")
        self.current_device.value = self.launch_status.value = 0
        self.tensor_device = 0
        self.streams = [0x7F00_0000_0100, 0x7F00_0000_0200]
        self.allocations = []  # of (device, bytes)
        self.take_operations()

    @contextlib.contextmanager
    def guard_device(self, device):
        previous, self.current_device.value = self.current_device.value, device
        try:
            yield
        finally:
            self.current_device.value = previous

    def allocate(self, size, dtype, device):
        assert dtype is torch.uint8 and device.type == "cuda"
        self.allocations.append((device.index, size))
        return torch.empty_strided([size], [1], dtype=dtype)

    def take_operations(self):
        return [json.loads(line) for line in self.runtime.take_log().splitlines()]

    def take_launch_names(self):
        names = [get_short_name(operation["name"]) for operation in self.take_operations()]
        return re.sub(r"(memset )*sort( memset| sort)*(?<!memset)", "sort", " ".join(names))


def get_short_name(name):
    return "sort" if "cub::" in name else re.search(r"(\w+)(<|\((?!anon)|$)", name)[1]


@pytest.fixture(params=["private names", "public fallbacks"])
def gpus(request, runtime):
    gpus = MockGpus(runtime)

    def get_device():
        return gpus.current_device.value

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_C, "cuda_backend", _C.Backend(runtime.get_backend()))
        patch.setattr(torch.Tensor, "is_cpu", False, raising=False)
        patch.setattr(torch.Tensor, "is_cuda", True)
        patch.setattr(torch.Tensor, "get_device", lambda tensor: gpus.tensor_device)
        patch.setattr(torch, "empty", gpus.allocate)
        patch.setattr(torch.cuda, "device", gpus.guard_device)
        if request.param == "private names":
            patch.setattr(torch._C, "_cuda_getDevice", get_device, raising=False)
            patch.setattr(
                torch._C, "_cuda_getCurrentRawStream", gpus.streams.__getitem__, raising=False
            )
        else:
            patch.delattr(torch._C, "_cuda_getDevice", raising=False)
            patch.delattr(torch._C, "_cuda_getCurrentRawStream", raising=False)
            patch.setattr(torch.cuda, "current_device", get_device)
            patch.setattr(
                torch.cuda, "current_stream", lambda i: SimpleNamespace(cuda_stream=gpus.streams[i])
            )
        importlib.reload(torch_internals)
        yield gpus
    importlib.reload(torch_internals)


def run_forward(op, batch, x_size, y_size):
    return OPS[op](torch.zeros(batch, x_size, 3, requires_grad=True), torch.zeros(batch, y_size, 3))


def run_backward(output):
    if output.requires_grad:
        output.backward(torch.ones_like(output))


every_case = pytest.mark.parametrize("case", EXPECTED, ids=lambda case: "-".join(map(str, case)))


@every_case
def test_launches_and_scratch_sizes(gpus, case):
    output = run_forward(*case)
    forward_launches = gpus.take_launch_names()
    run_backward(output)
    scratch_sizes = [size for _, size in gpus.allocations]
    assert (forward_launches, gpus.take_launch_names(), scratch_sizes) == EXPECTED[case]


@every_case
def test_work_goes_to_the_current_stream_of_the_inputs_device(gpus, case):
    for current_device, tensor_device in itertools.product([0, 1], repeat=2):
        gpus.current_device.value, gpus.tensor_device = current_device, tensor_device
        gpus.streams[tensor_device] += 16
        gpus.allocations.clear()
        run_backward(run_forward(*case))
        targets = {(entry["device"], entry["stream"]) for entry in gpus.take_operations()}
        assert targets == {(tensor_device, gpus.streams[tensor_device])}
        assert all(device == tensor_device for device, _ in gpus.allocations)
        assert gpus.current_device.value == current_device


@pytest.mark.parametrize("op", OPS)
def test_a_failed_launch_raises_and_restores_the_current_device(gpus, op):
    gpus.tensor_device, gpus.launch_status.value = 1, NO_KERNEL_IMAGE
    with pytest.raises(RuntimeError, match=r"CUDA failed.*TORCH_CUDA_ARCH_LIST"):
        run_forward(op, 2, 100, 100)
    assert gpus.current_device.value == 0
    gpus.launch_status.value = 0
    run_forward(op, 2, 100, 100)
    assert gpus.take_operations()


def test_nothing_is_launched_if_the_scratch_cannot_be_allocated(gpus, monkeypatch):
    def fail(size, dtype, device):
        raise torch.cuda.OutOfMemoryError

    with monkeypatch.context() as patch, pytest.raises(torch.cuda.OutOfMemoryError):
        patch.setattr(torch, "empty", fail)
        run_forward("chamfer_distance", 1, 100_000, 100_000)
    assert not gpus.take_operations()
