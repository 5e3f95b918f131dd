"""Gathers values at the indices that a search returned, in plain torch."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad


def create_length_mask(cloud: Tensor, lengths: Tensor) -> Tensor:
    """Returns (..., N): whether each row of a (..., N, D) cloud is within its length."""
    rows = torch.arange(cloud.shape[-2], device=cloud.device)
    return rows < lengths.reshape(*cloud.shape[:-2], 1)


def gather_rows(cloud: Tensor, index: Tensor) -> Tensor:
    """Indexes (..., M, D) with (..., N) to give (..., N, D), with zeros where `index` is -1."""
    return _gather_columns(cloud.mT, index).mT


def _gather_columns(columns: Tensor, index: Tensor) -> Tensor:
    """`gather_rows` for (..., D, M), a layout in which torch vectorises its loops over points."""
    padded, index = pad(columns, (1, 0)), index + 1
    if columns.is_cuda:  # on each device, the form whose backward is deterministic
        batch = [torch.arange(columns.shape[0], device=columns.device)[:, None]]
        return padded.mT[(*batch[: columns.dim() - 2], index)].mT
    return padded.gather(-1, index.unsqueeze(-2).expand(*columns.shape[:-1], index.shape[-1]))


def compute_neighbor_cosines(
    x_normals: Tensor,
    y_normals: Tensor,
    indices: Sequence[Tensor],  # those of x, and optionally those of y
    min_norm: float,  # a normal is divided by at least this
    lengths: Sequence[Tensor | None],
) -> list[Tensor]:
    """Returns the cosine between each row's normal and its neighbour's, or 0 if it has none."""
    x_units = _normalize_to_columns(x_normals, lengths[0], min_norm)
    y_units = _normalize_to_columns(y_normals, lengths[1], min_norm)
    units = x_units, y_units
    return [
        (units[side] * _gather_columns(units[1 - side], index)).sum(-2)
        for side, index in enumerate(indices)
    ]


def _normalize_to_columns(normals: Tensor, lengths: Tensor | None, min_norm: float) -> Tensor:
    columns = normals.mT.contiguous()
    if lengths is not None:
        columns = torch.where(create_length_mask(normals, lengths).unsqueeze(-2), columns, 0)
    return columns * (columns * columns).sum(-2, keepdim=True).clamp(min=min_norm**2).rsqrt()
