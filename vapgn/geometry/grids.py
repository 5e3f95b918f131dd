"""Resampling batches of voxel grids."""

import torch
from torch import Tensor


def scale_grids(grids: Tensor, scale: Tensor) -> Tensor:
    """Scales cubic `grids`, (B, X, Y, Z), about their centres by `scale`, (B, 3). Pads with 0.

    Trilinear interpolation as one matrix product per axis is many times faster than grid_sample.
    """
    side = grids.shape[1]
    offsets = torch.arange(side, device=grids.device) - (side - 1) / 2
    weights = (1 - (offsets / scale[..., None, None] - offsets[:, None]).abs()).clamp(min=0)
    for axis in range(3):  # each product also moves its axis to the end
        grids = grids.reshape(-1, side, side**2).mT @ weights[:, axis]
    return grids.reshape(-1, side, side, side)
