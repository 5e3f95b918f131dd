"""A drop-in replacement for the density-aware Chamfer distance of Wu et al. (2021)."""

import torch
from torch import Tensor

from vapgn_ops import chamfer
from vapgn_ops._core.checks import check_tensors
from vapgn_ops.compat.chamfer3d import fscore


def calc_cd(
    output: Tensor,  # (B, N, D)
    gt: Tensor,  # (B, M, D)
    calc_f1: bool = False,
    return_raw: bool = False,
    normalize: bool = False,  # unused by the peer too
    separate: bool = False,
) -> list[Tensor]:
    """[cd_p, cd_t], each (B,), or with `separate` the two directions of each, (2, B), gt's first.

    `calc_f1` adds the F-score at a length of 0.01, and `return_raw` dist1, dist2, idx1 and idx2.
    """
    check_tensors(output=output, gt=gt)
    length1, length2, idx1, idx2 = chamfer(gt, output, metric="euclidean")
    dist1, dist2 = length1.square(), length2.square()
    lengths, squares = (length1.mean(1), length2.mean(1)), (dist1.mean(1), dist2.mean(1))
    if separate:
        results = [torch.stack(lengths), torch.stack(squares)]
    else:
        results = [(lengths[0] + lengths[1]) / 2, squares[0] + squares[1]]
    if calc_f1:
        results.append(fscore(dist1, dist2, 1e-4)[0])
    return [*results, dist1, dist2, idx1.int(), idx2.int()] if return_raw else results


def calc_dcd(
    x: Tensor,  # (B, N, D)
    gt: Tensor,  # (B, M, D)
    alpha: float = 1000,
    n_lambda: float = 1,
    return_raw: bool = False,
    non_reg: bool = False,
) -> list[Tensor]:
    """[dcd, cd_p, cd_t], each (B,). `return_raw` adds dist1, dist2, idx1, idx2, gt's first."""
    check_tensors(x=x, gt=gt)
    cd_p, cd_t, dist1, dist2, idx1, idx2 = calc_cd(x.float(), gt.float(), return_raw=True)

    def compute_term(dist: Tensor, idx: Tensor, target_count: int) -> Tensor:
        idx, ratio = idx.long(), idx.shape[1] / target_count
        counts = dist.new_zeros(idx.shape[0], target_count).scatter_add_(
            1, idx, torch.ones_like(dist)
        )
        weight = (max(1, ratio) if non_reg else ratio) / (counts.gather(1, idx) ** n_lambda + 1e-6)
        return 1 - (torch.exp(-alpha * dist) * weight).mean(1)

    dcd = (compute_term(dist1, idx1, x.shape[1]) + compute_term(dist2, idx2, gt.shape[1])) / 2
    return [dcd, cd_p, cd_t, dist1, dist2, idx1, idx2] if return_raw else [dcd, cd_p, cd_t]
