"""Voxel grids to test on."""

import torch
from hypothesis import strategies as st

FLOATING_DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
OCCUPANCY_DTYPES = [torch.bool, torch.uint8, *FLOATING_DTYPES]
# Either side of a vector, a chunk, a tile and a task.
GRID_SIZES = st.integers(1, 5000) | st.sampled_from(
    [n + step for n in (16, 512, 2048, 32768) for step in (-1, 0, 1)]
)


def make_occupancy(shape, dtype):
    """Floating grids are soft, with many voxels at exactly 0, 0.5 and 1."""
    if dtype.is_floating_point:
        return (torch.rand(shape) * 16 - 4).round().clamp(0, 8).div(8).to(dtype)
    return (torch.rand(shape) < 0.3).to(dtype)


def copy_misaligned(tensor):
    """A contiguous copy that starts one element into its storage."""
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)
