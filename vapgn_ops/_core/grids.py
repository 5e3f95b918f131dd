"""Voxel grids whose axes are in another order in memory, such as channels last."""

import torch
from torch import Tensor

from vapgn_ops._core.checks import is_plain
from vapgn_ops._core.torch_internals import is_compiling, is_eager_mode


def find_memory_order(grid: Tensor, target: Tensor, fixed_axis_count: int) -> list[int] | None:
    """Returns a permutation of the axes that may make both grids contiguous and so avoid a copy.

    The first `fixed_axis_count` axes keep their positions. None means that none should be applied.
    """
    if is_compiling() or not isinstance(grid, Tensor) or grid.layout != torch.strided:
        return None
    if grid.is_contiguous() or not (is_eager_mode() and is_plain(grid) and is_plain(target)):
        return None
    if grid.shape != target.shape:
        return None
    movable_axes = range(fixed_axis_count, grid.dim())
    return [*range(fixed_axis_count), *sorted(movable_axes, key=grid.stride, reverse=True)]
